"""Makes all that a trainer keeps of some parameters follow them, when they are cut smaller."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from fairseq.distributed import DistributedTimeoutWrapper
from fairseq.optim import FairseqOptimizer
from fairseq.trainer import Trainer
from torch import Tensor

from fairseq_ext.callbacks.optimizers import forget_master_views
from fairseq_ext.surgery.blocks import Cut, cut_parameters, replace_data

_FACTORS = {"exp_avg_sq_row": 0, "exp_avg_sq_col": 1}  # Adafactor's, each along one dimension


@contextmanager
def cutting(trainer: Trainer, cuts: Mapping[str, Cut]) -> Iterator[None]:
    """Bracket the `cuts` of the model's parameters, by name. All workers do so together."""
    model = trainer.get_model()
    _cut_optimizer(trainer.optimizer, {id(model.get_parameter(n)): cut for n, cut in cuts.items()})
    if (ema := trainer._ema) is not None:
        for name in cuts.keys() & ema.fp32_params.keys():
            ema.fp32_params[name] = cuts[name].of(ema.fp32_params[name])
        cut_parameters(ema.get_model(), cuts)
    yield
    # The workers' exchange has buffers of the old sizes. The trainer wraps the model anew.
    if isinstance(trainer._wrapped_model, DistributedTimeoutWrapper):
        trainer._wrapped_model._terminated = True  # or it would miss its heartbeat, and kill us
    trainer._wrapped_model = None


def _cut_optimizer(optimizer: FairseqOptimizer, cuts: Mapping[int, Cut]) -> None:
    """`cuts` are by the id of the model's parameter, which may have an fp32 master."""
    masters = getattr(optimizer, "fp32_params", None)
    if isinstance(masters, dict):
        (flat,) = masters.values()
        _cut_state(optimizer, flat, partial(_cut_flat, optimizer.fp16_params, cuts), True)
    else:
        stepped = masters or list(optimizer.params)
        for parameter, owner in zip(
            optimizer.fp16_params if masters else stepped, stepped, strict=True
        ):
            if (cut := cuts.get(id(parameter))) is not None:
                _cut_factors(optimizer.optimizer.state.get(owner, {}), cut)
                _cut_state(optimizer, owner, cut.of, owner is not parameter)
    forget_master_views(optimizer)


def _cut_state(
    optimizer: FairseqOptimizer, owner: Tensor, cut: Callable[[Tensor], Tensor], is_master: bool
) -> None:
    state = optimizer.optimizer.state.get(owner, {})
    for name, each in state.items():
        if isinstance(each, Tensor) and each.shape == owner.shape:
            state[name] = cut(each)
    if is_master:
        replace_data(owner, cut(owner))
        owner.grad = torch.zeros_like(owner)


def _cut_factors(state: dict[str, Tensor], cut: Cut) -> None:
    for name, dim in _FACTORS.items():
        if name in state and dim == cut.dim:
            state[name] = Cut(0, cut.kept).of(state[name])


def _cut_flat(parameters: list[Tensor], cuts: Mapping[int, Cut], flat: Tensor) -> Tensor:
    """Cut a tensor that has a number for each scalar of the `parameters`, one after another."""
    pieces = flat.detach().split([each.numel() for each in parameters])
    return torch.cat(
        [
            cuts[id(like)].of(piece.view_as(like)).flatten() if id(like) in cuts else piece
            for like, piece in zip(parameters, pieces, strict=True)
        ]
    )
