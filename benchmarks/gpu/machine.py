"""What differs between a GPU, the stand-in device and the CPU."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar
from unittest.mock import patch

import torch

from benchmarks import stand_in
from benchmarks.gpu.commands import PRECISIONS
from benchmarks.stand_in.waits import note

Result = TypeVar("Result")


class Device(str, Enum):
    cuda = "cuda"
    cpu = "cpu"
    stand_in = "stand-in"

    @property
    def torch_name(self) -> str:
        return "cpu" if self is Device.cpu else "cuda"

    def set_up(self) -> None:
        """Prepare this process, and keep its output to the results."""
        warnings.simplefilter("ignore")
        logging.basicConfig(level=logging.ERROR)
        if self is Device.stand_in:
            stand_in.install()

    def precisions(self) -> list[str]:
        """fairseq's --amp does nothing on the CPU, and a GPU before Ampere has no bf16."""
        if self is Device.cpu:
            return [name for name in PRECISIONS if name != "amp"]
        has_bf16 = torch.cuda.get_device_capability()[0] >= 8
        return [name for name in PRECISIONS if name != "bf16" or has_bf16]

    def flags(self, precision: str) -> str:
        return PRECISIONS[precision] + " --cpu" * (self is Device.cpu)

    def finish_work(self) -> None:
        if self is not Device.cpu:
            torch.cuda.synchronize()


@dataclass
class Peak:
    bytes: int = 0


@contextmanager
def peak_on_gpu(device: Device) -> Iterator[Peak]:
    """Measure the most memory that tensors take, beyond what earlier runs have left."""
    peak = Peak()
    if device is Device.cpu:
        yield peak
        return
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with patch("torch.cuda.reset_peak_memory_stats"):  # fairseq calls it at every update
        yield peak
    peak.bytes = torch.cuda.max_memory_allocated() - before
    gc.collect()
    torch.cuda.empty_cache()  # for the other process


@contextmanager
def peak_on_cpu() -> Iterator[Peak]:
    """Measure the most memory that the tensors made inside take at one time."""
    peak, held = Peak(), 0
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        yield peak
    assert profile is not None and profile.kineto_results is not None
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        held += event.nbytes() if event.name() == "[memory]" else 0
        peak.bytes = max(peak.bytes, held)


def kernel_seconds(work: Callable[[], Result]) -> tuple[Result, float]:
    """Do the `work`, and also return how long the GPU's kernels and copies ran for it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        result = work()
        torch.cuda.synchronize()
    assert profile.profiler is not None and profile.profiler.kineto_results is not None
    events = profile.profiler.kineto_results.events()
    on_gpu = (each for each in events if each.device_type() == torch.autograd.DeviceType.CUDA)
    return result, sum(each.duration_ns() for each in on_gpu) / 1e9


@contextmanager
def noting_waits(device: Device) -> Iterator[None]:
    """Have CUDA report its waits as the stand-in does. It also reports blocking uploads."""
    if device is not Device.cuda:
        yield
        return

    def show(message: Warning | str, *args: object, **kwargs: object) -> None:
        if "synchronizing CUDA operation" in str(message):
            note("synchronise")

    with warnings.catch_warnings(), patch("warnings.showwarning", show):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
