"""Flags of the callbacks, which every task of ours has."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass

from fairseq_ext.methods.lca.rules import RULES
from fairseq_ext.methods.muir.settings import MODES, SELECTIONS
from fairseq_ext.models.config import GatesBy, flag, option

Rule: Any = ChoiceEnum(list(RULES))
Loss: Any = ChoiceEnum(["train", "valid", "both"])
Mode: Any = ChoiceEnum(MODES)
Selection: Any = ChoiceEnum(SELECTIONS)


@dataclass
class CallbackConfig(FairseqDataclass):
    log_gradient_stats: bool = option(
        False, "record each layer's gradient at the first update and at every --log-interval"
    )
    lca: bool = option(False, "record which weights lower the loss; read with fairseq-ext lca")
    lca_rule: Rule = option("window", "how the gradient is averaged along the path")
    lca_window: int = option(15, "updates in one record")
    lca_loss: Loss = option("train", "the loss to allocate")
    lca_by_pair: bool = option(False, "also allocate each pair's loss, with a probe for each")
    lca_probe_batches: float = option(1.0, "size of a fresh probe, in training batches")
    lca_fixed_batches: float = option(8.0, "size of the set that checks the total, in batches")
    freeze_embeddings: bool = option(False, "keep the embedding tables as they start")
    freeze_params: Optional[str] = option(
        None, "names or shell patterns, as in encoder,decoder.layers.[01],*.bias"
    )
    freeze_from_update: int = option(0, "--freeze-params learn for this many updates first")
    muir: bool = option(False, "generate the layers' weights from one pool of shared modules")
    muir_mode: Mode = option("search", "how modules are shared")
    muir_block: int = option(16, "side of a block")
    muir_context: int = option(4, "length of a location's context")
    muir_contexts_by: Optional[GatesBy] = option(None, "give each language or pair own contexts")
    muir_lr_scale: float = option(4.0, "how many times faster than plain weights the modules move")
    muir_adapter_rank: int = option(4, "rank of an adapter, with --muir-mode adapters")
    muir_selection: Selection = option("learned", "random is the control for the search")
    muir_generation: int = option(100, "updates in a generation")
    muir_warmup: Optional[int] = option(
        None, "updates before the search (default: a tenth of --max-update)"
    )
    muir_stop_update: Optional[int] = option(
        None, "update at which the search ends (default: four fifths of --max-update)"
    )
    muir_fraction: float = option(0.5, "share of the locations challenged in a generation")
    muir_challengers: int = option(1, "challengers for each of them")
    muir_challenger_mass: Optional[float] = option(
        None, "their share of the mixture at first (default: each equals the incumbent)"
    )
    muir_logit_lr: float = option(0.1, "rate of the candidates' logits")


_POSITIVE = (
    "lca_window lca_probe_batches lca_fixed_batches muir_block muir_context muir_lr_scale "
    "muir_adapter_rank muir_generation muir_fraction muir_challengers muir_logit_lr"
).split()


def callback_conflicts(cfg: Any, run: Any) -> Iterator[str]:
    for each in fields(CallbackConfig):
        switch = each.name.split("_")[0]
        if (
            switch in ("lca", "muir")
            and not cfg[switch]
            and str(cfg[each.name]) != str(each.default)
        ):
            yield f"{flag(each.name)} needs {flag(switch)}"
    for name in _POSITIVE:
        if not cfg[name] > 0:
            yield f"{flag(name)} must be above 0"
    if cfg.freeze_from_update and not cfg.freeze_params:
        yield "--freeze-from-update needs --freeze-params"
    if cfg.muir:
        yield from _muir_conflicts(cfg, run)


def _muir_conflicts(cfg: Any, run: Any) -> Iterator[str]:
    if cfg.muir_fraction > 1:
        yield "--muir-fraction must be at most 1"
    if cfg.muir_challenger_mass is not None and not 0 < cfg.muir_challenger_mass < 1:
        yield "--muir-challenger-mass must be between 0 and 1"
    if str(cfg.muir_mode) in ("classical", "adapters"):
        if cfg.muir_contexts_by:
            yield f"--muir-mode {cfg.muir_mode} has no contexts for --muir-contexts-by"
    elif not run.optimization.max_update and cfg.muir_stop_update is None:
        yield "MUiR's search ends at a fraction of --max-update: set it, or --muir-stop-update"
