"""A parallel corpus of phrases, made from the Unicode CLDR's translations in Babel."""

import random
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

from babel import Locale, dates, lists, numbers, units

SOURCE = "en"
TARGETS = ("az", "tr", "be", "ru", "gl", "pt", "sk", "cs")

_PLACES = "AR BR CA CN DE EG ES FI FR GR IE IN IT JP MX NO PL PT SE TR".split()
_LANGUAGES = "ar cs de el en es fi fr it ja pl pt ru sv tr zh".split()
_CURRENCIES = "EUR USD JPY CHF".split()
_UNITS = (
    "length-kilometer length-meter length-centimeter mass-kilogram mass-gram volume-liter "
    "digital-megabyte power-watt"
).split()
_DURATIONS = [f"duration-{unit}" for unit in "year month week day hour minute second".split()]

Phrase = Callable[[str], str]
"""A phrase gives one meaning in whichever language it is asked for."""


def _date(rng: random.Random) -> Phrase:
    day = date(1990, 1, 1) + timedelta(days=rng.randrange(14_000))
    style = rng.choice(["full", "long"])
    return lambda language: dates.format_date(day, style, locale=language)


def _measures(rng: random.Random, kinds: list[str]) -> Phrase:
    parts = [(rng.randint(1, 59), kind) for kind in sorted(rng.sample(kinds, 2), key=kinds.index)]
    return lambda language: lists.format_list(
        [units.format_unit(count, kind, locale=language) for count, kind in parts], locale=language
    )


def _duration(rng: random.Random) -> Phrase:
    return _measures(rng, _DURATIONS)


def _quantities(rng: random.Random) -> Phrase:
    return _measures(rng, _UNITS)


def _amount(rng: random.Random) -> Phrase:
    amount, currency = rng.randint(100, 9999) / 100, rng.choice(_CURRENCIES)
    return lambda language: numbers.format_currency(
        amount, currency, locale=language, format_type="name", currency_digits=False
    )


def _names(rng: random.Random) -> Phrase:
    table, codes = rng.choice([("territories", _PLACES), ("languages", _LANGUAGES)])
    chosen = rng.sample(codes, rng.randint(2, 3))
    return lambda language: lists.format_list(
        [getattr(Locale(language), table)[code] for code in chosen], locale=language
    )


def write_corpus(folder: Path, sizes: dict[str, int]) -> None:
    """Write ``{split}.{language}``, line for line. No phrase comes twice, in any language."""
    rng = random.Random(1)
    languages = (SOURCE, *TARGETS)
    seen: set[str] = set()
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        rows: list[list[str]] = []
        while len(rows) < size:
            phrase = rng.choice([_date, _duration, _quantities, _amount, _names])(rng)
            row = [" ".join(phrase(language).split()) for language in languages]
            if seen.isdisjoint(row):
                seen.update(row)
                rows.append(row)
        for column, language in enumerate(languages):
            text = "".join(f"{row[column]}\n" for row in rows)
            (folder / f"{split}.{language}").write_text(text, encoding="utf-8")
