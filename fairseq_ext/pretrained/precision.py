"""Weights that were stored in 16 bits are checked in 32, and stored in 16 again."""

import torch
from torch import Tensor

from fairseq_ext.checkpoints.trained import StateDict


def narrowest_type(tensor: Tensor) -> torch.dtype:
    """Return the smallest type of floats that holds each value of `tensor` exactly."""
    for dtype in (torch.bfloat16, torch.float16):
        if torch.equal(tensor.to(dtype).to(tensor.dtype), tensor):
            return dtype
    return tensor.dtype


def narrowed(weights: StateDict, dtype: torch.dtype | None) -> StateDict:
    """Give `dtype` to each tensor that loses nothing by it. Tied tensors stay one."""
    if dtype in (None, torch.float32):
        return weights
    copies: dict[int, Tensor] = {}
    for tensor in weights.values():
        if tensor.data_ptr() not in copies:
            small = tensor.to(dtype)
            copies[tensor.data_ptr()] = small if small.to(tensor.dtype).equal(tensor) else tensor
    return {key: copies[tensor.data_ptr()] for key, tensor in weights.items()}
