"""The flags of MUiR, and the pool and the search that they ask for."""

from dataclasses import dataclass
from functools import partial
from typing import Optional, TypedDict

from fairseq.dataclass import FairseqDataclass

from fairseq_ext.formats.languages import Pair
from fairseq_ext.methods.muir.settings import MODES, SELECTIONS, Plan
from fairseq_ext.models.config import ROW_OWNERS
from fairseq_ext.models.flags import option
from fairseq_ext.models.stack import row_name

_option = partial(option, needs="muir")


@dataclass
class MuirFlags(FairseqDataclass):
    muir: bool = option(False, "generate the layers' weights from one pool of shared modules")
    muir_mode: str = _option("search", "how modules are shared", choices=MODES)
    muir_block: int = _option(16, "side of a block", above=0)
    muir_context: int = _option(4, "length of a location's context", above=0)
    muir_contexts_by: Optional[str] = _option(
        None, "give each language or pair its own contexts", choices=ROW_OWNERS
    )
    muir_lr_scale: float = _option(
        4.0, "how many times faster than plain weights the modules move", above=0
    )
    muir_context_lr_scale: float = _option(
        1.0, "how many times faster than plain weights the contexts move", at_least=0
    )
    muir_keep_earlier: bool = _option(
        False, "add pairs or domains to --finetune-from-model, and keep its own bit for bit"
    )
    muir_adapter_rank: int = _option(4, "rank of an adapter, with --muir-mode adapters", above=0)
    muir_selection: str = _option(
        "learned", "random is the control for the search", choices=SELECTIONS
    )
    muir_generation: int = _option(100, "updates in a generation", above=0)
    muir_warmup: Optional[int] = _option(
        None, "updates before the search (default: a tenth of the run)"
    )
    muir_stop_update: Optional[int] = _option(
        None, "update at which the search ends (default: four fifths of the run)"
    )
    muir_fraction: float = _option(
        0.5, "share of the locations challenged in a generation", above=0, at_most=1
    )
    muir_challengers: int = _option(1, "challengers for each of them", above=0)
    muir_challenger_mass: Optional[float] = _option(
        None,
        "their share of the mixture at first (default: each equals the incumbent)",
        above=0,
        below=1,
    )
    muir_logit_lr: float = _option(0.1, "rate of the candidates' logits", above=0)


class PoolShape(TypedDict):
    """A checkpoint stores this, so that its pool can be built again."""

    block: int
    context: int
    mode: str
    challengers: int
    adapter_rank: int
    lr_scale: float
    contexts_by: Optional[str]
    rows: list[str]


def pool_shape(flags: MuirFlags, pairs: list[Pair]) -> PoolShape:
    by = flags.muir_contexts_by
    return PoolShape(
        block=flags.muir_block,
        context=flags.muir_context,
        mode=flags.muir_mode,
        challengers=flags.muir_challengers,
        adapter_rank=flags.muir_adapter_rank,
        lr_scale=flags.muir_lr_scale,
        contexts_by=by,
        rows=sorted({row_name(str(pair), by) for pair in pairs}) if by else [""],
    )


def search_plan(flags: MuirFlags, updates: int, seed: int, stored: dict[str, int] | None) -> Plan:
    """`stored` is the schedule of the run that is resumed: a larger --max-update leaves it be."""
    times = stored or {"warmup": updates // 10, "stop": updates * 4 // 5}
    return Plan(
        warmup=times["warmup"] if flags.muir_warmup is None else flags.muir_warmup,
        stop=times["stop"] if flags.muir_stop_update is None else flags.muir_stop_update,
        generation=flags.muir_generation,
        fraction=flags.muir_fraction,
        challenger_mass=flags.muir_challenger_mass,
        rate=flags.muir_logit_lr,
        selection=flags.muir_selection,
        seed=seed,
    )
