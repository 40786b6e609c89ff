"""The flags of pruning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass

from fairseq_ext.callbacks.pruning.scores import SCORES
from fairseq_ext.models.flags import option


@dataclass
class PruningFlags(FairseqDataclass):
    prune_by_lca: bool = option(False, "remove, during training, the units that have helped least")
    prune_by: Optional[str] = option(None, "the same, by this score", choices=SCORES)
    prune_heads: float = option(0.0, "the fraction of heads to remove", at_least=0, below=1)
    prune_ffn: float = option(
        0.0, "the fraction of feed-forward units to remove", at_least=0, below=1
    )
    prune_layout: str = option(
        "even", "each layer loses that fraction, or all layers compete", choices=("even", "global")
    )
    prune_start_update: Optional[int] = option(
        None, "the first cut follows this update (default: a tenth of the run)", above=0
    )
    prune_end_update: Optional[int] = option(
        None, "the last cut follows this update (default: three tenths of the run)", above=0
    )
    prune_cuts: int = option(4, "the units go in so many cuts", above=0)
    prune_window: int = option(15, "updates between two measurements of LCA", above=0)


def score_of(flags: PruningFlags) -> str | None:
    return "lca" if flags.prune_by_lca else flags.prune_by


def flag_conflicts(flags: PruningFlags) -> Iterator[str]:
    if flags.prune_by_lca and flags.prune_by not in (None, "lca"):
        yield f"--prune-by-lca contradicts --prune-by {flags.prune_by}"
    if score_of(flags) is None:
        yield "the flags of pruning need --prune-by-lca, or --prune-by with another score"
    elif score_of(flags) != "lca" and flags.prune_window != PruningFlags.prune_window:
        yield "--prune-window needs --prune-by-lca"
    if not (flags.prune_heads or flags.prune_ffn):
        yield "say how much to prune: --prune-heads, --prune-ffn or both, as in --prune-ffn 0.5"
    start, end = flags.prune_start_update, flags.prune_end_update
    if start is not None and end is not None and start > end:
        yield f"--prune-start-update {start} comes after --prune-end-update {end}"
