"""Multi30k as its authors tokenised it, which is the text behind published scores."""

from collections.abc import Iterator

from fairseq_ext.corpus.public.layouts.files import Row
from fairseq_ext.text.moses import normalise, tokenise


def as_published(rows: Iterator[Row]) -> Iterator[Row]:
    for split, pair, record in rows:
        yield split, pair, record._replace(texts=tuple(map(_tokenised, record.texts, pair)))


def _tokenised(text: str, language: str) -> str:
    """Lower case comes first, which decides whether Moses splits a stop from an abbreviation."""
    return tokenise(normalise(text.lower(), language), language)
