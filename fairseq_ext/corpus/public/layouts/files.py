"""What the layouts share: finding files at any depth, and reading two of them side by side."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_ext.corpus.filenames import plain_name
from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.corpus.sources import Source
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair, fold

Row = tuple[str, Pair, Record]
"""A row holds a split, a pair, and a record, which the corpus's protocol may drop."""


class Files:
    """The files under `folder`, or else `paths`. `origin` is what the user calls the corpus."""

    def __init__(self, folder: Path, origin: Path, paths: Iterable[Path] | None = None) -> None:
        self.origin = origin
        found = filter(Path.is_file, folder.rglob("*")) if paths is None else paths
        self.paths = {
            plain_name(path.absolute().as_posix()): path
            for path in sorted(found, key=lambda path: (len(path.parts), path))
        }
        self.used: set[Path] = set()

    def find(self, name: str) -> Path | None:
        """Find the least deep file whose path ends in `name`, in any case or compression."""
        return next((p for key, p in self.paths.items() if key.endswith(f"/{fold(name)}")), None)

    def has(self, patterns: Iterable[str], pair: Pair) -> bool:
        return all(self.find(p.format(language)) for p in patterns for language in pair)

    def require(self, name: str) -> Path:
        path = self.find(name)
        if path is None:
            raise UserError(f"{self.origin} has no {name}; is it the right corpus, and whole?")
        self.used.add(path)
        return path

    def side_by_side(self, pattern: str, pair: Pair) -> Iterator[Record]:
        """Read the two files that `pattern` names, with ``{}`` standing for the language."""
        paths = tuple(self.require(pattern.format(language)) for language in pair)
        return Source(paths, Request(pair)).read(pair, None)

    def splits(self, patterns: dict[str, str], pair: Pair) -> Iterator[Row]:
        for split, pattern in patterns.items():
            yield from ((split, pair, row) for row in self.side_by_side(pattern, pair))
