"""Tables of parallel text: separated by tabs, commas, semicolons or ``|||``."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from babel import Locale, UnknownLocaleError

from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Pair, fold
from fairseq_ext.formats.lines import read_lines

Row = tuple[int, list[str]]
"""A line number, and the cells of the row that starts there."""

_HEADER_WITHIN = 6  # rows; above a header there may be a title
_LINES_IN_A_CELL = 20
_QUOTED = r'"(?:[^"\t]|"")*"'
_SPREADSHEET_ROW = re.compile(rf'(?:{_QUOTED}|[^"\t\n]*)(?:\t(?:{_QUOTED}|[^"\t\n]*))*')
_ROLES = ({"source", "src"}, {"target", "tgt", "trg", "translation"})


def read_table(path: Path, columns: Pair, encoding: str | None) -> Iterator[tuple[str, str]]:
    """The texts of the `columns` languages: the first two cells, unless a header places them."""
    rows = (row for row in _rows(path, encoding) if any(cell.strip() for cell in row[1]))
    top = list(islice(rows, _HEADER_WITHIN))
    first, second, start = _find_header(top, columns)
    for number, cells in chain(top[start:], rows):
        if len(cells) <= max(first, second):
            raise UserError(
                f"{path}, line {number}, has {len(cells)} of the {max(first, second) + 1} columns "
                "that it needs; restore the separator, or remove the line"
            )
        yield cells[first], cells[second]


def _find_header(top: list[Row], columns: Pair) -> tuple[int, int, int]:
    """The column of each language, and the first row of text."""
    for labels in ([_names(language) for language in columns], _ROLES):
        for index, (_, cells) in enumerate(top):
            folded = [fold(cell.strip()) for cell in cells]
            places = [[i for i, cell in enumerate(folded) if cell in names] for names in labels]
            if all(places) and places[0][0] != places[1][0]:
                return places[0][0], places[1][0], index + 1
    return 0, 1, 0


def _names(language: str) -> set[str]:
    """How a header may call a language: ``es``, ``spa``, ``Spanish``, ``Español``."""
    from babel.core import get_global

    codes = [code for code, short in get_global("language_aliases").items() if short == language]
    try:
        locale = Locale.parse(language)
        names = [locale.english_name, locale.display_name]
    except (UnknownLocaleError, ValueError):
        names = []
    return {fold(name) for name in (language, *codes, *names) if name}


def _rows(path: Path, encoding: str | None) -> Iterator[Row]:
    def lines() -> Iterator[str]:
        return read_lines(path, encoding)

    sample = list(islice((line for line in lines() if line.strip()), 50))

    def mostly(mark: str) -> bool:
        return 2 * sum(mark in line for line in sample) > len(sample)

    is_csv = ".csv" in (suffix.lower() for suffix in path.suffixes)
    if mostly("|||") and not is_csv:
        return enumerate((line.split("|||") for line in lines()), 1)
    if is_csv and not mostly("\t"):
        return _csv_rows(path, lines(), _delimiter(sample))
    return _tab_rows(lines)


def _tab_rows(lines: Callable[[], Iterator[str]]) -> Iterator[Row]:
    """In most tab-separated corpora a quote is text. Only a spreadsheet's quoting is undone."""
    if not _is_quoted_throughout(lines()):
        return enumerate((line.split("\t") for line in lines()), 1)
    return (
        (number, [c[1:-1].replace('""', '"') if c[:1] == '"' else c for c in record.split("\t")])
        for number, record in _records(lines())
    )


def _records(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Join lines while a quote is open."""
    numbered = enumerate(lines, 1)
    for number, record in numbered:
        if record.count('"') % 2:
            for _, line in islice(numbered, _LINES_IN_A_CELL):
                record = f"{record}\n{line}"
                if line.count('"') % 2:
                    break
        yield number, record


def _is_quoted_throughout(lines: Iterable[str]) -> bool:
    """Does every quote in the file follow a spreadsheet's rules, and for a spreadsheet's reasons?

    A cell such as "Yes." alone proves nothing: it may be a quotation.
    """
    all_quoted, has_reason = True, False
    for _, record in _records(lines):
        if not _SPREADSHEET_ROW.fullmatch(record):
            return False
        for cell in filter(None, record.split("\t")):
            is_quoted = cell[0] == '"'
            all_quoted &= is_quoted
            has_reason |= is_quoted and any(mark in cell[1:-1] for mark in '"\n,;')
    return all_quoted or has_reason


def _delimiter(sample: list[str]) -> str:
    """The one that gives the most rows the same number of cells, above one."""
    if sample and re.fullmatch("sep=.", sample[0]):
        return sample[0][-1]

    def agreement(delimiter: str) -> int:
        rows = csv.reader((line.replace("\r", " ") for line in sample), delimiter=delimiter)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    # On a tie the rarer mark in running text is the likelier separator.
    return max("|;,", key=agreement)


def _csv_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    # The csv module ends a row at a carriage return.
    whole = (line.replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(whole, delimiter=delimiter, strict=True, skipinitialspace=True)
    number, width = 1, None
    try:
        for cells in reader:
            if number == 1 and cells[:1] == ["sep="]:
                cells = []
            if width is None and sum(map(bool, cells)) > 1:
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
