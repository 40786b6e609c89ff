"""The files of one split, read as clean sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.corpus.discovery.names import format_of
from fairseq_ext.corpus.readers import READERS
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.corpus.readers.sides import read_side, read_sides
from fairseq_ext.text.languages import Language, Pair
from fairseq_ext.text.lines import clean


@dataclass(frozen=True)
class Source:
    """One file with both `languages`, or a file for each of them, in their order."""

    paths: tuple[Path, ...]
    languages: Pair
    is_named: bool = True
    """The file's name gives the order of its columns."""
    is_only_pair: bool = True
    columns: tuple[str, str] | None = None

    @property
    def parts(self) -> tuple["Source", ...]:
        return (self,)

    def read(self, pair: Pair, encoding: str | None) -> Iterator[tuple[str, str]]:
        """Yield clean sentences, in the order of `pair`."""
        if len(self.paths) == 2:
            rows = read_sides(self.paths, encoding)
        else:
            request = Request(
                languages=self.languages,
                encoding=encoding,
                is_named=self.is_named,
                is_only_pair=self.is_only_pair,
                columns=self.columns,
            )
            rows = READERS.get(format_of(self.paths[0]), READERS["txt"])(self.paths[0], request)
        for first, second in rows:
            first, second = clean(first), clean(second)
            yield (first, second) if pair == self.languages else (second, first)


@dataclass(frozen=True)
class JoinedSource:
    """Several shards or corpora that make one split."""

    parts: tuple[Source, ...]

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(path for part in self.parts for path in part.paths)

    def read(self, pair: Pair, encoding: str | None) -> Iterator[tuple[str, str]]:
        return (row for part in self.parts for row in part.read(pair, encoding))


@dataclass(frozen=True)
class TextSource:
    """The files of a split of monolingual text."""

    paths: tuple[Path, ...]

    def read(self, _: Language, encoding: str | None) -> Iterator[tuple[str]]:
        return ((clean(line),) for path in self.paths for line in read_side(path, encoding))
