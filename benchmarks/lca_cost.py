"""The time and memory that LCA adds to training."""

import re
from pathlib import Path

import numpy as np
import typer

from benchmarks import common
from benchmarks.trainers import take_turns, trainers
from fairseq_ext.methods.lca.rules import RESIDUAL_INTERVAL

WINDOW = 15
STATIC = f"{common.PLUGIN} --arch deep_transformer --criterion latent_depth_cross_entropy"
SMALL = f"{STATIC} {common.size_flags(2, 2, 128, 512)} --max-tokens 1500"
# Few tokens and many weights, so that a copy of the weights stands out.
LARGE = f"{STATIC} {common.size_flags(2, 2, 512, 2048)} --max-tokens 64"
PLAIN = "without LCA"
RULES = ("--lca", "--lca --lca-rule window")
VIEWS = ("--lca --lca-loss both", "--lca --lca-by-pair", "--lca --lca-rule midpoint")


def main(data: Path, views: bool = False, memory: bool = False) -> None:
    """DATA is a data-bin of several pairs. All runs see the same batches.

    --views times the dearer flags in place of the two rules, and --memory measures that instead.
    """
    common.print_machine()
    if memory:
        _memory(data)
    else:
        _time(data, VIEWS if views else RULES)


def _time(data: Path, choices: tuple[str, ...]) -> None:
    """Time two whole cycles of residuals, a window at a turn: the first cycle measures more."""
    with trainers(data, {PLAIN: SMALL} | {flags: f"{SMALL} {flags}" for flags in choices}) as runs:
        take_turns(runs, 1, 1)
        turns = take_turns(runs, 2 * RESIDUAL_INTERVAL, WINDOW)
    seconds = {
        name: np.reshape([turn.seconds for turn in each], (2, -1)).sum(1)
        for name, each in turns.items()
    }
    rows = [[f"`{c}`", *(f"{x:.2f}" for x in seconds[c] / seconds[PLAIN])] for c in choices]
    cycle = RESIDUAL_INTERVAL * WINDOW
    header = ["Time, as a ratio to plain training", f"First {cycle} updates", f"Next {cycle}"]
    common.print_markdown(header, rows)


def _memory(data: Path) -> None:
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
