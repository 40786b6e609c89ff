"""Points ``torch.cuda``, and the name ``cuda``, at the stand-in device."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmarks.stand_in import memory
from benchmarks.stand_in.kernels import generator
from benchmarks.stand_in.waits import note


def _always(answer: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


class Runtime(SimpleNamespace):
    """These functions serve both as ``torch.standin`` and in ``torch.cuda``."""

    def __init__(self) -> None:
        properties = SimpleNamespace(name="stand-in", major=8, minor=0, total_memory=2**34)
        super().__init__(
            is_available=_always(True),
            is_initialized=_always(True),
            is_bf16_supported=_always(True),
            is_current_stream_capturing=_always(False),
            _is_in_bad_fork=_always(False),
            device_count=_always(1),
            current_device=_always(0),
            set_device=_always(None),
            device=_always(nullcontext()),
            get_device_name=_always(properties.name),
            get_device_properties=_always(properties),
            get_device_capability=_always((properties.major, properties.minor)),
            get_amp_supported_dtype=_always([torch.float16, torch.bfloat16]),
            empty_cache=_always(None),
            reset_peak_memory_stats=_always(None),
            memory_allocated=_always(0),
            max_memory_allocated=_always(0),
            memory_summary=_always(""),
            synchronize=lambda device=None: note("synchronize"),
            manual_seed=generator.manual_seed,
            manual_seed_all=generator.manual_seed,
            get_rng_state=lambda device=None: generator.get_state(),
            set_rng_state=lambda state, device=None: generator.set_state(state),
        )


def redirect() -> None:
    vars(torch.cuda).update(vars(getattr(torch, memory.NAME)))
    vars(torch.cuda.amp).update(
        autocast=partial(torch.autocast, memory.NAME),
        GradScaler=partial(torch.amp.GradScaler, memory.NAME),
    )
    # In C++ these would start CUDA before any mode is asked.
    to = Tensor.to
    for name, method in {
        "to": lambda tensor, *args, **kwargs: to(tensor, *map(_renamed, args), **_named(kwargs)),
        "cuda": lambda tensor, device=None, **kwargs: tensor.to(memory.device(), **kwargs),
        "pin_memory": lambda tensor, device=None: tensor,
    }.items():
        setattr(Tensor, name, method)
    _Renaming().__enter__()


class _Renaming(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.device:  # a name stays as it was typed until a tensor is made
            return function(*args, **(kwargs or {}))
        return function(*args, **_named(kwargs or {}))


def _named(options: dict[str, Any]) -> dict[str, Any]:
    return {key: _renamed(value) for key, value in options.items() if key != "pin_memory"}


def _renamed(value: Any) -> Any:
    if not (isinstance(value, str | torch.device) and str(value).startswith("cuda")):
        return value
    if torch.device(value).index:
        raise RuntimeError(f"invalid device ordinal: {value}")
    return memory.device()
