"""The files of one split, read as records of clean sentences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_ext.corpus.readers.fields import read_items
from fairseq_ext.corpus.readers.gettext import read_gettext
from fairseq_ext.corpus.readers.json_items import json_items
from fairseq_ext.corpus.readers.kinds import Kind, kind_of
from fairseq_ext.corpus.readers.parquet import parquet_items
from fairseq_ext.corpus.readers.record import OTHER_LANGUAGES, Record
from fairseq_ext.corpus.readers.request import OtherLanguages, Request
from fairseq_ext.corpus.readers.sides import read_side, read_sides
from fairseq_ext.corpus.readers.tables import read_delimited
from fairseq_ext.corpus.readers.tmx import read_tmx
from fairseq_ext.corpus.readers.wmt_xml import read_wmt_xml
from fairseq_ext.corpus.readers.workbook import read_workbook
from fairseq_ext.corpus.readers.xliff import read_xliff
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Language, Pair
from fairseq_ext.text.lines import MAX_LINE, clean

_READERS: dict[Kind, Callable[[Path, Request], Iterator[Record]]] = {
    Kind.LINES: read_delimited,
    Kind.TABLE: read_delimited,
    Kind.JSON: lambda path, request: read_items(path, json_items(path, request.encoding), request),
    Kind.PARQUET: lambda path, request: read_items(path, parquet_items(path), request),
    Kind.WORKBOOK: read_workbook,
    Kind.GETTEXT: read_gettext,
    Kind.TMX: read_tmx,
    Kind.XLIFF: read_xliff,
    Kind.WMT_XML: read_wmt_xml,
}
"""The reader of each kind of file that can hold both languages."""


@dataclass(frozen=True)
class Source:
    """One file with both languages of `request`, or a file for each of them, in their order."""

    paths: tuple[Path, ...]
    request: Request
    reference_side: int = 1
    """The side of which any paths after the first two are further references."""

    @property
    def parts(self) -> tuple["Source", ...]:
        return (self,)

    def read(self, pair: Pair, encoding: str | None) -> Iterator[Record]:
        """Yield every record, with its sides in the order of `pair`."""
        found, has_pair, is_reversed = set[str](), False, pair != self.request.languages
        for record in self._records(encoding):
            if record.fault == OTHER_LANGUAGES:
                found.update(record.found)
            else:
                has_pair = True
            yield _cleaned(self.paths[0], record.reversed() if is_reversed else record)
        if found and not has_pair:
            raise OtherLanguages.seen(self.paths[0], pair, found)

    def _records(self, encoding: str | None) -> Iterator[Record]:
        if len(self.paths) > 1:
            return read_sides(self.paths, encoding, self.reference_side)
        path = self.paths[0]
        if (kind := kind_of(path)) not in _READERS:
            raise UserError(f"{path} holds one language; put the other one's file beside it")
        return _READERS[kind](path, replace(self.request, encoding=encoding))


@dataclass(frozen=True)
class JoinedSource:
    """Several shards or corpora that make one split."""

    parts: tuple[Source, ...]

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(path for part in self.parts for path in part.paths)

    def read(self, pair: Pair, encoding: str | None) -> Iterator[Record]:
        return (record for part in self.parts for record in part.read(pair, encoding))


@dataclass(frozen=True)
class TextSource:
    """The files of a split of monolingual text."""

    paths: tuple[Path, ...]

    def read(self, _: Language, encoding: str | None) -> Iterator[Record]:
        for path in self.paths:
            for entry in read_side(path, encoding):
                yield _cleaned(path, Record((entry.text,), entry.fault, entry.split))


def _cleaned(path: Path, record: Record) -> Record:
    texts, further = record.texts, record.further
    for text in texts:
        if len(text) > MAX_LINE:
            raise UserError(
                f"{path} has a text that is longer than the limit of {MAX_LINE:,} characters; "
                "put one sentence or paragraph in each"
            )
        if "\0" in text:
            raise UserError(f"{path} holds a NUL character in {text[:80]!r}; remove it")
    if any(further):
        further = tuple(tuple(map(clean, side)) for side in further)
    return Record(tuple(map(clean, texts)), record.fault, record.split, further, (), record.line)
