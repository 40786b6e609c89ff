"""What a reader is asked for, and how it says that a file does not hold it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair

Row = tuple[int, list[str]]
"""A row of a table is the number of the line where it starts, and its cells."""


@dataclass(frozen=True)
class Request:
    """The two languages to read from a file, and what is known about where they are."""

    languages: Pair
    encoding: str | None = None
    is_named: bool = True
    """The file's name gives the languages, in this order."""
    is_only_pair: bool = True
    """No other pair is prepared, so ``source`` and ``target`` can only mean these languages."""
    columns: tuple[str, str] | None = None
    """The user's name or number for the column of each language."""


class OtherLanguages(UserError):
    """A file is sound, but does not hold the languages that were asked for."""

    @classmethod
    def seen(cls, path: Path, wanted: Pair, found: Iterable[str]) -> "OtherLanguages":
        listed = ", ".join(sorted(set(found))[:12]) or "no sentences"
        return cls(f"{path} has no {wanted}: it holds {listed}; check --lang-pairs")
