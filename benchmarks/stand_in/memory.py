"""Tensors of the stand-in device. The storage of each holds, as ``host``, one of the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import backend_registration

NAME = "standin"

ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
"""Redispatched with this, an operation that only edits a tensor's shape works on any device."""

_set_storage = torch.ops.aten.set_.source_Storage_storage_offset


def register(runtime: object) -> None:
    backend_registration._setup_privateuseone_for_python_backend(NAME, runtime)
    # Else the backward pass runs in a thread that knows neither our modes nor the calling line.
    torch.autograd.set_multithreading_enabled(False)
    clone = torch.UntypedStorage.clone

    def clone_anywhere(storage: Any) -> Any:
        is_ours = storage.device.type == NAME
        return _storage_over(clone(storage.host)) if is_ours else clone(storage)

    torch.UntypedStorage.clone = clone_anywhere  # type: ignore[method-assign]
    convert = torch.nn.Module._apply

    def convert_in_place(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        """A parameter that moves to CUDA stays the same object; here it would be replaced."""
        earlier = dict(module._parameters)
        convert(module, *args, **kwargs)
        for name, old in earlier.items():
            new = module._parameters[name]
            if old is not None and new is not None and new is not old:
                torch._C._swap_tensor_impl(old, new)
                module._parameters[name] = old
        return module

    torch.nn.Module._apply = convert_in_place  # type: ignore[method-assign, assignment]


def device() -> torch.device:
    return torch.device(NAME, 0)


def on_host(tensor: Tensor) -> Tensor:
    """Return a tensor of the CPU that shares the memory of this one of the device."""
    storage: Any = tensor.untyped_storage()
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(storage.host, *layout)


def on_device(host: Tensor) -> Tensor:
    """Return a tensor of the device that shares the memory of this one of the CPU."""
    return point_at(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def point_at(tensor: Tensor, host: Tensor) -> Tensor:
    layout = host.storage_offset(), host.shape, host.stride()
    _set_storage.redispatch(ON_CPU, tensor, _storage_over(host.untyped_storage()), *layout)
    return tensor


def _storage_over(host: Any) -> Any:
    construct = torch._C._construct_storage_from_data_pointer
    storage: Any = construct(host.data_ptr(), device(), host.nbytes())
    storage.host = host
    return storage
