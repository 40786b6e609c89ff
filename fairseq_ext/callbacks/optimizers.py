"""Reaches into fairseq's optimisers, which in half precision keep fp32 masters of the weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from fairseq.optim import FairseqOptimizer
from torch import Tensor

# The power of the gradient that each kind of moment is a mean of.
_POWERS = dict.fromkeys(("exp_avg", "exp_inf", "momentum_buffer"), 1) | dict.fromkeys(
    ("exp_avg_sq", "max_exp_avg_sq", "square_avg", "sum"), 2
)
_VIEWS: WeakKeyDictionary[FairseqOptimizer, dict[str, Mapping[int, Tensor]]] = WeakKeyDictionary()


@contextmanager
def frozen(optimizer: FairseqOptimizer, parameters: Iterable[Tensor]) -> Iterator[None]:
    """Undo what the optimiser's step does to `parameters`.

    Withholding the gradient is not enough: ``legacy_ddp`` and fp16 supply zeros in its place,
    and momentum and weight decay then move the parameter all the same.
    """
    chosen = list(parameters)
    masters = master_copies(optimizer) if chosen else {}
    wide = [masters[id(p)] for p in chosen if id(p) in masters]
    with torch.no_grad():
        saved = [(tensors, torch._foreach_mul(tensors, 1)) for tensors in (chosen, wide) if tensors]
    yield
    with torch.no_grad():
        for tensors, values in saved:
            torch._foreach_copy_(tensors, values)


def master_copies(optimizer: FairseqOptimizer) -> Mapping[int, Tensor]:
    """Return a view of each parameter's master, by the parameter's id. In fp32 there are none."""
    return _views(optimizer, "copies", lambda master: master.data)


def master_gradients(optimizer: FairseqOptimizer) -> Mapping[int, Tensor]:
    """Return a view of the gradient of each parameter's master, by the parameter's id."""
    return _views(optimizer, "gradients", lambda master: master.grad)


def forget_master_views(optimizer: FairseqOptimizer) -> None:
    """Call this when the masters have been replaced."""
    _VIEWS.pop(optimizer, None)


def _views(
    optimizer: FairseqOptimizer, name: str, part: Callable[[Tensor], Tensor | None]
) -> Mapping[int, Tensor]:
    """They are made once, as fairseq writes its masters and their gradients only in place."""
    known = _VIEWS.setdefault(optimizer, {})
    if name not in known:
        wholes = ((half, part(master), at) for half, master, at in _places(optimizer))
        views = {id(half): cut(whole, half, at) for half, whole, at in wholes if whole is not None}
        known[name] = views
    return known[name]


def moments(optimizer: FairseqOptimizer, parameter: Tensor) -> list[Tensor]:
    """Return views of what the optimiser remembers of each scalar of `parameter`."""
    return list(_named_moments(optimizer, parameter).values())


def unscale_moments(optimizer: FairseqOptimizer, parameter: Tensor, scale: float) -> None:
    """Make the optimiser's memory that of gradients which were `scale` times smaller."""
    for name, moment in _named_moments(optimizer, parameter).items():
        moment.div_(scale ** _POWERS.get(name, 0))


def _named_moments(optimizer: FairseqOptimizer, parameter: Tensor) -> dict[str, Tensor]:
    places = (place[1:] for place in _places(optimizer) if place[0] is parameter)
    owner, offset = next(places, (parameter, 0))
    return {
        name: cut(each, parameter, offset)
        for name, each in optimizer.optimizer.state.get(owner, {}).items()
        if isinstance(each, Tensor) and each.shape == owner.shape
    }


def cut(whole: Tensor, like: Tensor, offset: int) -> Tensor:
    return whole.view(-1)[offset : offset + like.numel()].view_as(like)


def _places(optimizer: FairseqOptimizer) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Yield each parameter, the tensor that holds its master, and the master's offset in that."""
    masters = getattr(optimizer, "fp32_params", None)
    if isinstance(masters, dict):
        (flat,), offset = masters.values(), 0
        for half in optimizer.fp16_params:
            yield half, flat, offset
            offset += half.numel()
    elif masters is not None:
        for half, master in zip(optimizer.fp16_params, masters, strict=True):
            yield half, master, 0


def loss_scale(optimizer: FairseqOptimizer) -> Tensor | float:
    """Return the factor by which the gradients of the last backward pass are multiplied.

    Under ``--amp`` it lies on the device, and stays there.
    """
    scaler = getattr(optimizer, "scaler", None)
    if scaler is None or hasattr(scaler, "loss_scale"):
        return 1.0 if scaler is None else scaler.loss_scale
    return scaler.scale(next(iter(optimizer.params)).new_ones(()))
