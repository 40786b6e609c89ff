"""The time of an update with AdaNorm, as a ratio to one with LayerNorm."""

import statistics
from pathlib import Path

import typer

from benchmarks import common
from benchmarks.trainers import take_turns, trainers

MODEL = (
    f"{common.PLUGIN} --arch deep_transformer {common.size_flags(3, 3, 128, 512)} "
    "--criterion latent_depth_cross_entropy --dropout 0.1 --max-tokens 1500"
)


def main(data: Path, rounds: int = 30, updates: int = 2) -> None:
    """DATA is any data-bin of parallel text. Both runs see the same batches."""
    common.print_machine()
    with trainers(
        data, {kind: f"{MODEL} --norm-type {kind}" for kind in ("layernorm", "adanorm")}
    ) as runs:
        take_turns(runs, 1, 3)
        turns = take_turns(runs, rounds, updates)
    times = {kind: [turn.seconds / updates for turn in each] for kind, each in turns.items()}
    rows = [
        [
            kind,
            f"{1000 * statistics.median(each):.0f}",
            common.spread(common.ratios(each, times["layernorm"])),
        ]
        for kind, each in times.items()
    ]
    common.print_markdown(["`--norm-type`", "ms an update", "Ratio"], rows)


if __name__ == "__main__":
    typer.run(main)
