"""Excel's workbooks, in which each sheet is a table."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

from fairseq_ext.corpus.archives import check_size
from fairseq_ext.corpus.filenames import split_called
from fairseq_ext.corpus.readers.columns import Row, read_columns
from fairseq_ext.corpus.readers.layout import UnclearColumns
from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.corpus.readers.request import OtherLanguages, Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import open_bytes

MAX_WORKBOOK_BYTES = 2 * 10**9
"""A workbook may unpack to so much. Its strings are held in memory."""


def read_workbook(path: Path, request: Request) -> Iterator[Record]:
    """Read each sheet that holds the pair. One that is called ``test`` is that split."""
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise UserError(f"{path} needs openpyxl: pip install '.[xlsx]' in the checkout") from None

    with open_bytes(path) as stream:
        with _naming_damage(path), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not read
            sizes = (member.file_size for member in ZipFile(stream).infolist())
            check_size(sizes, str(path), MAX_WORKBOOK_BYTES, "save its sheets as CSV")
            book = load_workbook(stream, read_only=True, data_only=True)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
            filled = [sheet for sheet in book.worksheets if any(_rows(path, sheet.values))]
            objections = []
            for sheet in filled:
                name, split = f"{path} (sheet {sheet.title})", split_called(sheet.title)
                # One sheet of several may hold notes or another pair, so only a header can tell.
                is_sure = len(filled) == 1 or split is not None
                asked = request if is_sure else replace(request, is_named=False, is_only_pair=False)
                try:
                    yield from read_columns(name, _rows(path, sheet.values, split), asked)
                except (UnclearColumns, OtherLanguages) as objection:
                    objections.append(objection)
                    if is_sure or len(objections) == len(filled):
                        raise objections[0] from None
                    fault = f"on the sheet {sheet.title}, whose header does not name the pair"
                    yield from (Record(fault=fault) for _ in _rows(path, sheet.values))


def _rows(path: Path, values: Iterable[tuple], split: str | None = None) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    with _naming_damage(path):
        for number, row in enumerate(values, 1):
            cells = ["" if value is None else unescape(str(value)) for value in row]
            if any(map(str.strip, cells)):
                yield Row(number, cells, split)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise UserError(
            f"{path} is cut off, has a password or is not a workbook ({error}); "
            "save it again, as .xlsx or CSV"
        ) from None
