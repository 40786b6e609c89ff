"""The fp32 weights from which half precision overwrites the model after each step."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor


def master_copies(optimizer: Any) -> dict[int, Tensor]:
    """Views shaped like their parameters, by the parameters' ids. Empty in fp32."""
    return {id(half): cut(master.data, half, at) for half, master, at in _places(optimizer)}


def moments(optimizer: Any, parameter: Tensor) -> list[Tensor]:
    """Views of what the optimiser remembers of each scalar of `parameter`."""
    places = (place[1:] for place in _places(optimizer) if place[0] is parameter)
    owner, offset = next(places, (parameter, 0))
    state = optimizer.optimizer.state.get(owner, {}).values()
    alike = (each for each in state if isinstance(each, Tensor) and each.shape == owner.shape)
    return [cut(each, parameter, offset) for each in alike]


def cut(whole: Tensor, like: Tensor, offset: int) -> Tensor:
    return whole.view(-1)[offset : offset + like.numel()].view_as(like)


def _places(optimizer: Any) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Each parameter, the tensor that holds its master, and where. On a GPU that is one for all."""
    masters = getattr(optimizer, "fp32_params", None)
    if isinstance(masters, dict):
        (flat,), offset = masters.values(), 0
        for half in optimizer.fp16_params:
            yield half, flat, offset
            offset += half.numel()
    elif masters is not None:
        for half, master in zip(optimizer.fp16_params, masters, strict=True):
            yield half, master, 0


def loss_scale(optimizer: Any) -> float:
    """What the gradients of the last backward pass are multiplied by."""
    scaler = getattr(optimizer, "scaler", None)
    return 1.0 if scaler is None else getattr(scaler, "loss_scale", None) or scaler.get_scale()
