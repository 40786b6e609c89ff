"""Dropout that is cheap on the CPU, where torch's random numbers take a tenth of an update."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

_LEVELS = 2**16


class Dropout(nn.Module):
    """On the CPU each element costs 16 random bits, so p is rounded to a multiple of 1/65,536.

    The bits are seeded from torch's generator: seeding, and saving its state, work as ever. The
    backward pass keeps one byte for each element, where torch keeps a number of the input's type.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p
        self.apply_during_inference = False

    @property
    def rate(self) -> float:
        """This is p while the dropout acts, and otherwise 0."""
        return self.p if self.training or self.apply_during_inference else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        if torch.compiler.is_compiling():  # numpy would cut the graph
            return dropout(x, self.p)
        dropped = round(self.p * _LEVELS)
        if not (x.is_cpu and 0 < dropped < _LEVELS):
            return dropout(x, self.p)
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = generator.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
        kept = torch.from_numpy((draws >= dropped).view(np.uint8)).view(x.shape)
        return _Masked.apply(x, kept, _LEVELS / (_LEVELS - dropped))

    def extra_repr(self) -> str:
        return f"p={self.p}"


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kept: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        ctx.save_for_backward(kept)
        return _masked(x, kept, scale)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, None, None]:
        (kept,) = ctx.saved_tensors
        return _masked(incoming[0], kept, ctx.scale), None, None


def _masked(x: Tensor, kept: Tensor, scale: float) -> Tensor:
    return kept.to(x.dtype).mul_(x).mul_(scale)
