"""Multi30k as its authors tokenised it, which is the text behind published scores."""

from collections.abc import Iterator

from fairseq_ext.corpus.public.layouts.files import Files, Row
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.moses import normalise, tokenise

STEMS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}


def read_tokenised(files: Files, pairs: list[Pair]) -> Iterator[Row]:
    patterns = {split: f"{stem}.{{}}" for split, stem in STEMS.items()}
    for split, pair, record in (row for each in pairs for row in files.splits(patterns, each)):
        yield split, pair, record._replace(texts=tuple(map(_as_published, record.texts, pair)))


def _as_published(text: str, language: str) -> str:
    """Lower case comes first, which decides whether Moses splits a stop from an abbreviation."""
    return tokenise(normalise(text.lower(), language), language)
