"""JSON Lines, and JSON files that hold a list of records."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import ijson

from fairseq_ext.corpus.readers.records import Record, read_records
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import MAX_LINE, open_text, read_lines


def read_json(path: Path, request: Request) -> Iterator[tuple[str, str]]:
    return read_records(path, json_records(path, request.encoding), request)


def json_records(path: Path, encoding: str | None) -> Iterator[Record]:
    """Yield the records of either kind of file, since ``.json`` is a common name for both."""
    with open_text(path, encoding) as text:
        is_lines = _starts_with_a_record(text)
    return _lines(path, encoding) if is_lines else _document(path, encoding)


def _starts_with_a_record(text: TextIO) -> bool:
    lines = filter(str.strip, iter(lambda: text.readline(MAX_LINE), ""))
    try:
        first = json.loads(next(lines, "{}"))
    except ValueError:
        return False
    is_flat = isinstance(first, dict) and not any(isinstance(v, list) for v in first.values())
    return is_flat or next(lines, None) is not None


def _lines(path: Path, encoding: str | None) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        try:
            if line.strip():
                yield number, json.loads(line, strict=False, parse_float=str)
        except ValueError as error:
            raise UserError(
                f"{path}, line {number}, is not valid JSON ({error}); mend or remove the line"
            ) from None


class _AsUtf8:
    """ijson reads only UTF-8 bytes."""

    def __init__(self, text: TextIO) -> None:
        self.text = text

    def read(self, size: int) -> bytes:
        return self.text.read(size // 4).encode()


def _document(path: Path, encoding: str | None) -> Iterator[Record]:
    """Yield the items of the first list of records, which may stand under a key such as "data"."""
    try:
        with open_text(path, encoding) as text:
            events = ijson.parse(_AsUtf8(text), multiple_values=True)
            starts = (at for at, event, _ in events if event in ("start_map", "start_array"))
            prefix = next((at for at in starts if at.rpartition(".")[2] == "item"), "")
        with open_text(path, encoding) as text:
            yield from enumerate(ijson.items(_AsUtf8(text), prefix, multiple_values=True), 1)
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; name its encoding with --encoding") from None
    except ijson.JSONError as error:
        raise UserError(f"{path} is not valid JSON: {' '.join(str(error).split())}") from None
