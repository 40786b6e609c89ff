"""Turns items with named, nested fields, as in JSON and Parquet, into the rows of a table."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.corpus.filenames import format_of, split_called
from fairseq_ext.corpus.readers.columns import SAMPLE, Row, Several, read_columns
from fairseq_ext.corpus.readers.record import Entry, Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError

MAX_DEPTH = 100
"""Lists and objects may nest so deeply."""

_TEXTS = ("text", "sentence", "")
_IDS = ("id", "key", "idx", "index", "segment_id", "sentence_id")


class Item(NamedTuple):
    line: int
    """The number of its line, or its place in a list."""
    value: object
    split: str | None = None


def read_items(path: Path, items: Iterator[Item], request: Request) -> Iterator[Record]:
    """Yield the records of a file that holds both languages. A missing or null field is blank."""
    flat = ((item, flatten(path, item.value)) for item in items)
    top = list(islice(flat, SAMPLE))
    header = list(dict.fromkeys(name for _, fields in top for name in fields))
    rows = (
        Row(item.line, [fields.get(name, "") for name in header], _split(item, fields))
        for item, fields in chain(top, flat)
    )
    is_named = not all(name.isdecimal() for name in header)
    return read_columns(str(path), rows, request, header if is_named else None)


def item_entries(path: Path, items: Iterator[Item]) -> Iterator[Entry]:
    """Yield the sentences of a file that holds one language, as those of FLORES+ do.

    A file that is one object without a text is a catalogue, in which each field is a message.
    """
    top = list(islice(items, 2))
    for item in chain(top, items):
        fields = flatten(path, item.value)
        text = next((fields[name] for name in _TEXTS if name in fields), None)
        key = next((fields[name] for name in _IDS if name in fields), None)
        if text is None and len(top) > 1:
            raise UserError(
                f"{path}, line {item.line}, has no field 'text' or 'sentence', only "
                f"{', '.join(islice(fields, 12))}; rename the field that holds the sentences"
            )
        is_catalogue = text is None or (len(top) == 1 < len(fields) and format_of(path) == "json")
        for name, cell in fields.items() if is_catalogue else [(key, text or "")]:
            texts = _texts(cell)
            for place, each in enumerate(texts):
                own = f"{name}.{place}" if name is not None and len(texts) > 1 else name
                yield Entry(each, own, is_message=is_catalogue, split=_split(item, fields))


def flatten(path: Path, value: object, name: str = "", depth: int = 0) -> dict[str, str]:
    """Name each field by its path, as in ``translation.en``. The texts of a list share a field."""
    if depth > MAX_DEPTH:
        raise too_deep(path)
    if isinstance(value, list):
        inner = [flatten(path, each, name if name else "0", depth + 1) for each in value]
        if not name and not any(isinstance(each, dict) for each in value):
            return {str(place): each.get("0", "") for place, each in enumerate(inner)}
        names = dict.fromkeys(field for each in inner for field in each)
        return {
            field: Several([text for each in inner for text in _texts(each.get(field, ""))])
            for field in names
        }
    if not isinstance(value, dict):
        return {name: "" if value is None or value != value else str(value)}
    languages, texts = value.get("language"), value.get("translation")
    if isinstance(languages, list) and isinstance(texts, list):  # Hugging Face's variable languages
        value = dict(reversed(list(zip(map(str, languages), texts, strict=False))))
    fields: dict[str, str] = {}
    for key, each in value.items():
        fields |= flatten(path, each, f"{name}.{key}" if name else str(key), depth + 1)
    return fields


def too_deep(path: Path) -> UserError:
    return UserError(
        f"{path} nests more deeply than the limit of {MAX_DEPTH} levels; "
        "save it as a list of flat records"
    )


def _split(item: Item, fields: dict[str, str]) -> str | None:
    """Only the held-out items may have this field, long after those that gave the header."""
    return split_called(fields.get("split", "")) or item.split


def _texts(cell: str) -> list[str]:
    return cell.texts if isinstance(cell, Several) else [cell]
