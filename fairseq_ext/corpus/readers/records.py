"""Turns records with named, nested fields, as in JSON and Parquet, into a table."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from fairseq_ext.corpus.readers.columns import SAMPLE, read_columns
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError

Record = tuple[int, object]
"""A record comes with the number of its line or row."""


def read_records(
    path: Path, records: Iterator[Record], request: Request
) -> Iterator[tuple[str, str]]:
    """Yield the pairs in `records`. A field that is missing or null is blank."""
    flat = ((number, _flatten(record)) for number, record in records)
    top = list(islice(flat, SAMPLE))
    header = list(dict.fromkeys(name for _, fields in top for name in fields))
    rows = ((n, [fields.get(name, "") for name in header]) for n, fields in chain(top, flat))
    is_named = not all(name.isdecimal() for name in header)
    return read_columns(path, rows, request, header if is_named else None)


def read_texts(path: Path, records: Iterator[Record]) -> Iterator[str]:
    """Yield the sentences of a file that holds one language, as those of FLORES+ do."""
    for number, record in records:
        fields = _flatten(record)
        name = next((name for name in ("text", "sentence", "") if name in fields), None)
        if name is None:
            raise UserError(
                f"{path}, line {number}, has no field 'text' or 'sentence', only "
                f"{', '.join(fields)}; rename the field that holds the sentences"
            )
        yield fields[name]


def _flatten(value: object, name: str = "") -> dict[str, str]:
    """Name each field by its path, as in ``translation.en``."""
    if isinstance(value, list):
        if name:  # of several references, the first
            return _flatten(value[0] if value else None, name)
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {name: "" if value is None or value != value else str(value)}
    languages, texts = value.get("language"), value.get("translation")
    if isinstance(languages, list) and isinstance(texts, list):  # Hugging Face's variable languages
        value = dict(reversed(list(zip(languages, texts, strict=False))))
    fields: dict[str, str] = {}
    for key, inner in value.items():
        fields |= _flatten(inner, f"{name}.{key}" if name else str(key))
    return fields
