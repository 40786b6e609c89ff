"""A stand-in for a GPU, on which device code can be tested without one.

Its tensors live in the CPU's memory and run the CPU's kernels. As on a GPU, an operation that
mixes devices raises, as does ``.numpy()``, and it has its own random state and autocast. Each
wait for it is recorded with the line that caused it. It says nothing of speed.

Run a command on it, and print the waits by line:

    python -m benchmarks.stand_in fairseq-train DATA --user-dir fairseq_ext ... --amp
    python -m benchmarks.stand_in fairseq-ext translate MODEL --device cuda:0 ...

Or in Python, in a process of its own, since `install` cannot be undone:

    from benchmarks import stand_in
    device = stand_in.install()  # from here on, "cuda" means this device
    with stand_in.recorded() as waits:
        model.to("cuda")(batch.to(device)).sum().item()
    print(waits.ours, waits.by_line())

There is one device, and its type is ``standin``: ``is_cuda`` is false, so ask ``not is_cpu``. It
has no ``torch.Generator`` of its own, no streams, no NCCL, and only the plain kernel of attention.
"""

import torch

from benchmarks.stand_in.waits import Waits, recorded

__all__ = ["TORCH_VERSIONS", "Waits", "install", "is_supported", "recorded"]

TORCH_VERSIONS = ("2.13",)
"""The stand-in uses private interfaces of torch, and has run under these versions."""


def is_supported() -> bool:
    """A build of torch with an accelerator of its own would mistake the one for the other."""
    version = ".".join(torch.__version__.split(".")[:2])
    return version in TORCH_VERSIONS and not torch.backends.cuda.is_built()


def install() -> torch.device:
    """Register the device, point ``torch.cuda`` at it, and return it."""
    if not is_supported():
        raise SystemExit(f"the stand-in needs a CPU build of torch {' or '.join(TORCH_VERSIONS)}")
    from benchmarks.stand_in import autocast, cuda, kernels, memory

    if not hasattr(torch, memory.NAME):
        memory.register(cuda.Runtime())
        kernels.register()
        autocast.register()
        cuda.redirect()
    return memory.device()
