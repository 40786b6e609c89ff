"""Has an optimiser scale, clip and copy all gradients at once, where fairseq loops over them.

The results are fairseq's. On a GPU, each of its loops launches a kernel for every parameter.
"""

from collections.abc import Callable
from functools import partial

import torch
from fairseq.optim import FairseqOptimizer
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.optim.fp16_optimizer import FP16Optimizer
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from fairseq_ext.callbacks.optimizers import master_copies, master_gradients


def install(optimizer: FairseqOptimizer) -> None:
    """Optimisers with ways of their own, and parameters that are treated apart, are left alone."""
    inner = (
        optimizer.fp32_optimizer if type(optimizer) in (FP16Optimizer, AMPOptimizer) else optimizer
    )
    is_plain = all(
        getattr(type(inner), name) is getattr(FairseqOptimizer, name)
        for name in ("multiply_grads", "clip_grad_norm")
    )
    if not is_plain or any(p.dtype != torch.float32 or hasattr(p, "expert") for p in inner.params):
        return
    inner.multiply_grads = partial(_multiply, inner)
    inner.clip_grad_norm = partial(_clip, inner, inner.clip_grad_norm)
    if type(optimizer) is AMPOptimizer:
        optimizer.multiply_grads = inner.multiply_grads
    elif type(optimizer) is FP16Optimizer:
        optimizer._sync_fp16_grads_to_fp32 = partial(_gradients_to_masters, optimizer)
        optimizer._sync_fp32_params_to_fp16 = partial(_masters_to_model, optimizer)
        if not optimizer.has_flat_params:
            optimizer.zero_grad = partial(_zero, optimizer, optimizer.zero_grad)


def _gradients(optimizer: FairseqOptimizer) -> list[Tensor]:
    return [parameter.grad for parameter in optimizer.params if parameter.grad is not None]


@torch.no_grad()
def _multiply(optimizer: FairseqOptimizer, factor: Tensor | float) -> None:
    if gradients := _gradients(optimizer):
        torch._foreach_mul_(gradients, factor)


@torch.no_grad()
def _clip(
    optimizer: FairseqOptimizer,
    stock: Callable[..., Tensor],
    max_norm: float,
    aggregate_norm_fn: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    gradients = _gradients(optimizer)
    if aggregate_norm_fn is not None or not gradients or any(g.is_sparse for g in gradients):
        return stock(max_norm, aggregate_norm_fn)
    norm = get_total_norm(gradients)
    if max_norm > 0:
        clip_grads_with_norm_(optimizer.params, max_norm, norm)
    return norm


@torch.no_grad()
def _gradients_to_masters(optimizer: FP16Optimizer) -> None:
    """A parameter without a gradient keeps the zeros that its master got from ``zero_grad``."""
    used = [half for half in optimizer.fp16_params if half.grad is not None]
    if optimizer._needs_sync and used:
        wide = master_gradients(optimizer)
        torch._foreach_copy_([wide[id(half)] for half in used], [half.grad for half in used])
    optimizer._needs_sync = False


@torch.no_grad()
def _masters_to_model(optimizer: FP16Optimizer) -> None:
    halves, masters = optimizer.fp16_params, master_copies(optimizer)
    torch._foreach_copy_(halves, [masters[id(half)] for half in halves])


def _zero(optimizer: FP16Optimizer, stock: Callable[[], None]) -> None:
    """The masters are cleared here, and hidden while fairseq resets the rest."""
    torch._foreach_zero_(_gradients(optimizer))
    masters, optimizer.fp32_params = optimizer.fp32_params, []
    try:
        stock()
    finally:
        optimizer.fp32_params = masters
