"""Chooses the two columns of a table that hold a pair, whatever the table's format."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from fairseq_ext.corpus.readers import headers
from fairseq_ext.corpus.readers.cells import columns_of, holds_languages, text_columns
from fairseq_ext.corpus.readers.request import OtherLanguages, Request, Row
from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import likeness, split_words

SAMPLE = 1000
"""Columns are judged by so many of the first rows."""

_HEADER_WITHIN = 6  # rows; above a header there may be a title
_SHOWN = 30  # characters of a cell

Places = tuple[int, int]


def read_columns(
    path: Path, rows: Iterator[Row], request: Request, header: list[str] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield the pairs in `rows`. Without a `header`, one is looked for among the first rows."""
    rows = (row for row in rows if any(cell.strip() for cell in row[1]))
    top = list(islice(rows, SAMPLE))
    if header is None and (place := _find_header([cells for _, cells in top], request)) is not None:
        header, top = top[place][1], top[place + 1 :]
    if not top:
        return
    if max(len(cells) for _, cells in top) < 2:
        _require_cells(path, top[0], 2)
    table = _Sample(path, header or [], [cells for _, cells in top], request)
    places, tags = table.choose()
    is_empty = True
    for number, cells in chain(top, rows):
        _require_cells(path, (number, cells), max(*places, *tags) + 1)
        texts = cells[places[0]], cells[places[1]]
        # A header repeats where files were joined, and TED's table marks missing translations.
        if cells == header or "__NULL__" in texts:
            continue
        if not tags or table.names_pair([cells[place] for place in tags]):
            yield texts
        elif table.names_pair([cells[place] for place in reversed(tags)]):
            yield texts[1], texts[0]
        else:
            continue
        is_empty = False
    if is_empty and tags:
        found = (cell for place in tags for cell in table.columns[place])
        raise OtherLanguages.seen(path, request.languages, found)


def _require_cells(path: Path, row: Row, count: int) -> None:
    if len(row[1]) < count:
        raise UserError(
            f"{path}, line {row[0]}, has {len(row[1])} of the {count} columns "
            "that it needs; restore the separator, or remove the line"
        )


def _find_header(top: list[list[str]], request: Request) -> int | None:
    if not top:
        return None
    names = [column for column in request.columns or () if not column.isdecimal()]
    for place, cells in enumerate(top[:_HEADER_WITHIN]):
        below = columns_of(top[place + 1 :])
        # In a table that gives the languages of each row, every row looks like a header.
        cells = [
            "" if at < len(below) and holds_languages(below[at]) else cell
            for at, cell in enumerate(cells)
        ]
        found = headers.language_columns(cells, request.languages), headers.role_columns(cells)
        if any(first and second and first != second for first, second in found):
            return place
        if names and all(_column_named(name, cells) is not None for name in names):
            return place
    start = next((at for at, row in enumerate(top) if sum(map(bool, row)) > 1), 0)
    is_header = start < _HEADER_WITHIN and _is_other_header(top[start], top[start + 1 :], request)
    return start if is_header else None


def _is_other_header(first: list[str], rest: list[list[str]], request: Request) -> bool:
    """Recognise a header that names other languages, only one of ours, or none."""
    texts = text_columns(columns_of(rest))
    languages = set(headers.other_languages(first, texts))
    is_ours = any(headers.language_columns(first, request.languages))
    known = [i for i in texts if i < len(first) and headers.is_heading(first[i])]
    if languages and len(languages) + len(known) >= 2 and (is_ours or not request.is_named):
        return True
    return headers.is_plain_header(first, rest)


def _column_named(name: str, header: list[str]) -> int | None:
    """Find a column by its heading, or a nested field by the last part of its name."""
    headings = [cell.strip().casefold() for cell in header]
    for labels in (headings, [heading.rpartition(".")[2] for heading in headings]):
        if name.casefold() in labels:
            return labels.index(name.casefold())
    return None


class _Sample:
    """The header and the first rows of a table, from which its columns are chosen."""

    def __init__(self, path: Path, header: list[str], rows: list[list[str]], request: Request):
        self.path, self.header, self.request = path, header, request
        self.columns = columns_of(rows)
        self.texts = text_columns(self.columns)

    def choose(self) -> tuple[Places, list[int]]:
        """Return the two columns of text, and those that give each row's languages, if any do."""
        if self.request.columns is not None:
            first, second = map(self._named_by_user, self.request.columns)
            return (first, second), []
        if places := self._by_language():
            return places, []
        tags = [place for place, cells in enumerate(self.columns) if holds_languages(cells)]
        tags = tags if len(tags) == 2 and not set(tags) & set(self.texts) else []
        by_role = self._by_role()
        places = by_role or self._by_content()
        if tags:
            return (min(places), max(places)), tags
        if not (self.request.is_named or (by_role and self.request.is_only_pair)):
            raise self._unclear("neither its name nor a header says which language is which")
        return places, []

    def names_pair(self, labels: list[str]) -> bool:
        pairs = zip(labels, self.request.languages, strict=True)
        return all(likeness(split_words(label), code, True) for label, code in pairs)

    def _named_by_user(self, column: str) -> int:
        place = int(column) - 1 if column.isdecimal() else _column_named(column, self.header)
        if place is None or place >= max(len(self.columns), len(self.header)):
            raise self._unclear(f"it has no column {column}")
        return place

    def _by_language(self) -> Places | None:
        first, second = headers.language_columns(self.header, self.request.languages)
        if first and second and first != second:
            first, second = ([i for i in c if i in self.texts] or c for c in (first, second))
            if len(first) + len(second) > 2:
                raise self._unclear("several columns are headed by the same language")
            return first[0], second[0]
        languages = headers.other_languages(self.header, self.texts)
        if len(languages) > len(first + second):
            raise OtherLanguages.seen(self.path, self.request.languages, languages)
        rest = [place for place in self.texts if place not in first + second]
        if len(first + second) == len(rest) == 1 and self.request.is_named:
            return (first or rest)[0], (second or rest)[0]
        return None

    def _by_role(self) -> Places | None:
        """A column headed ``source`` may only say where each row came from."""
        first, second = (
            [i for i in places if i in self.texts or len(self.header) == 2]
            for places in headers.role_columns(self.header)
        )
        return (first[0], second[0]) if first and second else None

    def _by_content(self) -> Places:
        """Further columns are ignored where the first two are sentences."""
        if len(self.texts) == 2 or self.texts[:2] == [0, 1]:
            return self.texts[0], self.texts[1]
        if len(self.columns) == 2 and self.texts and not all(self.columns):
            return 0, 1  # a test set may lack its references
        raise self._unclear(f"{len(self.texts)} of its columns hold sentences")

    def _unclear(self, reason: str) -> UserError:
        seen = []
        for place, cells in enumerate(self.columns[:12]):
            heading = "".join(f" ({name})" for name in self.header[place : place + 1] if name)
            seen.append(f"{place + 1}{heading}: {''.join(cells[:1])[:_SHOWN]!r}")
        first, second = [*self.texts, 0, 1][:2] if len(self.texts) > 1 else (0, 1)
        source, target = self.request.languages
        return UserError(
            f"cannot tell where {self.path} has {source} and {target}: {reason}. Its columns "
            f"start with {', '.join(seen)}. Choose with --columns, by heading or number, "
            f"as in --columns {source}={first + 1},{target}={second + 1}"
        )
