"""The flags of MUiR, and the pool and the search that they ask for."""

from dataclasses import dataclass
from functools import partial
from typing import Optional, TypedDict

from fairseq.dataclass import FairseqDataclass
from fairseq.models import ARCH_MODEL_REGISTRY

from fairseq_ext.callbacks.context import Training
from fairseq_ext.methods.muir.settings import MODES, SELECTIONS, Plan
from fairseq_ext.models.config import ROW_OWNERS
from fairseq_ext.models.flags import option
from fairseq_ext.models.transformer import DeepTransformer, architecture_of
from fairseq_ext.nn.rows import row_name
from fairseq_ext.text.languages import Pair

_option = partial(option, needs="muir")


@dataclass
class MuirFlags(FairseqDataclass):
    muir: bool = option(False, "generate the layers' weights from one pool of shared modules")
    muir_mode: str = _option("search", "how modules are shared", choices=MODES)
    muir_block: int = _option(16, "side of a block", above=0)
    muir_context: Optional[int] = _option(
        None, "length of a location's context (default: 1 in a Transformer, else 4)", above=0
    )
    muir_contexts_by: Optional[str] = _option(
        None, "give each language or pair its own contexts", choices=ROW_OWNERS
    )
    muir_lr_scale: Optional[float] = _option(
        None,
        "how many times faster than plain weights the modules move "
        "(default: 16 with a context of 1, else 4)",
        above=0,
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
    muir_generation: Optional[int] = _option(
        None,
        "updates in a generation (default: a fifth of the run with a context of 1, else 100)",
        above=0,
    )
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


def _context_and_lr_scale(flags: MuirFlags, training: Training) -> tuple[int, float]:
    """What is not given is as in the pool that the run starts from, or else as it was tuned."""
    origin = training.origin
    if old := origin and origin.description and origin.description.muir:
        return flags.muir_context or old["context"], flags.muir_lr_scale or old["lr_scale"]
    is_transformer = (
        ARCH_MODEL_REGISTRY.get(architecture_of(training.model_flags)) is DeepTransformer
    )
    was_tuned = is_transformer and flags.muir_mode == "search" and not flags.muir_contexts_by
    context = flags.muir_context or (1 if was_tuned else 4)
    return context, flags.muir_lr_scale or (16.0 if context == 1 else 4.0)


def pool_shape(flags: MuirFlags, training: Training, pairs: list[Pair]) -> PoolShape:
    by, (context, lr_scale) = flags.muir_contexts_by, _context_and_lr_scale(flags, training)
    return PoolShape(
        block=flags.muir_block,
        context=context,
        mode=flags.muir_mode,
        challengers=flags.muir_challengers,
        adapter_rank=flags.muir_adapter_rank,
        lr_scale=lr_scale,
        contexts_by=by,
        rows=sorted({row_name(str(pair), by) for pair in pairs}) if by else [""],
    )


def search_plan(
    flags: MuirFlags, context: int, updates: int, seed: int, stored: dict[str, int] | None
) -> Plan:
    """`stored` is the schedule of the run that is resumed: a larger --max-update leaves it be."""
    new = {"warmup": updates // 10, "stop": updates * 4 // 5}
    if context == 1 and updates:  # one generation then saves as much as about ten do with 4
        new["generation"] = max(1, updates // 5)
    times = stored or new
    return Plan(
        warmup=times["warmup"] if flags.muir_warmup is None else flags.muir_warmup,
        stop=times["stop"] if flags.muir_stop_update is None else flags.muir_stop_update,
        generation=flags.muir_generation or times.get("generation", Plan.generation),
        fraction=flags.muir_fraction,
        challenger_mass=flags.muir_challenger_mass,
        rate=flags.muir_logit_lr,
        selection=flags.muir_selection,
        seed=seed,
    )
