"""The one way of freezing parameters."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor


@contextmanager
def frozen(optimizer: Any, parameters: Iterable[Tensor]) -> Iterator[None]:
    """Undo what the optimiser's step does to `parameters`.

    Withholding the gradient is not enough: ``legacy_ddp`` and fp16 supply zeros in its place,
    and momentum and weight decay then move the parameter all the same.
    """
    chosen = list(parameters)
    tensors = [parameter.data for parameter in chosen] + _master_copies(optimizer, chosen)
    values = [tensor.clone() for tensor in tensors]
    yield
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


def _master_copies(optimizer: Any, parameters: list[Tensor]) -> list[Tensor]:
    """Views of the fp32 weights from which half precision overwrites the model after each step."""
    masters = getattr(optimizer, "fp32_params", None)
    if masters is None or not parameters:
        return []
    halves = optimizer.fp16_params
    if isinstance(masters, dict):
        (flat,) = masters.values()
        masters = flat.data.split([half.numel() for half in halves])
    wanted = {id(parameter) for parameter in parameters}
    return [m.data for half, m in zip(halves, masters, strict=True) if id(half) in wanted]
