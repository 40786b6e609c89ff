"""Weights that were stored in 16 bits are checked in 32, and stored in 16 again."""

import torch
from torch import Tensor

from fairseq_ext.checkpoints.trained import StateDict


def narrowest_type(tensor: Tensor) -> torch.dtype:
    """Return the smallest type of floats that holds each value of `tensor` exactly."""
    for dtype in (torch.bfloat16, torch.float16):
        if _holds(dtype, tensor):
            return dtype
    return tensor.dtype


def narrowed(weights: StateDict, dtype: torch.dtype | None) -> StateDict:
    """Give `dtype` to each tensor that loses nothing by it. Tied tensors stay one."""
    if dtype is None or dtype == torch.float32:
        return weights
    copies: dict[int, Tensor] = {}
    for tensor in weights.values():
        if tensor.data_ptr() not in copies:
            copies[tensor.data_ptr()] = tensor.to(dtype) if _holds(dtype, tensor) else tensor
    return {key: copies[tensor.data_ptr()] for key, tensor in weights.items()}


def _holds(dtype: torch.dtype, tensor: Tensor) -> bool:
    # In parts, since a copy of an embedding table can be most of the model.
    parts = tensor.flatten().split(2**20)
    return all(part.to(dtype).to(part.dtype).equal(part) for part in parts)
