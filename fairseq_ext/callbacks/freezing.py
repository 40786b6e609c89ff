"""The one way of freezing parameters, and the flags that use it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.masters import master_copies
from fairseq_ext.errors import refuse
from fairseq_ext.methods.naming import layer_of
from fairseq_ext.models.sharing import pool_of

logger = logging.getLogger(__name__)


@contextmanager
def frozen(optimizer: Any, parameters: Iterable[Tensor]) -> Iterator[None]:
    """Undo what the optimiser's step does to `parameters`.

    Withholding the gradient is not enough: ``legacy_ddp`` and fp16 supply zeros in its place,
    and momentum and weight decay then move the parameter all the same.
    """
    chosen = list(parameters)
    masters = master_copies(optimizer) if chosen else {}
    tensors = [p.data for p in chosen] + [masters[id(p)] for p in chosen if id(p) in masters]
    values = [tensor.clone() for tensor in tensors]
    yield
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


class Freezing(Callback):
    """Keeps `parameters` as they are after update `start`."""

    def __init__(self, parameters: list[Tensor], start: int) -> None:
        self.parameters, self.start = parameters, start
        logger.info(
            "%d scalars are frozen from update %d", sum(p.numel() for p in parameters), start
        )

    def around_update(self, optimizer: Any, update: int) -> AbstractContextManager[None]:
        return frozen(optimizer, self.parameters if update >= self.start else ())


def embedding_tables(model: nn.Module) -> list[Tensor]:
    tables = {id(m.weight): m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
    return list(tables.values())


def matching(model: nn.Module, patterns: str) -> list[Tensor]:
    """The parameters that these shell patterns, or their modules' names, stand for."""
    named, pool = dict(model.named_parameters(remove_duplicate=False)), pool_of(model)
    found: dict[int, Tensor] = {}
    problems = []
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        matches = {id(p): p for name, p in named.items() if _matches(name, pattern)}
        found |= matches
        if pool is not None and any(_matches(site.name, pattern) for site in pool.sites):
            problems.append(f"{pattern} names weights that MUiR generates from shared modules")
        elif not matches:
            layers = ", ".join(dict.fromkeys(map(layer_of, named)))
            problems.append(f"{pattern} matches no parameter; the model has {layers}")
    refuse("cannot apply --freeze-params", problems)
    return list(found.values())


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
