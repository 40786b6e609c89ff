"""Autocast for the stand-in device, over the operations that CUDA's autocast covers."""

from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.stand_in.kernels import name_of, operations_with
from benchmarks.stand_in.memory import NAME

_IN_HALF = (
    "addbmm addmm addmv addr baddbmm bmm chain_matmul einsum linalg_multi_dot linalg_vecdot linear "
    "matmul mm mv prelu scaled_dot_product_attention"
).split()
_IN_WIDEST = (
    "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put scatter_add tensordot"
).split()

_KEY = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]
_kernels, _others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")


def register() -> None:
    _others.fallback(torch.library.fallthrough_kernel, _KEY.name)
    for operation in operations_with("AutocastCUDA"):
        _kernels.impl(operation, partial(_cast_and_run, operation), _KEY.name)


def _cast_and_run(operation: OpOverload, *args: Any, **kwargs: Any) -> Any:
    name = name_of(operation)
    if name in _IN_HALF or "conv" in name or name.endswith("_cell"):
        dtype = torch.get_autocast_dtype(NAME)
    elif name in _IN_WIDEST:
        dtype = reduce(
            torch.promote_types, (t.dtype for t in tree_leaves(args) if _is_cast(t)), torch.bool
        )
    else:
        dtype = torch.float32
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        args, kwargs = tree_map_only(
            Tensor, lambda tensor: tensor.to(dtype) if _is_cast(tensor) else tensor, (args, kwargs)
        )
        return operation(*args, **kwargs)


def _is_cast(value: object) -> bool:
    narrow = torch.float16, torch.bfloat16, torch.float32
    return isinstance(value, Tensor) and not value.is_cpu and value.dtype in narrow
