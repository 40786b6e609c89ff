"""Training speed and memory against fairseq's latent-depth example."""

import statistics
from pathlib import Path

import typer

from benchmarks import common
from benchmarks.trainers import take_turns, trainers

MODEL = f"{common.size_flags(4, 12, 128, 512)} --dropout 0.1 --target-layers 6 --soft-update 1"
# The example takes --max-tokens for each of four pairs, and fills its batches less well.
EXAMPLE = f"{common.example_flags()} {common.EXAMPLE_MODEL} {MODEL} --max-tokens 470"
OURS = f"{common.OURS} --lang-pairs {common.PAIRS} {MODEL} --max-tokens 1500"


def main(data: Path, rounds: int = 8, updates: int = 6, update_freq: bool = True) -> None:
    """DATA is a data-bin of en-es, en-fr, en-de and en-nl."""
    common.print_machine()
    _speed(data, rounds, updates)
    if update_freq:
        _memory_by_update_freq(data)


def _speed(data: Path, rounds: int, updates: int) -> None:
    commands = {
        "fairseq's example": EXAMPLE,
        "ours, while the gates learn": OURS,
        "the same, in two half batches": f"{OURS} --max-tokens 760 --update-freq 2",
        "ours, while they are still soft": f"{OURS} --soft-update 1000 --commit-update 2000",
        "ours, after the commit": f"{OURS} --soft-update 0 --commit-update 0",
    }
    with trainers(data, commands) as running:
        take_turns(running, 1, 3)
        turns = take_turns(running, rounds, updates)
        counted = {name: trainer.run(2, count_flops=True) for name, trainer in running.items()}
    limit = common.matrix_product_limit()
    speeds = {name: [t.tokens / t.seconds for t in each] for name, each in turns.items()}
    rows = []
    for name, each in turns.items():
        gflops = statistics.median(speeds[name]) * counted[name].flops / counted[name].tokens / 1e9
        rows.append(
            [
                name,
                f"{sum(turn.tokens for turn in each) / rounds / updates:,.0f}",
                f"{statistics.median(speeds[name]):,.0f}",
                common.spread(common.ratios(speeds[name], speeds["fairseq's example"])),
                f"{each[-1].peak_bytes / 1e6:,.0f}",
                f"{gflops / limit:.0%}",
            ]
        )
    header = ["", "Tokens an update", "Tokens/s", "Ratio", "Peak MB", f"Of {limit:.0f} GFLOP/s"]
    common.print_markdown(header, rows)


def _memory_by_update_freq(data: Path, frequencies: tuple[int, ...] = (1, 8)) -> None:
    rows = []
    for name, flags in (("fairseq's example", EXAMPLE), ("ours", OURS)):
        commands = {str(n): f"{flags} --soft-update 0 --update-freq {n}" for n in frequencies}
        with trainers(data, commands) as running:
            # The same batches for each, so that only their grouping differs.
            peaks = [running[str(n)].run(2 * max(frequencies) // n).peak_bytes for n in frequencies]
        rows.append([name, *(f"{peak / 1e6:,.0f}" for peak in peaks)])
    common.print_markdown(["Peak MB at `--update-freq`", *map(str, frequencies)], rows)


if __name__ == "__main__":
    typer.run(main)
