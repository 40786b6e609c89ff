"""Finds the files of each pair and split in a RAW folder, and reads them as sentence pairs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat, zip_longest
from pathlib import Path

from fairseq_ext.corpus import manythings
from fairseq_ext.corpus.archives import unpack
from fairseq_ext.corpus.tables import read_table
from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Language, Pair, fold
from fairseq_ext.formats.lines import clean, read_lines

_SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "dev", "val"), "test": ("test",)}


def plain_name(name: str) -> str:
    """The form in which names are equal whatever their case or compression."""
    return re.sub(r"\.(gz|xz)$", "", fold(name))


@dataclass(frozen=True)
class Source:
    """One table, or a file for each language; either way in the order of `languages`."""

    paths: tuple[Path, ...]
    languages: Pair

    def read(self, pair: Pair, encoding: str | None) -> Iterator[tuple[str, str]]:
        """Clean sentences, in the order of `pair`."""
        if len(self.paths) == 1:
            rows = read_table(self.paths[0], self.languages, encoding)
        else:
            rows = self._side_by_side(encoding)
        for first, second in rows:
            first, second = clean(first), clean(second)
            yield (first, second) if pair == self.languages else (second, first)

    def _side_by_side(self, encoding: str | None) -> Iterator[tuple[str, str]]:
        """Editors leave blank lines at the end of a file; those pair with nothing."""
        counts, unmatched, waiting_blanks = [0, 0], False, 0
        for lines in zip_longest(*(read_lines(path, encoding) for path in self.paths)):
            counts = [count + (line is not None) for count, line in zip(counts, lines, strict=True)]
            if not any(line and line.strip() for line in lines):
                waiting_blanks += 1
            elif None in lines:
                unmatched = True
            else:
                yield from repeat(("", ""), waiting_blanks)
                yield lines[0], lines[1]
                waiting_blanks = 0
        if unmatched:
            raise UserError(
                f"{self.paths[0]} has {counts[0]} lines, but {self.paths[1]} has {counts[1]}; "
                "the two sides must match line for line"
            )


@dataclass(frozen=True)
class TextSource:
    """One file of monolingual text."""

    paths: tuple[Path]

    def read(self, _: Language, encoding: str | None) -> Iterator[tuple[str]]:
        return ((clean(line),) for line in read_lines(self.paths[0], encoding))


class RawFolder:
    """Names match whatever their case or compression. Archives are unpacked into `scratch`."""

    def __init__(self, raw: Path, scratch: Path) -> None:
        if not raw.exists():
            raise UserError(f"there is no folder or archive at {raw}")
        self.raw, self.scratch = raw, scratch
        self._unpacked: dict[Path, Path] = {}
        if raw.is_dir():
            files = [path for path in raw.iterdir() if path.is_file()]
        else:
            files = [path for path in self._unpack(raw).rglob("*") if path.is_file()]
        self.files: dict[str, list[Path]] = {}
        for path in sorted(files):
            self.files.setdefault(plain_name(path.name), []).append(path)

    def sources(self, pair: Pair) -> dict[str, Source]:
        """By split. Only ``train`` is sure to be there."""
        found = {split: self._find(names, pair) for split, names in _SPLIT_NAMES.items()}
        found["train"] = found["train"] or self._find_manythings(pair)
        if found["train"] is None:
            names = [path.name for paths in self.files.values() for path in paths]
            raise UserError(
                f"{self.raw} has no training text for {pair}. Name it train.{pair}.{pair.source} "
                f"and train.{pair}.{pair.target}, or train.{pair.source} and train.{pair.target}, "
                f"or train.{pair}.tsv, .csv or .txt. Found: {', '.join(names[:12]) or 'no files'}"
                + (", ..." if len(names) > 12 else "")
            )
        return {split: source for split, source in found.items() if source is not None}

    def text_sources(self, language: str, is_only_language: bool) -> dict[str, TextSource]:
        """By split. The only language may go unnamed, as in ``train.txt`` or ``ptb.train.txt``."""
        found = {}
        for split, names in _SPLIT_NAMES.items():
            stem = rf"(\w+\.)?({'|'.join(names)})"
            patterns = [rf"{stem}\.{fold(language)}(\.txt)?", rf"{stem}(\.(txt|tokens|raw))?"]
            for pattern in patterns if is_only_language else patterns[:1]:
                paths = [
                    p for name, ps in self.files.items() if re.fullmatch(pattern, name) for p in ps
                ]
                if len(paths) > 1:
                    raise _ambiguous(*paths[:2])
                if paths:
                    found[split] = TextSource((paths[0],))
                    break
        if "train" not in found:
            raise UserError(
                f"{self.raw} has no training text in {language}; name it train.{language}"
            )
        return found

    def _find(self, splits: tuple[str, ...], pair: Pair) -> Source | None:
        """Files named for this direction come first, then the reverse, then bare languages."""
        lone: list[Path] = []
        for order, named in ((pair, True), (pair.reversed(), True), (pair, False)):
            found = []
            for split in splits:
                stem = f"{split}.{order}" if named else split
                sides = [self._file(f"{stem}.{language}") for language in order]
                present = tuple(path for path in sides if path is not None)
                if len(present) == 2:
                    found.append(Source(present, order))
                elif named:
                    lone += present
                tables = (self._file(f"{stem}.{kind}") for kind in ("tsv", "csv", "txt") if named)
                found += [Source((path,), order) for path in tables if path is not None]
            if len(found) > 1:
                raise _ambiguous(found[0].paths[0], found[1].paths[0])
            if found:
                return found[0]
        if lone:
            raise UserError(f"{lone[0]} has no partner: {pair} needs a file for each language")
        return None

    def _find_manythings(self, pair: Pair) -> Source | None:
        language = manythings.foreign_language(pair)
        if language is None:
            return None
        for code in manythings.codes(language):
            table, archive = self._file(f"{code}.txt"), self._file(f"{code}-eng.zip")
            if table is None and archive is not None:
                table = next(self._unpack(archive).rglob(f"{code}.txt"), None)
            if table is not None:
                return Source((table,), pair if pair.target == language else pair.reversed())
        return None

    def _file(self, name: str) -> Path | None:
        paths = self.files.get(fold(name), [])
        if len(paths) > 1:
            raise _ambiguous(*paths[:2])
        return paths[0] if paths else None

    def _unpack(self, archive: Path) -> Path:
        if archive not in self._unpacked:
            folder = self.scratch / str(len(self._unpacked)) / archive.name
            self._unpacked[archive] = unpack(archive, folder)
        return self._unpacked[archive]


def _ambiguous(first: Path, second: Path) -> UserError:
    return UserError(f"both {first} and {second} could be the same split; remove or rename one")
