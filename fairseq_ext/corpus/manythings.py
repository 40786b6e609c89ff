"""Tatoeba's sentence pairs as manythings.org serves them: ``spa-eng.zip`` holds ``spa.txt``."""

from babel.core import get_global

from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Pair


def codes(language: str) -> list[str]:
    """The three-letter codes that may stand for `language` in a file name."""
    aliases = get_global("language_aliases").items()
    long = [code for code, short in aliases if short == language and len(code) == 3]
    return sorted(long) or [language]


def foreign_language(pair: Pair) -> str | None:
    """The language that a pair sets beside English."""
    others = [language for language in pair if language not in ("en", "eng")]
    return others[0] if len(others) == 1 else None


def archive_names(pair: Pair) -> list[str]:
    """The names that the archive of `pair` may have."""
    language = foreign_language(pair)
    if language is None:
        raise UserError(f"manythings.org pairs every language with English, so it has no {pair}")
    return [f"{code}-eng.zip" for code in codes(language)]
