"""Tatoeba's sentence pairs as manythings.org serves them: ``spa-eng.zip`` holds ``spa.txt``."""

from functools import cache

from babel.core import get_global

from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import likeness
from fairseq_ext.text.languages import Pair, fold, standard_code

_ENGLISH = ("en", "eng", "eng_latn", "en_xx")


@cache
def codes(language: str) -> list[str]:
    """Return the three-letter codes that may stand for `language` in a file name."""
    if "_" in language and likeness((standard_code(language),), language):  # as in spa_Latn
        language = standard_code(language)
    aliases = get_global("language_aliases").items()
    long = [code for code, short in aliases if short == language and len(code) == 3]
    return sorted(long) or [language]


def foreign_language(pair: Pair) -> str | None:
    """Return the language that a pair sets beside English."""
    others = [language for language in pair if fold(language) not in _ENGLISH]
    return others[0] if len(others) == 1 else None


def archive_names(pair: Pair) -> list[str]:
    """Return the names that the archive of `pair` may have."""
    language = foreign_language(pair)
    if language is None:
        raise UserError(f"manythings.org pairs every language with English, so it has no {pair}")
    return [f"{code}-eng.zip" for code in codes(language)]


def is_archive_of(name: str, pair: Pair) -> bool:
    return foreign_language(pair) is not None and fold(name) in map(fold, archive_names(pair))


def table_order(name: str, pair: Pair) -> Pair | None:
    """Return the columns of ``spa.txt``, where English comes first. Other names give None."""
    language = foreign_language(pair)
    if language is None or name not in (fold(f"{code}.txt") for code in codes(language)):
        return None
    return pair if pair.target == language else pair.reversed()
