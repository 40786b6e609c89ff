"""Passes small things between Python and a device without waiting for the device's queue."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor

Value = TypeVar("Value")


def upload(values: ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Make a tensor on the `device`; ``torch.tensor(..., device=device)`` would wait for it."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=True)


class Mirror(Generic[Value]):
    """Remembers what was read from tensors that seldom change, until one of them does.

    The tensors stay the truth, which checkpoints store. torch counts the writes to each of them
    on the host, except for writes through ``.data``.
    """

    _value: Value

    def __init__(self) -> None:
        self._tensors: tuple[Tensor, ...] = ()  # held, so that no other tensor takes their ids
        self._stamp: object = None

    def get(self, read: Callable[[], Value], *tensors: Tensor) -> Value:
        """Return `read()`, which depends only on the `tensors`."""
        if _stamp(tensors) != self._stamp:
            with torch.inference_mode(False), torch.no_grad():  # so that training may use it too
                self.set(read(), *tensors)
        return self._value

    def set(self, value: Value, *tensors: Tensor) -> None:
        """Spare a read, where the caller has just written the `tensors` itself."""
        self._value, self._tensors, self._stamp = value, tensors, _stamp(tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mirror, ()  # a copy of a model has other tensors


def _stamp(tensors: tuple[Tensor, ...]) -> object:
    """Tensors that were made in inference mode count no writes, so they never seem unchanged."""
    return [object() if t.is_inference() else (id(t), t._version, t.data_ptr()) for t in tensors]
