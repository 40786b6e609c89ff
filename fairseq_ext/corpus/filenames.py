"""The parts of a file's name, and the words that name a split."""

import re
from functools import lru_cache
from pathlib import PurePath

from fairseq_ext.text.codes import split_words
from fairseq_ext.text.languages import fold
from fairseq_ext.text.lines import COMPRESSIONS

SPLIT_WORDS = (
    {"train": "train(ing)?", "valid": "valid(ation)?|val|dev(elopment)?", "test": "test(ing)?"},
    {
        "train": r"train(set|data|\d+)|trn",
        "valid": r"(news[a-z]*|wmt)?dev(set|\d*)|valid(set|\d+)|tun(e|ing)|eval(uation)?",
        "test": r"(?!(la|con|pro|grea|shor|fas)test$)[a-z]*test(set|b|\d*)|tst\d*|h[eo]ldout",
    },
)
"""The patterns of each split's words: first the sure ones, then the loose ones."""


@lru_cache(maxsize=1024)
def split_called(label: str) -> str | None:
    """Return the split that a cell, a key or a sheet is called after, as in ``test_hard``."""
    words = split_words(label)
    if len(words) > 3 or label.endswith((".", "!", "?")):
        return None
    for word in ("".join(words), *words[:1]):
        for split, pattern in (each for tier in SPLIT_WORDS for each in tier.items()):
            if re.fullmatch(pattern, word):
                return split
    return None


def uncompressed(name: str) -> str:
    path = PurePath(name)
    return name.removesuffix(path.suffix) if path.suffix.lower() in COMPRESSIONS else name


def plain_name(name: str) -> str:
    """Return the form in which names are equal whatever their case or compression."""
    return fold(uncompressed(name))


def format_of(path: PurePath) -> str:
    """Return the suffix that says what a file holds: ``tsv`` for ``a.TSV.gz``."""
    return PurePath(uncompressed(path.name)).suffix[1:].lower()
