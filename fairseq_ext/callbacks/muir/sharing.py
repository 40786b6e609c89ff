"""Puts a fairseq model on a MUiR pool, and takes it off again."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from torch import nn

from fairseq_ext.callbacks.muir.earlier_pairs import EarlierPairs
from fairseq_ext.callbacks.muir.flags import PoolShape
from fairseq_ext.errors import UserError
from fairseq_ext.methods.labels import Labels
from fairseq_ext.methods.muir import Pool, Sharing, reparameterise
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.multitask import MultitaskModel
from fairseq_ext.nn.rows import row_name, row_names
from fairseq_ext.nn.transformer import Transformer
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)


@dataclass
class PoolRows:
    """Shows a stack the pairs or languages that have their own contexts, and so their weights."""

    pool: Pool
    by: str

    def rows(self, pairs: Sequence[str]) -> Labels:
        return row_names(pairs, self.by)

    def select(self, row: str) -> None:
        if row not in self.pool.rows:
            known = ", ".join(self.pool.rows)
            raise UserError(f"this model has no weights for {row}, only for {known}")
        self.pool.row = row


def pool_of(model: nn.Module) -> Pool | None:
    return getattr(model, "muir", None)


def _earlier_pairs(model: nn.Module) -> EarlierPairs:
    return cast(EarlierPairs, model.earlier_pairs)


def share_parameters(model: nn.Module, settings: PoolShape) -> Pool:
    """Each layer, or each domain's network, is one of MUiR's models."""
    # A later domain brings its own network, but a later pair needs a copy of the same one.
    stages = [] if isinstance(model, MultitaskModel) else cast(dict, settings).get("stages", [])
    if isinstance(model, MultitaskModel):
        models = dict(model.named_children())
        outputs = [network.output for network in models.values() if hasattr(network, "output")]
    else:
        models, outputs = dict(_layers(model)), []
    by = settings["contexts_by"]
    sharing = Sharing(
        block=(settings["block"], settings["block"]),
        context=settings["context"],
        mode=settings["mode"],
        challengers=settings["challengers"],
        adapter_rank=settings["adapter_rank"],
        lr_scale=settings["lr_scale"],
        rows=tuple(settings["rows"]),
        copies=tuple(map(",".join, stages)) or ("",),
    )
    try:
        pool = reparameterise(models, sharing, exclude=outputs)
    except ValueError as error:
        raise UserError(f"{error}; choose a --muir-block that divides the model's widths") from None
    model.muir = pool
    if stages:
        model.earlier_pairs = EarlierPairs(cast(Transformer, model), pool, stages)
    if by is not None and len(pool.rows) > 1:
        for stack in stacks_of(model).values():
            stack.rows_of_weights = PoolRows(pool, by)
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
    if pair is None and len(pool.rows) * len(pool.sharing.copies) > 1:
        raise UserError(
            "each language of this model has its own weights: "
            "export one with --pair, or all with --compact"
        )
    if hasattr(model, "earlier_pairs"):
        _earlier_pairs(model).select([str(pair)])
        del model.earlier_pairs
        stacks_of(model)["encoder"].on_pairs = None
    for stack in stacks_of(model).values():
        rows = getattr(stack, "rows_of_weights", None)
        if rows is not None:
            rows.select(row_name(str(pair), rows.by))
        stack.rows_of_weights = None
    pool.expand()
    del model.muir
