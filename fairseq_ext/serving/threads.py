"""How many threads an engine computes on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import ceil
from pathlib import Path

from fairseq_ext.errors import UserError

_MOST = 1024  # OpenMP ends the process when it cannot start as many as it is asked for
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def require_threads(count: int | None) -> None:
    if count is not None and not (isinstance(count, int) and 1 <= count <= _MOST):
        raise UserError(f"--threads must be a whole number from 1 to {_MOST}, not {count!r}")


def usable_threads() -> int:
    """Return ``OMP_NUM_THREADS``, or else the number of cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # a container sees all cores, but may get less time
        quota, period = map(int, _QUOTA.read_text(encoding="ascii").split())
        cores = min(cores or 1, ceil(quota / period))
    return cores or 1


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Give torch `count` threads for a while. With None it keeps the process's own setting."""
    import torch

    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
