"""The hidden folder in which a job keeps what it needs to go on after a kill."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_ext.errors import UserError
from fairseq_ext.formats.staging import explaining_failed_writes


@contextmanager
def working_in(work: Path) -> Iterator[Path]:
    """Lock the folder `work`, and yield an empty subfolder for what need not outlast the block."""
    scratch = work / "scratch"
    with explaining_failed_writes(work), ExitStack() as stack:
        work.mkdir(parents=True, exist_ok=True)
        try:
            with suppress(NotImplementedError):  # this file system has no locks
                stack.enter_context(FileLock(work / "lock", timeout=0))
        except Timeout:
            raise UserError(
                f"another command is working in {work}; wait for it, or choose another --out"
            ) from None
        for left in (scratch, *work.glob(".saved.*")):
            shutil.rmtree(left, ignore_errors=True)
        scratch.mkdir()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch
