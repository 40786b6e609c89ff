"""Records each moment at which the host would wait for a GPU, and whose line caused it."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

_OWNERS = ("fairseq_ext", "fairseq_ext_repairs", "fairseq", "fairseq_cli")


class Wait(NamedTuple):
    line: str
    """This is the innermost line of ours or of fairseq's, as ``module:number``."""
    operation: str

    @property
    def is_ours(self) -> bool:
        return self.line.startswith("fairseq_ext")


@dataclass
class Waits:
    reads: list[Wait] = field(default_factory=list)
    """These need a result on the host: ``item``, ``tolist``, ``bool``, ``nonzero``, ``cpu``..."""
    uploads: list[Wait] = field(default_factory=list)
    """These copy to the device without ``non_blocking``, which also drains a GPU's queue.

    ``tensor[indices] = number`` counts here, though CUDA makes no copy for it.
    """

    @property
    def ours(self) -> int:
        return sum(wait.is_ours for wait in self.reads)

    @property
    def our_uploads(self) -> int:
        return sum(wait.is_ours for wait in self.uploads)

    def by_line(self) -> str:
        return "\n".join(
            f"{count:7} {kind:6} {wait.line} ({wait.operation})"
            for kind, waits in (("read", self.reads), ("upload", self.uploads))
            for wait, count in Counter(waits).most_common()
        )


_open: list[Waits] = []


@contextmanager
def recorded() -> Iterator[Waits]:
    _open.append(waits := Waits())
    try:
        yield waits
    finally:
        _open.pop()


def note(operation: str, is_upload: bool = False) -> None:
    if _open:
        wait = Wait(_calling_line(), operation)
        for waits in _open:
            (waits.uploads if is_upload else waits.reads).append(wait)


def _calling_line() -> str:
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] in _OWNERS:
            return f"{module}:{frame.f_lineno}"
        frame = frame.f_back
    return "elsewhere"
