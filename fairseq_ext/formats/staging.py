"""The hidden folder in which an output is built, and what becomes of it when the work fails."""

import errno
import glob
import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fairseq_ext.errors import UserError

logger = logging.getLogger(__name__)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_A_DAY = 24 * 3600


@contextmanager
def staging_for(folder: Path) -> Iterator[Path]:
    """Yield an empty ``.NAME.xxxx.new`` beside `folder`, having cleared those of dead commands.

    A command locks a file beside its folder, and the system unlocks it however the command ends.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    own = re.compile(rf"\.{re.escape(folder.name)}\.[0-9a-f]{{8}}\.new")
    for path in folder.parent.iterdir():
        if own.fullmatch(path.name) and _is_abandoned(path):
            logger.info("Removing %s, which a command that was killed has left.", path)
            _clear(path)
    staging = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.new")
    with ExitStack() as stack:
        stack.callback(_clear, staging)
        if not _lock(staging, stack):
            staging.with_suffix(".lock").unlink(missing_ok=True)  # this file system has no locks
        staging.mkdir()
        yield staging


def _lock(staging: Path, stack: ExitStack) -> bool:
    from filelock import FileLock  # slow to import

    with suppress(OSError, NotImplementedError):  # a lock that is held raises a TimeoutError
        stack.enter_context(FileLock(staging.with_suffix(".lock"), timeout=0))
        return True
    return False


def _is_abandoned(staging: Path) -> bool:
    """Without a lock, as from an earlier release, only a day of silence shows it."""
    if staging.with_suffix(".lock").exists():
        with ExitStack() as stack:
            return _lock(staging, stack)
    with suppress(OSError):  # its files come and go, so it is in use
        paths = (
            path for each in (staging, *_scratches(staging)) for path in (each, *each.rglob("*"))
        )
        latest = max(path.lstat().st_mtime for path in paths)
        return time.time() - latest > _A_DAY
    return False


def scratch_for(staging: Path) -> TemporaryDirectory[str]:
    """Return a folder for work in progress, which is cleared with `staging` even after a kill."""
    return TemporaryDirectory(dir=staging.parent, prefix=f"{staging.name}.")


def _scratches(staging: Path) -> list[Path]:
    return list(staging.parent.glob(f"{glob.escape(staging.name)}.*"))


def _clear(staging: Path) -> None:
    for folder in (*_scratches(staging), staging.with_suffix(".old"), staging):
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        staging.with_suffix(".lock").unlink()


@contextmanager
def explaining_failed_writes(target: Path) -> Iterator[None]:
    """Turn a write that finds no room into a `UserError`, whichever library reports it."""
    try:
        yield
    except Exception as error:
        number = _error_number(error)
        if number not in _NO_ROOM or isinstance(error, UserError):
            raise
        raise UserError(
            f"cannot write {target}: {os.strerror(number)}. Make room, or write to another disk"
        ) from None


def _error_number(error: BaseException | None) -> int:
    """safetensors and tokenizers have it in their text, and torch in the error behind its own."""
    while error is not None:
        if isinstance(error, OSError) and error.errno:
            return error.errno
        if number := re.search(r"\(os error (\d+)\)", str(error)):
            return int(number[1])
        error = error.__context__
    return 0
