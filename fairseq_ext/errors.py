"""Mistakes that the user can mend."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Names the file, line or flag at fault and the way out. Commands print no traceback for it."""


def refuse(heading: str, reasons: Iterable[str]) -> None:
    """Raise one error that lists all `reasons`, if there are any."""
    listed = "".join(f"\n  - {reason}" for reason in dict.fromkeys(reasons))
    if listed:
        raise UserError(f"{heading}:{listed}")


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence the package, for work that a command repeats and reports on by itself."""
    package = logging.getLogger("fairseq_ext")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


def user_error_behind(error: BaseException | None) -> UserError | None:
    """Find the mistake that fairseq may have wrapped in an error of its own."""
    while error is not None and not isinstance(error, UserError):
        error = error.__context__
    return error
