"""Every operation of the stand-in device: the CPU's kernel, under a GPU's rules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from benchmarks.stand_in import memory
from benchmarks.stand_in.waits import note

generator = torch.Generator()
"""This holds the device's random state."""

_ONLY_SHAPE = "as_strided view _reshape_alias unfold view_as_real view_as_complex set_".split()
_READ_BACK = (
    "_local_scalar_dense equal nonzero masked_select bincount _unique _unique2 unique_dim "
    "unique_consecutive"
).split()
_INDEXING = "index index_put_ _index_put_impl_".split()
_TAKE_HOST_SCALARS = "fill_ masked_fill_ index_fill_ index_put_ _index_put_impl_".split()

_library = torch.library.Library("aten", "IMPL")


def operations_with(key: str) -> Iterator[OpOverload]:
    """Yield the operations of torch that have a kernel under this dispatch key."""
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        if space == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(full_name, key):
            packet, _, overload = name.partition(".")
            yield getattr(getattr(torch.ops.aten, packet), overload or "default")


def name_of(operation: OpOverload) -> str:
    return operation.overloadpacket.__name__


def register() -> None:
    kernel: Callable[..., Any]
    for operation in operations_with("CPU"):
        if name_of(operation) in _ONLY_SHAPE:
            kernel = partial(operation.redispatch, memory.ON_CPU)
        else:
            kernel = partial(_run, operation)
        _library.impl(operation, kernel, "PrivateUse1")
    _library.impl("_copy_from", _copy, "PrivateUse1")
    for name in ("convolution", "convolution_backward"):
        operation = getattr(torch.ops.aten, name).default
        _library.impl(operation, partial(_run, operation), "PrivateUse1")


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    # A read counts even if it does not block: its result is of no use until it is waited for.
    if target.is_cpu or (source.is_cpu and not non_blocking):
        note("copy", is_upload=source.is_cpu)
    into, out_of = (each if each.is_cpu else memory.on_host(each) for each in (target, source))
    into.copy_(out_of)
    return target


def _run(operation: OpOverload, *args: Any, **kwargs: Any) -> Any:
    name = name_of(operation)
    _note_waits(name, args, kwargs)
    twins: dict[int, tuple[Tensor, Tensor]] = {}

    def down(value: Any, position: int | str) -> Any:
        if isinstance(value, list | tuple):
            return [down(each, position) for each in value]
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not isinstance(value, Tensor):
            return value
        if value.is_cpu:
            _refuse_stray(operation, value, position)
            return value
        host = memory.on_host(value)
        twins[id(host)] = host, value
        return host

    def up(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(up, value))
        if not isinstance(value, Tensor):
            return value
        if id(value) not in twins:
            return memory.on_device(value)
        given = twins[id(value)][1]
        is_resized = (given.shape, given.stride()) != (value.shape, value.stride())
        return memory.point_at(given, value) if is_resized else given

    lowered = [down(value, position) for position, value in enumerate(args)]
    named = {key: down(value, key) for key, value in kwargs.items()}
    is_random = torch.Tag.nondeterministic_seeded in operation.tags
    with _own_random_state() if is_random else nullcontext():
        return up(_overload_for(operation, args)(*lowered, **named))


def _overload_for(operation: OpOverload, args: tuple[Any, ...]) -> Callable[..., Any]:
    """A number that torch wrapped as a tensor arrives bare, which another overload takes."""
    for declared, value in zip(operation._schema.arguments, args, strict=False):
        if isinstance(value, int | float) and isinstance(declared.type, torch.TensorType):
            return operation.overloadpacket
    return operation


def _refuse_stray(operation: OpOverload, tensor: Tensor, position: int | str) -> None:
    """A GPU accepts the CPU's tensors as indices, and as scalars of an elementwise operation."""
    name = name_of(operation)
    if name in _INDEXING and position == 1:
        note("index", is_upload=True)
        return
    is_written = position == "out" or (position == 0 and name.endswith("_"))
    packet = getattr(torch.ops.aten, name.removesuffix("_"), operation.overloadpacket)
    takes_scalars = name in _TAKE_HOST_SCALARS or any(
        torch.Tag.pointwise in getattr(packet, overload).tags for overload in packet.overloads()
    )
    if tensor.dim() or is_written or not takes_scalars:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but argument {position} of "
            f"{operation}, of shape {list(tensor.shape)}, is on the cpu"
        )


def _note_waits(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Besides reads, these are the operations whose result's shape depends on values."""
    if name in _READ_BACK or (name == "repeat_interleave" and not kwargs.get("output_size")):
        note(name)
    elif name in _INDEXING:
        given = [index for index in args[1] if index is not None]
        masks = [index for index in given if index.dtype == torch.bool and not index.is_cpu]
        only_fills = name != "index" and len(given) == 1 and args[2].is_cpu
        for _ in () if only_fills else masks:
            note("index by a mask")
    elif name in ("masked_fill_", "index_fill_") and not getattr(args[-1], "is_cpu", True):
        note(f"{name} with a tensor")


@contextmanager
def _own_random_state() -> Iterator[None]:
    of_host = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(of_host)
