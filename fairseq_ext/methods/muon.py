"""Muon (Jordan et al., 2024): a matrix moves along its momentum, with all singular values near 1.

torch's own Muon steps one matrix at a time, always in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

_POLYNOMIAL, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAMS_STEP = 0.2  # the root mean square of Adam's usual step, in rates (Liu et al., 2025)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Map each U S V^T of [N, rows, columns] to about U V^T.

    From a norm of 1, each iteration maps a singular value s to a s + b s^3 + c s^5.
    """
    if matrices.size(1) > matrices.size(2):  # the other way round, X X^T is smaller
        return orthogonalised(matrices.mT).mT
    a, b, c = _POLYNOMIAL
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        square = x @ x.mT
        x = x.baddbmm(square.baddbmm(square, square, beta=b, alpha=c), x, beta=a)
    return x


@torch.no_grad()
def muon_step(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    momenta: Sequence[Tensor],
    rate: float,
    momentum: float,
    weight_decay: float,
    dtype: torch.dtype | None = None,
) -> None:
    """Update the `momenta` and the `weights` in place, with Nesterov's look ahead.

    The step is scaled to the size of Adam's, so that one rate serves both. Its direction is
    computed in `dtype`, by default that of the weights.
    """
    by_shape = defaultdict(list)
    for weight, gradient, average in zip(weights, gradients, momenta, strict=True):
        by_shape[weight.shape].append((weight, gradient, average))
    for shape, group in by_shape.items():
        matrices, slopes, averages = zip(*group, strict=True)
        torch._foreach_lerp_(averages, slopes, 1 - momentum)
        ahead = torch.stack(slopes).lerp_(torch.stack(averages), momentum)
        steps = orthogonalised(ahead.to(dtype)).to(ahead.dtype).contiguous().unbind()
        torch._foreach_mul_(matrices, 1 - rate * weight_decay)
        torch._foreach_sub_(matrices, steps, alpha=rate * _ADAMS_STEP * max(shape) ** 0.5)
