"""Mistakes that the user can mend."""

from collections.abc import Iterable


class UserError(ValueError):
    """Names the file, line or flag at fault and the way out. Commands print no traceback for it."""


def refuse(heading: str, reasons: Iterable[str]) -> None:
    """Raise one error that lists all `reasons`, if there are any."""
    listed = "".join(f"\n  - {reason}" for reason in dict.fromkeys(reasons))
    if listed:
        raise UserError(f"{heading}:{listed}")


def user_error_behind(error: BaseException | None) -> UserError | None:
    """Find the mistake that fairseq may have wrapped in an error of its own."""
    while error is not None and not isinstance(error, UserError):
        error = error.__context__
    return error
