"""What the layouts share: finding files at any depth, and reading two of them side by side."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.sources import Source, plain_name
from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Pair, fold

Row = tuple[str, Pair, tuple[str, str]]
"""A split, a pair, and a sentence with its translation."""


class Files:
    """Those under `folder`. `origin` is what the user calls it."""

    def __init__(self, folder: Path, origin: Path) -> None:
        self.origin = origin
        self.paths = {
            "/" + plain_name(path.relative_to(folder.parent).as_posix()): path
            for path in sorted(folder.rglob("*"), key=lambda path: (len(path.parts), path))
            if path.is_file()
        }

    def find(self, name: str) -> Path | None:
        """The least deep file whose path ends in `name`, whatever its case or compression."""
        return next((p for key, p in self.paths.items() if key.endswith(f"/{fold(name)}")), None)

    def require(self, name: str) -> Path:
        path = self.find(name)
        if path is None:
            raise UserError(f"{self.origin} has no {name}; is it the right corpus, and whole?")
        return path

    def side_by_side(self, pattern: str, pair: Pair) -> Iterator[tuple[str, str]]:
        """`pattern` has ``{}`` where the language stands."""
        paths = tuple(self.require(pattern.format(language)) for language in pair)
        return Source(paths, pair).read(pair, None)

    def splits(self, patterns: dict[str, str], pair: Pair) -> Iterator[Row]:
        for split, pattern in patterns.items():
            yield from ((split, pair, row) for row in self.side_by_side(pattern, pair))
