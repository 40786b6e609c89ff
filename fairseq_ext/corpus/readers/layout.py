"""The one place that decides between the readings of a table, whatever its format."""

from collections.abc import Sequence

from fairseq_ext.corpus.filenames import split_called
from fairseq_ext.corpus.readers import headers
from fairseq_ext.corpus.readers.cells import (
    columns_of,
    holds_languages,
    holds_sentences,
    text_columns,
)
from fairseq_ext.corpus.readers.request import OtherLanguages, Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import split_words

_SHOWN = 30  # characters of a cell
_YES = ("true", "1", "yes")

_Places = tuple[int, int]


class UnclearColumns(UserError):
    """A table has no reading, or more than one."""


class Layout:
    """What each column of a table holds, as judged by its header and its first rows."""

    def __init__(self, name: str, header: list[str], rows: list[list[str]], request: Request):
        self.name, self.header, self.request = name, header, request
        self._columns = columns_of(rows)
        self._splits = [at for at, cells in enumerate(self._columns) if self._has_splits(at, cells)]
        self._texts = [at for at in text_columns(self._columns) if at not in self._splits]
        self.tags: list[int] = []
        """The two columns that give the languages of each row, if there are such."""
        self.places = self._choose()
        """The columns of the two languages."""
        self._splits = [at for at in self._splits if at not in self.places]
        others = [(at, cell) for at, cell in enumerate(header) if at not in self.places]
        words = [(at, split_words(cell.rpartition(".")[2])) for at, cell in others]
        self._bad = next((at for at, each in words if each == ("is", "bad", "source")), None)
        self._flags = [
            (at, split)
            for at, each in words
            if each[:1] == ("is",) and (split := split_called("".join(each[1:])))
        ]

    def split_of(self, line: int, cells: Sequence[str]) -> str | None:
        """Return the split that a row gives itself, by its name or by a flag such as is_test."""
        if not (self._splits or self._flags):
            return None
        for mark in filter(None, (cells[place].strip() for place in self._splits)):
            if split := split_called(mark):
                return split
            raise UserError(
                f"{self.name}, line {line}, belongs to the split {mark[:_SHOWN]!r}; "
                "write train, valid or test in that column, or remove the column"
            )
        flags = {split: cells[place].strip().lower() in _YES for place, split in self._flags}
        unflagged = "test" if "train" in flags else None
        return next((split for split, is_set in flags.items() if is_set), unflagged)

    def is_bad_source(self, cells: Sequence[str]) -> bool:
        """Tell whether WMT24++ marks a row as one that must not be scored."""
        return self._bad is not None and cells[self._bad].strip().lower() in _YES

    def _has_splits(self, place: int, cells: list[str]) -> bool:
        heading = "".join(self.header[place : place + 1]).rpartition(".")[2].strip().lower()
        is_headed = heading in ("split", "partition") or (
            heading in ("set", "subset") and not cells
        )
        is_marked = 2 * sum(bool(split_called(cell)) for cell in cells) > len(cells)
        return is_headed or (is_marked and len(self._columns) > 2)

    def _choose(self) -> _Places:
        if self.request.columns is not None:
            first, second = map(self._named_by_user, self.request.columns)
            return first, second
        if places := self._by_language():
            return places
        by_role = self._by_role()
        places = by_role or self._by_content()
        tags = [place for place, cells in enumerate(self._columns) if holds_languages(cells)]
        if len(tags) == 2 and not set(tags) & set(self._texts):
            self.tags = tags
            return min(places), max(places)
        if not (self.request.is_named or (by_role and self.request.is_only_pair)):
            raise self._unclear("neither its name nor a header says which language is which")
        return places

    def _named_by_user(self, column: str) -> int:
        place = int(column) - 1 if column.isdecimal() else headers.column_named(column, self.header)
        if place is None or place >= max(len(self._columns), len(self.header)):
            raise self._unclear(f"it has no column {column}")
        return place

    def _by_language(self) -> _Places | None:
        pair = self.request.languages
        first, second = headers.language_columns(self.header, pair)
        if first and second and first != second:
            first, second = ([i for i in c if i in self._texts] or c for c in (first, second))
            return self._only(first, second, "several columns are headed by the same language")
        languages = headers.any_languages(self.header, self._texts, pair)
        if len(languages) > len(first + second):
            raise OtherLanguages.seen(self.name, pair, languages)
        return self._with_the_rest(first, second)

    def _by_role(self) -> _Places | None:
        """A column headed ``source`` may only say where each row came from."""
        first, second = (
            [i for i in places if i in self._texts or len(self.header) == 2]
            for places in headers.role_columns(self.header)
        )
        if first and second:
            return self._only(first, second, "several columns are headed as the same side")
        return self._with_the_rest(first, second)

    def _only(self, first: list[int], second: list[int], otherwise: str) -> _Places:
        if len(first + second) > 2:
            raise self._unclear(otherwise)
        return first[0], second[0]

    def _with_the_rest(self, first: list[int], second: list[int]) -> _Places | None:
        """Where the header places one side, the other is the only remaining column of text."""
        rest = [place for place in self._texts if place not in first + second]
        if len(first + second) == len(rest) == 1 and self.request.is_named:
            return (first or rest)[0], (second or rest)[0]
        return None

    def _by_content(self) -> _Places:
        """Without a header, ids and then names may follow a pair, as in Europarl."""
        texts, columns = self._texts, self._columns
        has_rival = any(self.header or p == 2 or holds_sentences(columns[p]) for p in texts[2:])
        if len(texts) == 2 or (texts[:2] == [0, 1] and not has_rival):
            return texts[0], texts[1]
        if len(columns) == 2 and texts and not all(columns):
            return 0, 1  # a test set may lack its references
        raise self._unclear(f"{len(texts)} of its columns hold sentences")

    def _unclear(self, reason: str) -> UnclearColumns:
        seen = []
        for place, cells in enumerate(self._columns[:12]):
            heading = "".join(f" ({name})" for name in self.header[place : place + 1] if name)
            seen.append(f"{place + 1}{heading}: {''.join(cells[:1])[:_SHOWN]!r}")
        first, second = self._texts[-2:] if len(self._texts) > 1 else (0, 1)
        source, target = self.request.languages
        return UnclearColumns(
            f"cannot tell where {self.name} has {source} and {target}: {reason}. Its columns "
            f"start with {', '.join(seen)}. Choose with --columns, by heading or number, "
            f"as in --columns {source}={first + 1},{target}={second + 1}"
        )
