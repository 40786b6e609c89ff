"""Turns the rows of a table into records, whatever the table's format."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from statistics import median_low
from typing import NamedTuple

from fairseq_ext.corpus.readers.headers import find_header
from fairseq_ext.corpus.readers.layout import Layout
from fairseq_ext.corpus.readers.record import EXTRA_CELLS, MISSING_CELLS, UNTRANSLATED, Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError

SAMPLE = 1000
"""Columns are judged by so many of the first rows."""

ABOVE_HEADER = "above the header"
HEADER_AGAIN = "repeats the header"
BAD_SOURCE = "marked with is_bad_source"
SPREADSHEET_ERROR = "a spreadsheet's error, such as #N/A"
UNEQUAL_LISTS = "lists of sentences that differ in length"

# Spreadsheets translate these: #VALUE! is also #WERT! and #¡VALOR!, and #N/A is #NV and #N/D.
_ERROR = re.compile(r"\s*(#(N/[ABD]|NV|Н/Д|[¡¿]?[A-ZÀ-ÞА-Я]+(/0)?[!?])|Err:\d{3})\s*")


class Row(NamedTuple):
    line: int
    cells: list[str]
    split: str | None = None
    """The split under whose key, or on whose sheet, the row stands."""


class Several(str):
    """A cell that holds a list of texts. Where columns are judged, the first stands for all."""

    texts: list[str]

    def __new__(cls, texts: list[str]) -> "Several":
        cell = super().__new__(cls, texts[0] if texts else "")
        cell.texts = texts
        return cell


def read_columns(
    name: str,
    rows: Iterator[Row],
    request: Request,
    header: list[str] | None = None,
    is_delimited: bool = False,
) -> Iterator[Record]:
    """Yield the records in `rows`. Without a `header`, one is looked for among the first rows.

    Only in a delimited file can a lost or a stray separator move text into another column.
    """
    top, above = list(islice(rows, SAMPLE)), []
    if header is None and (at := find_header([row.cells for row in top], request)) is not None:
        above, header, top = top[:at], top[at].cells, top[at + 1 :]
    if not top:
        return
    widths = Counter(len(row.cells) for row in top)
    if is_delimited and max(widths) < 2:
        raise UserError(
            f"{name}, line {top[0].line}, has only one column, like the lines after it; separate "
            "the languages with tabs, or give each as plain text, as in train.en and train.es"
        )
    commonest = min(widths, key=lambda width: (width < 2, -widths[width], width))
    usual = max(len(header or ()), commonest)
    filled = median_low(_filled_width(row.cells) for row in top)
    sample = [row.cells[:usual] if is_delimited else row.cells for row in top]
    layout = Layout(name, header or [], sample, request)
    needed, widest = max(*layout.places, *layout.tags) + 1, max(usual, *widths)
    yield from (Record(fault=ABOVE_HEADER) for row in above if sum(map(bool, row.cells)) > 1)
    for line, cells, split in chain(top, rows):
        if is_delimited and len(cells) < needed:
            raise _too_narrow(name, Row(line, cells), needed)
        if cells == header:  # as where files were joined
            yield Record(fault=HEADER_AGAIN)
        elif is_delimited and len(cells) > usual and any(map(str.strip, cells[usual:])):
            yield Record(fault=EXTRA_CELLS, line=line)
        elif is_delimited and len(cells) < filled:  # any of its separators may be the lost one
            yield Record(fault=MISSING_CELLS, line=line)
        else:
            cells = cells + [""] * (widest - len(cells))
            yield from _records(cells, layout, layout.split_of(line, cells) or split)


def _filled_width(cells: list[str]) -> int:
    return max((count for count, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _records(cells: list[str], layout: Layout, split: str | None) -> list[Record]:
    """Two lists hold a record for each sentence. One list holds the references of one record."""
    first, second = cells[layout.places[0]], cells[layout.places[1]]
    if layout.is_bad_source(cells):
        return [Record(fault=BAD_SOURCE)]
    if isinstance(first, Several) and isinstance(second, Several):
        if len(first.texts) != len(second.texts):
            return [Record(fault=UNEQUAL_LISTS)]
        pairs = list(zip(first.texts, second.texts, strict=True)) or [("", "")]
        records = [Record(pair, _fault(*pair), split) for pair in pairs]
    else:
        further = _further(first), _further(second)
        records = [Record((first, second), _fault(first, second), split, further)]
    if layout.tags:
        labels = [cells[place] for place in layout.tags]
        return [layout.request.in_order(record, labels) for record in records]
    return records


def _further(cell: str) -> tuple[str, ...]:
    return tuple(cell.texts[1:]) if isinstance(cell, Several) else ()


def _fault(first: str, second: str) -> str | None:
    if "__NULL__" in (first, second):  # TED's mark
        return UNTRANSLATED
    return SPREADSHEET_ERROR if _ERROR.fullmatch(first) or _ERROR.fullmatch(second) else None


def _too_narrow(name: str, row: Row, count: int) -> UserError:
    return UserError(
        f"{name}, line {row.line}, has {len(row.cells)} of the {count} columns "
        "that it needs; restore the separator, or remove the line"
    )
