"""JSON Lines, and JSON documents in the shapes in which tables are saved."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import count, islice
from pathlib import Path
from typing import TextIO

import ijson

from fairseq_ext.corpus.filenames import split_called
from fairseq_ext.corpus.readers.fields import MAX_DEPTH, Item, flatten, too_deep
from fairseq_ext.corpus.readers.headers import is_heading
from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import is_language_tag, split_words
from fairseq_ext.text.lines import MAX_LINE, open_text, read_lines

_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_HALF_CHARACTER = re.compile(r"(?<!\\)\\ud[89ab]..(?!\\u)..", re.I)  # ijson reads it as "?"
_STREAMED = object()  # stands for a list whose items were already yielded

_Event = tuple[str, object]


def json_items(path: Path, encoding: str | None, is_table: bool = True) -> Iterator[Item]:
    """Yield the items of either kind of file, since ``.json`` is a common name for both."""
    try:
        with open_text(path, encoding) as text:
            is_lines = _has_an_item_a_line(text)
        if is_lines:
            yield from _lines(path, encoding)
            return
        with open_text(path, encoding) as text:
            yield from _Document(path, text).items(is_table)
    except UserError:
        raise
    except RecursionError:
        raise too_deep(path) from None
    except UnicodeError:
        raise UserError(
            f"{path} is not UTF-8 text, or has a broken character; "
            "mend it, or name its encoding with --encoding"
        ) from None
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is not valid JSON ({reason}); mend it") from None


def _has_an_item_a_line(text: TextIO) -> bool:
    lines = list(islice(filter(str.strip, iter(lambda: text.readline(MAX_LINE), "")), 2))
    try:
        json.loads(lines[0] if lines else "", strict=False)
    except ValueError:
        return False
    return len(lines) > 1


def _lines(path: Path, encoding: str | None) -> Iterator[Item]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        try:
            if line.strip():
                yield Item(number, json.loads(line, strict=False, parse_float=str))
        except ValueError as error:
            raise UserError(
                f"{path}, line {number}, is not valid JSON ({error}); mend or remove the line"
            ) from None


class _Document:
    """Streams every list of records in a document, at any depth, and holds the rest in memory."""

    def __init__(self, path: Path, text: TextIO) -> None:
        self.path, self._text = path, text
        self._unparsed = 0
        self._numbers = count(1)
        self._language_keys: set[str] = set()
        self._has_lists = False
        # The parser starts a string anew with each read, so the reads are large.
        self._events = ijson.basic_parse(self, multiple_values=True, buf_size=MAX_LINE)

    def read(self, size: int) -> bytes:
        """Serve ijson, which reads only UTF-8 bytes."""
        if self._unparsed > (_LONGEST_ESCAPE + 1) * MAX_LINE:
            raise self._too_long()
        block = self._text.read(size)
        if _HALF_CHARACTER.search(block):
            raise UnicodeError
        self._unparsed += len(block)
        return block.encode()

    def items(self, is_table: bool) -> Iterator[Item]:
        for event in self._events:
            self._has_lists = False
            rest = yield from self._walk(event, ())
            if is_table:
                yield from self._tabulate(rest, None, self._has_lists)
            elif not self._has_lists:
                yield from self._each(rest if isinstance(rest, list) else [rest], None)

    def _next(self) -> _Event:
        event, value = next(self._events)
        self._unparsed = 0
        if isinstance(value, str) and len(value) > MAX_LINE:
            raise self._too_long()
        return event, value

    def _walk(
        self, start: _Event, keys: tuple[str, ...], columns: object = None
    ) -> Generator[Item, None, object]:
        """Yield the items of the lists of records in a value, and return what else it holds."""
        if len(keys) > MAX_DEPTH:
            raise too_deep(self.path)
        if start[0] == "start_map":
            rest: dict[str, object] = {}
            while (event := self._next())[0] != "end_map":
                key = str(event[1])
                rest[key] = yield from self._walk(self._next(), (*keys, key), rest.get("columns"))
            return rest
        if start[0] != "start_array":
            return start[1]
        split = next(filter(None, map(split_called, reversed(keys))), None)
        scalars, is_streamed = [], False
        while (event := self._next())[0] != "end_array":
            value = self._build(event, len(keys) + 1)
            if not is_streamed and not isinstance(value, dict | list):
                scalars.append(value)
                continue
            if not is_streamed:
                self._note_list(keys)
                yield from self._each(scalars, split)
                is_streamed = True
            if isinstance(columns, list) and isinstance(value, list):  # pandas's "split"
                value = dict(zip(map(str, columns), value, strict=False))
            yield Item(next(self._numbers), value, split)
        return _STREAMED if is_streamed else scalars

    def _build(self, start: _Event, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise too_deep(self.path)
        if start[0] == "start_map":
            keys = iter(self._next, ("end_map", None))
            return {key: self._build(self._next(), depth + 1) for _, key in keys}
        if start[0] == "start_array":
            return [self._build(each, depth + 1) for each in iter(self._next, ("end_array", None))]
        return start[1]

    def _note_list(self, keys: tuple[str, ...]) -> None:
        self._has_lists = True
        self._language_keys |= {key for key in keys if is_language_tag(split_words(key))}
        if len(self._language_keys) > 1:
            raise UserError(
                f"{self.path} has records under {' and under '.join(sorted(self._language_keys))}; "
                "save each list in a file that is named for its languages"
            )

    def _each(self, values: list, split: str | None) -> Iterator[Item]:
        return (Item(next(self._numbers), value, split) for value in values)

    def _tabulate(self, value: object, split: str | None, has_lists: bool) -> Iterator[Item]:
        """Yield the rows of a table that is saved by column or by key, as pandas saves one."""
        fields = value if isinstance(value, dict) else {}
        parts = {key: part for key, part in fields.items() if isinstance(part, dict | list)}
        if splits := [key for key in parts if split_called(key)]:
            for key in splits:
                yield from self._tabulate(parts[key], split_called(key), False)
        elif has_lists:
            return  # what stands beside a list of records describes it
        elif len(fields) == len(parts) == 1:
            yield from self._tabulate(next(iter(parts.values())), split, False)
        elif len(parts) > 1 and (len(parts) == len(fields) or _are_columns(parts)):
            yield from self._each(self._rows(parts), split)
        elif value not in ([], {}):
            yield from self._each([value], split)

    def _rows(self, parts: dict) -> list:
        """Read ``{column: {row: text}}``, ``{column: [text]}`` or ``{row: {...}}``."""
        if not _are_columns(parts):
            return list(parts.values())
        lengths = {key: len(part) for key, part in parts.items() if isinstance(part, list)}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{key} has {length}" for key, length in islice(lengths.items(), 12))
            raise UserError(f"{self.path} has lists that differ in length: {counts}; align them")
        rows: dict[str, dict[str, str]] = {}
        for column, part in parts.items():
            for key, text in flatten(self.path, part).items():
                rows.setdefault(key, {})[column] = text
        return list(rows.values())

    def _too_long(self) -> UserError:
        return UserError(
            f"{self.path} has a string that is longer than the limit of {MAX_LINE:,} characters; "
            "put one sentence or paragraph in each field"
        )


def _are_columns(parts: dict) -> bool:
    """Columns are named for languages or number their cells, where rows name their cells."""
    if all(map(str.isdecimal, parts)) and all(isinstance(part, list) for part in parts.values()):
        return False
    is_numbered = (isinstance(p, list) or all(map(str.isdecimal, p)) for p in parts.values())
    names = [key for key in parts if is_language_tag(split_words(key)) or is_heading(key)]
    is_named = sum(not any(map(str.isdecimal, name)) for name in names) > max(1, len(parts) // 2)
    return is_named or all(is_numbered)
