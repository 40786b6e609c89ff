"""The symbols that a converted model expects around each sentence, such as NLLB's language tags.

A source is ``source_opening + text + source_end``. The decoder starts from ``decoder_start``, and
writes ``target_opening + text + </s>``. Each place holds a symbol, or SOURCE or TARGET for the tag
of that language. T5 has a prefix of ordinary text in place of tags, which stands before all that.
"""

import difflib
from collections.abc import Iterable, Iterator
from typing import TypedDict

from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import (
    Pair,
    english_name,
    is_one_language,
    readings,
    same_language,
    spell_like,
)
from fairseq_ext.text.own_search import OwnSearch

SOURCE, TARGET = "{source}", "{target}"
BOS, EOS = "<s>", "</s>"


class _KeysOfEveryFraming(TypedDict):
    family: str
    """The kind of model that it was converted from, such as ``nllb`` or ``fairseq``."""
    source_opening: list[str]
    source_end: str
    decoder_start: str
    target_opening: list[str]
    tags: dict[str, str]
    """The symbol of each language, by the model's own code. Tags are ordinary words."""


class Framing(_KeysOfEveryFraming, total=False):
    special_ids: dict[str, int]
    """The original's ids of the special symbols, if they were not fairseq's."""
    languages: list[str]
    """The original's own names for its source and its target. Each may be a group, as ``mul``."""
    prefixes: dict[str, str]
    """A model with this key reads its task as text. A pair not listed gets `usual_prefix`."""
    silent: list[str]
    """Beside the tags, these symbols are no part of a text, as T5's ``<extra_id_0>`` is not."""
    search: OwnSearch
    """The original's settings for ``generate``, which are the model's defaults."""
    generation: dict[str, object]
    """Earlier releases kept this in place of `search`, only to hand it back to transformers."""


def new_framing(
    family: str,
    *,
    source_opening: tuple[str, ...] = (),
    source_end: str = EOS,
    decoder_start: str = EOS,
    target_opening: tuple[str, ...] = (),
    tags: dict[str, str] | None = None,
) -> Framing:
    return Framing(
        family=family,
        source_opening=list(source_opening),
        source_end=source_end,
        decoder_start=decoder_start,
        target_opening=list(target_opening),
        tags=tags or {},
    )


def places(framing: Framing) -> list[str]:
    ends = framing["source_end"], framing["decoder_start"]
    return [*framing["source_opening"], *ends, *framing["target_opening"]]


def tag_of(framing: Framing, language: str) -> str | None:
    """Find a language's tag, however its code is capitalised or hyphenated."""
    tags = framing["tags"]
    return tags.get(language) or tags.get(spell_like(language, tags))


def symbol_at(framing: Framing, place: str, pair: Pair) -> str:
    language = {SOURCE: pair.source, TARGET: pair.target}.get(place)
    return place if language is None else tag_of(framing, language) or framing["tags"][language]


def usual_prefix(pair: Pair, among: Iterable[str] = ()) -> str:
    """Word the task as T5 does. A language that shares its name `among` a run's adds its code."""

    def named(code: str) -> str:
        name = english_name(code)
        is_shared = any(other != code and english_name(other) == name for other in among)
        return code if name is None else f"{name} ({code})" if is_shared else name

    return f"translate {named(pair.source)} to {named(pair.target)}: "


def prefix_of(framing: Framing | None, pair: Pair) -> str:
    if framing is None or "prefixes" not in framing:
        return ""
    known = framing["prefixes"]
    return known[str(pair)] if str(pair) in known else usual_prefix(pair)


def unnamed_languages(framing: Framing, pair: Pair) -> list[str]:
    """List the languages of `pair` that its prefix would have to name, and cannot."""
    needs_names = "prefixes" in framing and str(pair) not in framing["prefixes"]
    return [code for code in pair if needs_names and english_name(code) is None]


def untagged_languages(framing: Framing, pair: Pair) -> Iterator[str]:
    """Yield the languages of `pair` that need a tag and have none."""
    for place, language in zip((SOURCE, TARGET), pair, strict=True):
        if place in places(framing) and tag_of(framing, language) is None:
            yield language


def fixed_languages(framing: Framing) -> tuple[str | None, str | None]:
    """Return the one language of the source, and of the target, where the model has only one."""
    source, target = (
        code if place not in places(framing) and is_one_language(code) else None
        for place, code in zip((SOURCE, TARGET), framing.get("languages", ["", ""]), strict=True)
    )
    return source, target


def can_translate(framing: Framing, pair: Pair) -> bool:
    """Tell whether each language has its tag, or else is one that the model's side is made for."""
    sides = zip(fixed_languages(framing), pair, strict=True)
    fits = all(own is None or same_language(own, asked) for own, asked in sides)
    return (
        fits and not any(untagged_languages(framing, pair)) and not unnamed_languages(framing, pair)
    )


def code_for(framing: Framing, language: str, among: Iterable[str] = ()) -> str | None:
    """Return the model's code for a language that it calls otherwise, and refuse to guess.

    A variety such as ``zh_HK`` gets none if another language `among` a run's would share it.
    """
    tags = framing["tags"]
    meant = readings(language, tags)
    if len({tags[code] for code in meant}) > 1:
        raise UserError(
            f"for this model, {language} may be {' or '.join(meant)}: name the one that your text "
            "is in, in the --lang-pairs of fairseq-ext prepare"
        )
    others = (other for other in among if other != language and "_" in language)
    is_shared = any(readings(other, tags) == meant for other in others)
    return meant[0] if meant and not is_shared else None


def similar_codes(framing: Framing, language: str) -> list[str]:
    """List the model's codes that a user may have meant, as ``spa_Latn`` for ``es``."""
    codes = list(framing["tags"])
    related = [code for code in codes if same_language(code, language)]
    return readings(language, codes) or related or difflib.get_close_matches(language, codes)
