"""fairseq's dictionary files, read and written without fairseq, whatever their symbols hold."""

from collections.abc import Iterable
from itertools import repeat
from pathlib import Path

from fairseq_ext.formats.description import SPECIAL_SYMBOLS

# fairseq would read either as the end of an entry. Spaces and other separators do no harm.
_ESCAPES = {"\n": "<#line-feed>", "\r": "<#carriage-return>"}
_OVERWRITE = " #fairseq:overwrite"


def dictionary_text(words: list[str], counts: Iterable[int] | None = None) -> str:
    """Return the file for `words`, which start with the special symbols that it leaves out."""
    entries = list(zip(words, repeat(1) if counts is None else counts, strict=False))
    return "".join(f"{_escaped(word)} {n}\n" for word, n in entries[len(SPECIAL_SYMBOLS) :])


def read_symbols(path: Path) -> list[str]:
    """Read a dictionary's symbols, the special ones first."""
    entries = filter(None, path.read_text(encoding="utf-8").split("\n"))
    stored = (entry.rstrip().removesuffix(_OVERWRITE).rpartition(" ")[0] for entry in entries)
    return [*SPECIAL_SYMBOLS, *map(unescaped, stored)]


def unescaped(symbol: str) -> str:
    """Return the symbol that an entry of a dictionary file stands for."""
    for character, escape in _ESCAPES.items():
        symbol = symbol.replace(escape, character)
    return symbol


def _escaped(symbol: str) -> str:
    for character, escape in _ESCAPES.items():
        symbol = symbol.replace(character, escape)
    return symbol
