"""Puts a fairseq model on a MUiR pool, and takes it off again."""

import logging
from collections.abc import Iterator
from typing import Any

from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.lstm import LSTMModel
from fairseq.models.lstm_lm import LSTMLanguageModel
from torch import nn

from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Pair
from fairseq_ext.methods.muir import Pool, Sharing, reparameterise
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.config import STACKS, flag
from fairseq_ext.models.multitask import MultitaskModel
from fairseq_ext.models.stack import RowsOfWeights, row_name
from fairseq_ext.models.transformer import DeepTransformer

logger = logging.getLogger(__name__)

Settings = dict[str, Any]
"""The fields of a `Sharing` in plain types, and ``contexts_by``."""


def pool_of(model: nn.Module) -> Pool | None:
    return getattr(model, "muir", None)


def parameters_in_use(model: nn.Module) -> int:
    """All of a plain model's; of a pool's, those that a compact file holds."""
    plain = sum(p.numel() for name, p in model.named_parameters() if not name.startswith("muir."))
    return plain + (pool.parameters_in_use() if (pool := pool_of(model)) else 0)


def sharing_settings(cfg: Any, pairs: list[Pair]) -> Settings:
    by = cfg.muir_contexts_by and str(cfg.muir_contexts_by)
    return {
        "block": cfg.muir_block,
        "context": cfg.muir_context,
        "mode": str(cfg.muir_mode),
        "challengers": cfg.muir_challengers,
        "adapter_rank": cfg.muir_adapter_rank,
        "lr_scale": cfg.muir_lr_scale,
        "contexts_by": by,
        "rows": sorted({row_name(str(pair), by) for pair in pairs}) if by else [""],
    }


def sharing_conflicts(cfg: Any, args: Any) -> Iterator[str]:
    """`cfg` has the task's flags, and `args` the model's."""
    arch = getattr(args, "_name", None) or args.arch
    kind = ARCH_MODEL_REGISTRY.get(arch)
    if kind not in (DeepTransformer, LSTMModel, LSTMLanguageModel, MultitaskModel):
        yield f"--muir works with our Transformers and fairseq's LSTMs, not with --arch {arch}"
    elif cfg.muir_contexts_by and kind is not DeepTransformer:
        yield "--muir-contexts-by needs one of our Transformers"
    if cfg.muir_contexts_by and getattr(args, "checkpoint_activations", False):
        yield "--muir-contexts-by does not work with --checkpoint-activations"
    for name in (f"{stack}_layers_to_keep" for stack in STACKS):
        if getattr(args, name, None):
            yield f"{flag(name)} cannot take layers out of a pool: export the model first"


def share_parameters(model: nn.Module, settings: Settings) -> Pool:
    """Each layer, or each domain's network, is one of MUiR's models."""
    if isinstance(model, MultitaskModel):
        models = dict(model.named_children())
        outputs = [network.output for network in models.values() if hasattr(network, "output")]
    else:
        models, outputs = dict(_layers(model)), []
    side, by = settings["block"], settings["contexts_by"]
    own = {name: settings[name] for name in Sharing.__dataclass_fields__}
    own.update(block=(side, side), rows=tuple(settings["rows"]))
    try:
        pool = reparameterise(models, Sharing(**own), exclude=outputs)
    except ValueError as error:
        raise UserError(f"{error}; choose a --muir-block that divides the model's widths") from None
    model.muir = pool
    for stack in stacks_of(model).values() if by else ():
        stack.rows_of_weights = RowsOfWeights(pool, by)
    return pool


def _layers(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, stack in stacks_of(model).items():
        if hasattr(stack, "lstm"):
            yield f"{name}.lstm", stack.lstm
        for index, layer in enumerate(getattr(stack, "layers", ())):
            yield f"{name}.layers.{index}", layer


def log_pool(model: nn.Module, pool: Pool) -> None:
    logger.info("MUiR generates %d weights at %d locations", len(pool.sites), sum(pool.sizes))
    outside = [
        name
        for name, parameter in model.named_parameters()
        if parameter.dim() > 1 and not name.startswith("muir.")
    ]
    logger.info("these stay plain, as do biases and norms: %s", ", ".join(outside))


def expand(model: nn.Module, pair: Pair | None) -> None:
    """Give `model` plain weights: those of `pair`, where languages have their own contexts."""
    pool = pool_of(model)
    if pool is None:
        return
    for stack in stacks_of(model).values():
        rows = getattr(stack, "rows_of_weights", None)
        if rows is not None and len(pool.sharing.rows) > 1:
            if pair is None:
                raise UserError(
                    "each language of this model has its own weights: "
                    "export one with --pair, or all with --compact"
                )
            rows.select(str(pair))
        stack.rows_of_weights = None
    pool.expand()
    del model.muir
