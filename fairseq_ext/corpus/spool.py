"""The cleaned text of a pair or a language, parked on disk so that memory does not grow with it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from fairseq_ext.formats.folders import replacing_file
from fairseq_ext.text.languages import Language, Pair

Sentences = tuple[str, ...]
"""A row holds a source sentence and its translation, or a sentence alone."""


class Spool:
    def __init__(self, pair: Pair | Language, folder: Path) -> None:
        self.pair = pair
        self.folder = folder
        self.sizes: dict[str, int] = {}
        """How many rows each written split has."""
        self.carved: list[str] = []
        self.read_count = 0
        """How many records were read. Each is in a split, or is counted in `dropped`."""
        self.further: dict[str, list[tuple[Sentences, ...]]] = {}
        """The further references of each side, for each row of a held-out split that was read."""
        self.set_aside: list[Sentences] = []
        """Rows that the corpus holds out, though they are in none of our splits."""
        self.dropped: Counter[str] = Counter()
        """How many rows were dropped for each reason."""
        self.first: dict[str, Sentences] = {}
        """The row with which each split was first written."""
        self.files: dict[str, list[str]] = {}

    def write(self, split: str, rows: Iterable[Sentences]) -> None:
        """Write or replace a split. `rows` may come from reading that same split."""
        size = 0
        with (
            replacing_file(self._path(split)) as partial,
            partial.open("w", encoding="utf-8", newline="\n") as file,
        ):
            for row in rows:
                file.write("\t".join(row) + "\n")
                size += 1
                self.first.setdefault(split, row)
        self.sizes[split] = size

    def read(self, split: str) -> Iterator[Sentences]:
        with self._path(split).open(encoding="utf-8", newline="\n") as file:
            for line in file:
                yield tuple(line[:-1].split("\t"))

    def further_references(self, split: str, side: int) -> list[Sentences]:
        """Return each further reference of a side, with a text for every row, empty or not."""
        texts = (row[side] for row in self.further.get(split, ()))
        return [each for each in zip_longest(*texts, fillvalue="") if any(each)]

    def _path(self, split: str) -> Path:
        return self.folder / f"{split}.{self.pair}"
