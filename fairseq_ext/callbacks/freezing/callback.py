"""Keeps chosen parameters as they are."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer
from torch import Tensor, nn

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.optimizers import frozen
from fairseq_ext.errors import refuse
from fairseq_ext.methods.generated import generated_names
from fairseq_ext.methods.naming import layer_of
from fairseq_ext.models.flags import option
from fairseq_ext.nn.embeddings import embedding_tables

logger = logging.getLogger(__name__)


@dataclass
class FreezingFlags(FairseqDataclass):
    freeze_embeddings: bool = option(False, "keep the embedding tables as they start")
    freeze_params: Optional[str] = option(
        None, "names or shell patterns, as in encoder,decoder.layers.[01],*.bias"
    )
    freeze_from_update: int = option(
        0, "--freeze-params learn for this many updates first", needs="freeze_params"
    )


@register_callback("freezing")
class Freezing(Callback):
    flags: FreezingFlags = FreezingFlags()
    order = 30
    needs_whole_weights = "--freeze-embeddings or --freeze-params"

    def on_model(self, model: nn.Module) -> None:
        self.always = embedding_tables(model) if self.flags.freeze_embeddings else []
        self.later = matching(model, self.flags.freeze_params or "")
        for group, start in ((self.always, 0), (self.later, self.flags.freeze_from_update)):
            if group:
                scalars = sum(parameter.numel() for parameter in group)
                logger.info("%d scalars are frozen from update %d", scalars, start)

    def around_update(
        self, optimizer: FairseqOptimizer, update: int
    ) -> AbstractContextManager[None]:
        has_begun = update >= self.flags.freeze_from_update
        return frozen(optimizer, self.always + self.later if has_begun else self.always)


def matching(model: nn.Module, patterns: str) -> list[Tensor]:
    """Find the parameters that these shell patterns, or their modules' names, stand for."""
    named = dict(model.named_parameters(remove_duplicate=False))
    generated = {n: g.method for g, names in generated_names(model).items() for n in names.values()}
    found: dict[int, Tensor] = {}
    problems = []
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        matches = {id(p): p for name, p in named.items() if _matches(name, pattern)}
        found |= matches
        if method := next((m for name, m in generated.items() if _matches(name, pattern)), None):
            problems.append(f"{pattern} names weights that {method} generates from shared modules")
        elif not matches:
            layers = ", ".join(dict.fromkeys(map(layer_of, named)))
            problems.append(f"{pattern} matches no parameter; the model has {layers}")
    refuse("cannot apply --freeze-params", problems)
    return list(found.values())


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
