"""Recognises a language however a file name, a header or an attribute spells it."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache, lru_cache

from babel import Locale, UnknownLocaleError
from babel.core import get_global
from babel.languages import get_official_languages

Words = tuple[str, ...]


class Likeness(IntEnum):
    """How closely a label such as ``es-MX`` or ``Spanish`` names a language such as ``es``."""

    NONE = 0
    VARIETY = 1
    SYNONYM = 2
    EXACT = 3


def split_words(label: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", label.lower()))


@lru_cache(maxsize=4096)
def likeness(label: Words, language: str, any_region: bool = False) -> Likeness:
    """Compare a label with a language code.

    A region must speak the language unless `any_region` is set, so that ``en-de`` is not English.
    """
    wanted = split_words(language)
    if label == wanted:
        return Likeness.EXACT
    wanted = wanted[:-1] if wanted[1:] == ("xx",) else wanted  # mBART's way to name no region
    if label in _names(language):
        return Likeness.SYNONYM
    if not label or not wanted or _base(label[0]) != _base(wanted[0]):
        return Likeness.NONE
    base, tags = _base(label[0]), set(label[1:])
    if not any_region and not all(tag in _scripts() or _is_region_of(base, tag) for tag in tags):
        return Likeness.NONE
    usual_script = set() if tags & _scripts() else _usual_script(base)
    if not set(wanted[1:]) <= tags | usual_script:
        return Likeness.NONE
    return Likeness.SYNONYM if tags <= {*wanted[1:], *_usual_script(base)} else Likeness.VARIETY


def closest(labels: Sequence[Words], language: str, any_region: bool = False) -> list[int]:
    """Return the places of the labels that name `language` best, or none if no label names it."""
    scores = [likeness(label, language, any_region) for label in labels]
    return [place for place, score in enumerate(scores) if score and score == max(scores)]


@lru_cache(maxsize=4096)
def is_language(word: str) -> bool:
    """Tell whether a lower-case word is the code or the English name of a well-known language."""
    base = _base(word)
    return len(base) == 2 and base in _english_names().values()


def is_script(word: str) -> bool:
    return word in _scripts()


def is_language_tag(label: Words) -> bool:
    """Tell whether a label is a language, followed by nothing but a script or a region."""
    are_subtags = all(len(tag) == 2 or is_script(tag) for tag in label[1:])
    return bool(label) and is_language(label[0]) and are_subtags


@cache
def names_in(language: str) -> dict[Words, str]:
    """Map what the speakers of `language` call the well-known languages to their codes."""
    locale = _locale(_base(language.lower().partition("_")[0]))
    names = locale.languages.items() if locale else ()
    return {split_words(name): code for code, name in names if len(code) == 2}


def _base(word: str) -> str:
    code = _english_names().get(word, word)
    return str(get_global("language_aliases").get(code, code)).partition("_")[0]


def _locale(language: str) -> Locale | None:
    try:
        return Locale.parse(language)
    except (UnknownLocaleError, ValueError):
        return None


@cache
def _names(language: str) -> set[Words]:
    locale = _locale(language)
    names = (locale.english_name, locale.display_name) if locale else ()
    return {split_words(name) for name in names if name}


@cache
def _english_names() -> dict[str, str]:
    return {name.lower(): code for code, name in Locale("en").languages.items() if len(name) > 3}


@cache
def _scripts() -> set[str]:
    return {str(script).lower() for script in Locale("en").scripts}


def _usual_script(base: str) -> set[str]:
    return set(split_words(get_global("likely_subtags").get(base, ""))) & _scripts()


def _is_region_of(base: str, tag: str) -> bool:
    spoken = get_official_languages(tag, regional=True, de_facto=True)
    # mBART writes en_XX, and 419 is Latin America.
    return tag in ("xx", "419") or base in {name.partition("_")[0] for name in spoken}
