"""Lets some parameters learn faster than others, under an optimiser that has one rate for all.

A value v is stored as p = v / s. If the optimiser is handed dL/dv, and not dL/dp = s dL/dv, then v
moves s times as fast under Adam and SGD alike, and the norm that is clipped does not depend on s.
"""

import torch
from torch import Tensor, nn


def with_unscaled_gradient(stored: Tensor, scale: float) -> Tensor:
    """Return `stored` in at least fp32, for the caller to multiply by `scale`.

    Only a parameter has its gradient divided. A plain tensor that stands in for one, as when a
    loss is probed at other weights, gets the true gradient.
    """
    wide = stored.to(torch.promote_types(stored.dtype, torch.float32)).view_as(stored)
    if wide.requires_grad and isinstance(stored, nn.Parameter) and scale != 1:
        wide.register_hook(lambda gradient: gradient / scale)
    return wide
