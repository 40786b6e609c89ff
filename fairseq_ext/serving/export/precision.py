"""Stores weights in 16 bits."""

import torch

from fairseq_ext.checkpoints.trained import StateDict
from fairseq_ext.errors import UserError


def rounded(weights: StateDict, dtype: str | None) -> StateDict:
    """Round all but the gates, whose order must stay. Tensors that were one stay one."""
    if dtype is None:
        return weights
    kind: torch.dtype = getattr(torch, dtype)
    copies: dict[tuple[int, torch.Size], torch.Tensor] = {}

    def round_one(key: str, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or ".gates." in key or 0 in tensor.stride():
            return tensor  # the last is an unused layer's zero, which takes no room
        if tensor.numel() and tensor.abs().max() > torch.finfo(kind).max:
            raise UserError(f"{key} is too large for {dtype}; use --dtype bfloat16, or none")
        return copies.setdefault((tensor.data_ptr(), tensor.shape), tensor.to(kind))

    return {key: round_one(key, tensor) for key, tensor in weights.items()}
