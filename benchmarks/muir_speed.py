"""The time of a MUiR update as a ratio to a plain one, and the time of a generation's end."""

from pathlib import Path

import torch
import typer

from benchmarks import common
from benchmarks.trainers import take_turns, trainers
from fairseq_ext.methods.muir import Plan
from fairseq_ext.methods.muir.search import AlignmentSearch

MODEL = (
    f"{common.PLUGIN} --arch deep_transformer {common.size_flags(3, 3, 256, 1024)} "
    "--criterion latent_depth_cross_entropy --max-tokens 4096"
)
LOCATIONS = 100_000


def main(data: Path, rounds: int = 8) -> None:
    """DATA is any data-bin of parallel text. Both runs see the same batches."""
    common.print_machine()
    with trainers(
        data, {"plain": MODEL, "MUiR": f"{MODEL} --muir --muir-context 4 --muir-warmup 0"}
    ) as runs:
        take_turns(runs, 1, 2)
        turns = take_turns(runs, rounds, 1)
    plain, muir = ([turn.seconds for turn in each] for each in turns.values())
    search = AlignmentSearch(torch.arange(LOCATIONS), LOCATIONS, 1, Plan(generation=1))
    search.advance()
    ends = [common.timed(search.advance) for _ in range(5)]
    rows = [
        ["An update during the search, as a ratio", common.spread(common.ratios(muir, plain))],
        [f"Seconds to commit and propose, at {LOCATIONS:,} locations", common.spread(ends, 3)],
    ]
    common.print_markdown(["", "Median and range"], rows)


if __name__ == "__main__":
    typer.run(main)
