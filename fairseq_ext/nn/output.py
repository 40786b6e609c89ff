"""The output layer: its optional bias, RoBERTa's head before it, and losses that replace it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

Head = Callable[[Tensor, Tensor], Any]

_ALIGNMENT = 8  # GPUs multiply half-precision matrices fastest if their sides are multiples of this


def add_bias(output: nn.Linear) -> None:
    output.bias = nn.Parameter(torch.zeros(output.out_features))


def through_head(head: Head, features: Tensor, output: nn.Linear) -> Any:
    """Call `head(features [..., C], matrix [V, C])`, with any bias as one more column.

    The features then gain a constant 1, so that their product with the matrix is the logits.
    """
    if output.bias is None:
        return head(features, output.weight)
    column = pad(output.bias[:, None], (0, _ALIGNMENT - 1))
    return head(pad(features, (0, _ALIGNMENT), value=1), torch.cat([output.weight, column], 1))


class MaskedHead(nn.Module):
    """Maps features [..., C] to norm(gelu(dense(features))), as RoBERTa does before its output."""

    def __init__(self, width: int, norm: nn.Module) -> None:
        super().__init__()
        self.dense = nn.Linear(width, width)
        self.layer_norm = norm

    def forward(self, features: Tensor) -> Tensor:
        return self.layer_norm(gelu(self.dense(features)))
