"""What the path of a file says about its split, its languages and its format."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath

from fairseq_ext.corpus.filenames import SPLIT_WORDS, uncompressed
from fairseq_ext.text.codes import Likeness, Words, is_language, is_script, likeness, split_words
from fairseq_ext.text.languages import Pair, fold

SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "dev", "val"), "test": ("test",)}
ROLES = {
    **dict.fromkeys(("src", "source", "sources"), 0),
    **dict.fromkeys(("tgt", "trg", "target", "targets", "ref", "reference", "references"), 1),
}
"""The side of a pair for which each word stands."""

_SHARD = re.compile(r"[-_.]\d+-of-(\d+)(-[0-9a-f]{8,})?|^(part[-_])?\d+(?=\.(parquet|arrow|json))")
_REFERENCE = re.compile(r"ref(?:erence)?([a-e]|\d+)")
_NO_CODES = {*ROLES, "train", "dev", "val", "test", "my", "id"}
_LONGEST_CODE = 4  # words


def is_shard(path: PurePath) -> bool:
    return bool(_SHARD.search(path.name.lower()))


@dataclass
class Clues:
    """What one path says to someone who looks for the text of one pair."""

    split: str | None = None
    looseness: int = 0
    """It is 0 for ``test``, and higher for ``newstest2014`` or for a name without a split."""
    order: Pair | None = None
    """The pair as the path writes it, if it does."""
    is_foreign: bool = False
    """The path names another pair."""
    language: str | None = None
    """The one language that the file holds, as in ``train.en``."""
    role: int | None = None
    """The one side that the file holds, as in ``src-train.txt``."""
    likeness: Likeness = Likeness.EXACT
    reference: str = ""
    """Which of several references the file holds, as in ``ref.B.es`` or ``refB.txt``."""
    shards: int | None = None
    """How many shards the corpus has, if the name says."""
    stem: list[str] = field(default_factory=list)
    """The remaining words, which the two sides and all shards of a corpus have in common."""


@dataclass(frozen=True)
class _Mention:
    language: str
    likeness: Likeness


def read_clues(path: PurePath, pair: Pair) -> Clues:
    """Read a path, relative to RAW. Where a folder and the file disagree, the file is right."""
    clues = Clues(looseness=len(SPLIT_WORDS))
    name = uncompressed(path.name).lower()
    if shard := _SHARD.search(name):
        name, clues.shards = _SHARD.sub("", name), int(shard[1]) if shard[1] else None
    items: list[str | _Mention] = []
    for part in (*path.parts[:-1], name):
        found: list[str | _Mention] = []
        for segment in part.split("."):
            found += _without_pairs(_mentions(split_words(segment), pair), pair, clues, name)
        _note_split(found, clues)
        items += [*found, "/"]
    _note_side(items, clues)
    return clues


def _mentions(words: Words, pair: Pair) -> list[str | _Mention]:
    """Replace the words that name either language of `pair`."""
    items: list[str | _Mention] = []
    spelt = {split_words(str(order)): order for order in (pair.reversed(), pair)}
    while words:
        # pt_br-pt is a pair, though its words could also be one code with two regions.
        whole = next((each for each in spelt if words[: len(each)] == each), None)
        if whole and not _has_subtag(words[len(whole) :], spelt[whole].target):
            items += [_Mention(language, Likeness.EXACT) for language in spelt[whole]]
            words = words[len(whole) :]
            continue
        length, closeness, language = max(
            (length if closeness else 0, closeness, language)
            for language, other in (pair, pair.reversed())
            for length in range(1, min(len(words), _LONGEST_CODE) + 1)
            for closeness in [_likeness_of_start(words, length, language, other)]
        )
        items.append(_Mention(language, closeness) if length else words[0])
        words = words[max(length, 1) :]
    return items


def _has_subtag(rest: Words, language: str) -> bool:
    return bool(rest) and bool(likeness((*split_words(language), rest[0]), language))


def _likeness_of_start(words: Words, length: int, language: str, other: str) -> Likeness:
    """Compare the first words with `language`. ``fr-ca`` is a pair to one who wants Catalan."""
    closeness, others = likeness(words[:length], language), split_words(other)
    is_pair = any(words[at : at + len(others)] == others for at in range(1, length))
    return Likeness.NONE if is_pair and closeness < Likeness.EXACT else closeness


def _without_pairs(
    items: list[str | _Mention], pair: Pair, clues: Clues, name: str
) -> list[str | _Mention]:
    """Note the pair that `items` name, if any, in `clues`, and leave ours as one word."""
    glued = {fold(joint.join(p)): p for p in (pair, pair.reversed()) for joint in ("", "2")}
    items = [item for item in items if item != "to"]
    for place, (first, second) in enumerate(pairwise([*items, ""])):
        if isinstance(first, str):
            if first in glued:
                clues.order, clues.is_foreign = glued[first], False
                return items
        elif isinstance(second, _Mention) and first.language != second.language:
            clues.order, clues.is_foreign = Pair(first.language, second.language), False
            clues.likeness = min(clues.likeness, first.likeness, second.likeness)
            return [*items[:place], str(clues.order), *items[place + 2 :]]
    clues.is_foreign |= _names_a_pair(items, name)
    return items


def _names_a_pair(items: list[str | _Mention], name: str) -> bool:
    """Look for two codes side by side, as in ``deu_Latn-eng_Latn``. A suffix may be any code."""
    is_code = [
        isinstance(item, _Mention)
        or (item not in _NO_CODES and (is_language(item) or name.endswith(f".{item}")))
        for item in items
        if isinstance(item, _Mention) or not is_script(item)
    ]
    return any(map(all, pairwise(is_code)))


def _note_split(items: list[str | _Mention], clues: Clues) -> None:
    for looseness, patterns in enumerate(SPLIT_WORDS):
        for word in reversed(items):
            for split, pattern in patterns.items():
                if isinstance(word, str) and re.fullmatch(pattern, word):
                    clues.split, clues.looseness = split, looseness
                    return


def _note_side(items: list[str | _Mention], clues: Clues) -> None:
    mentions = [item for item in items if isinstance(item, _Mention)]
    if mentions:
        clues.language = mentions[-1].language
        clues.likeness = min(clues.likeness, mentions[-1].likeness)
    previous: str | _Mention = ""
    for item in items:
        if isinstance(item, _Mention):
            clues.stem += [] if item.language == clues.language else [item.language]
        elif item in ROLES:
            clues.role = ROLES[item]
        elif previous in ("ref", "reference") and re.fullmatch(r"[a-z]|\d\d?", item):
            clues.reference = item
        elif numbered := _REFERENCE.fullmatch(item):
            clues.role, clues.reference = 1, numbered[1]
        else:
            clues.stem.append(item)
        previous = item
