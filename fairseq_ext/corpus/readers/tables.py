"""Tables of parallel text that are separated by tabs, commas, semicolons or ``|||``."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fairseq_ext.corpus.filenames import format_of
from fairseq_ext.corpus.readers.columns import Row, read_columns
from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import read_lines

_SAMPLE = 50  # lines
_LINES_IN_A_CELL = 20
_CELL = r'"(?:[^"]|"")*"|[^"\t\n]*'
_NEXT_CELL = re.compile(rf"\t({_CELL})")
_SPREADSHEET_ROW = re.compile(rf"(?:{_CELL})(?:\t(?:{_CELL}))*")


_Rows = Iterator[tuple[int, list[str]]]
"""Each row is the number of the line where it starts, and its cells."""


def read_delimited(path: Path, request: Request) -> Iterator[Record]:
    """Yield the records of a table. A row without any text is none."""
    rows = (Row(n, cells) for n, cells in _rows(path, request.encoding) if "".join(cells).strip())
    return read_columns(str(path), rows, request, is_delimited=True)


def _rows(path: Path, encoding: str | None) -> _Rows:
    def lines() -> Iterator[str]:
        return read_lines(path, encoding)

    sample = list(islice((line for line in lines() if line.strip()), _SAMPLE))

    def mostly(mark: str) -> bool:
        return 2 * sum(mark in line for line in sample) > len(sample)

    is_csv = format_of(path) == "csv"
    if mostly("|||") and not is_csv:
        return enumerate((line.split("|||") for line in lines()), 1)
    if is_csv and not mostly("\t"):
        return _csv_rows(path, lines(), _delimiter(sample))
    return _tab_rows(path, lines)


def _delimiter(sample: list[str]) -> str:
    if sample and re.fullmatch("sep=.", sample[0]):  # Excel's own way to say it
        return sample[0][-1]

    def fit(mark: str) -> tuple[int, bool]:
        """Count the rows that agree in width. A mark that a space follows is running text."""
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            for cells in csv.reader(lines, delimiter=mark, strict=True, skipinitialspace=True):
                widths[len(cells)] += len(cells) > 1
        is_prose = all(line.count(mark) == line.count(f"{mark} ") for line in lines)
        return max(widths.values(), default=0), not is_prose

    lines = [line.replace("\r", " ") + "\n" for line in sample]
    best = max(";|,", key=fit)
    return best if fit(best)[0] else ","


def _tab_rows(path: Path, lines: Callable[[], Iterator[str]]) -> _Rows:
    """Undo only a spreadsheet's quoting, as in most tab-separated corpora a quote is text.

    That takes the whole file to tell, so a dialect that is guessed from a sample will not do.
    """
    if not _is_quoted_throughout(lines()):
        return enumerate((line.split("\t") for line in lines()), 1)
    return _csv_rows(path, lines(), "\t")


def _records(lines: Iterator[str]) -> Iterator[str]:
    """Join lines while a quote is open."""
    for record in lines:
        if record.count('"') % 2:
            for line in islice(lines, _LINES_IN_A_CELL):
                record = f"{record}\n{line}"
                if line.count('"') % 2:
                    break
        yield record


def _is_quoted_throughout(lines: Iterator[str]) -> bool:
    """Tell whether every quote in the file follows a spreadsheet's rules, for its reasons.

    A cell such as "Yes." alone proves nothing: it may be a quotation. Nor do two stray quotes that
    happen to enclose a tab, unless the rows are then equally wide.
    """
    all_quoted, marks, widths = True, set[str](), set[int]()
    for record in filter(str.strip, _records(lines)):
        if not _SPREADSHEET_ROW.fullmatch(record):
            return False
        cells = _NEXT_CELL.findall(f"\t{record}")
        widths.add(len(cells))
        for cell in filter(None, cells):
            all_quoted &= cell[0] == '"'
            marks |= set(cell[1:-1]) & set('"\n\t,;') if cell[0] == '"' else set()
    is_uneven = len(widths) > 1 or widths == {1} or "\n" in marks
    is_stray = "\t" in marks and '"' not in marks and is_uneven
    return (all_quoted or bool(marks)) and not is_stray


def _csv_rows(path: Path, lines: Iterable[str], delimiter: str) -> _Rows:
    # The csv module ends a row at a carriage return.
    whole = (line.replace("\r", " ") + "\n" for line in lines)
    is_csv = delimiter != "\t"
    reader = csv.reader(whole, delimiter=delimiter, strict=True, skipinitialspace=is_csv)
    number, width = 1, None
    try:
        for cells in reader:
            if number == 1 and cells[:1] == ["sep="]:
                cells = []
            if is_csv and width is None and sum(map(bool, cells)) > 1:
                width = len(cells)
            # A further column would be ignored, and with it the rest of a sentence.
            if width and (any(cells[width:]) or (any(cells) and 1 < len(cells) < width)):
                raise csv.Error(f"{len(cells)} columns, where the first row has {width}")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}, is not valid CSV ({error}); put quotes around each cell that "
            f"holds '{delimiter}' or a quote, and double the quotes inside it"
        ) from None
