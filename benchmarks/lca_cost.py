"""The time and memory that LCA adds to training."""

import re
from pathlib import Path

import typer

from benchmarks import common
from benchmarks.trainers import take_turns, trainers

WINDOW = 15
STATIC = f"{common.PLUGIN} --arch deep_transformer --criterion latent_depth_cross_entropy"
SMALL = f"{STATIC} {common.size_flags(2, 2, 128, 512)} --max-tokens 1500"
# Few tokens and many weights, so that a copy of the weights stands out.
LARGE = f"{STATIC} {common.size_flags(2, 2, 512, 2048)} --max-tokens 64"
PLAIN = "without LCA"
VIEWS = ("--lca", "--lca --lca-loss both", "--lca --lca-by-pair", "--lca --lca-rule midpoint")


def main(data: Path, rounds: int = 5) -> None:
    """DATA is a data-bin of several pairs. All runs see the same batches."""
    common.print_machine()
    with trainers(data, {PLAIN: SMALL} | {flags: f"{SMALL} {flags}" for flags in VIEWS}) as runs:
        take_turns(runs, 1, 2)
        turns = take_turns(runs, rounds, WINDOW)
    times = {name: [turn.seconds for turn in each] for name, each in turns.items()}
    rows = [[f"`{v}`", common.spread(common.ratios(times[v], times[PLAIN]))] for v in VIEWS]
    common.print_markdown(["", "Time, as a ratio to plain training"], rows)

    with trainers(data, {PLAIN: LARGE, "LCA": f"{LARGE} --lca"}) as runs:
        turns = take_turns(runs, 3, 2 * WINDOW)
        count = re.findall(r"model params: ([\d,]+)", runs[PLAIN].log.read_text())[0]
    copy = 4 * int(count.replace(",", ""))
    extra = [
        (a.peak_bytes - b.peak_bytes) / copy
        for a, b in zip(turns["LCA"], turns[PLAIN], strict=True)
    ]
    header = ["After so many updates", *(str(2 * WINDOW * n) for n in (1, 2, 3))]
    common.print_markdown(
        header, [[f"Further copies of {count} weights", *(f"{n:.1f}" for n in extra)]]
    )


if __name__ == "__main__":
    typer.run(main)
