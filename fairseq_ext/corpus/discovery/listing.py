"""The files that `prepare` may read: those in RAW and its archives, and those that flags name."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePath

from fairseq_ext.corpus.archives import has_archive_content, is_archive, unpack
from fairseq_ext.corpus.options import expand
from fairseq_ext.errors import UserError
from fairseq_ext.formats import databin


@dataclass(frozen=True)
class RawFile:
    path: Path
    label: PurePath
    """The path as the user knows it: from RAW, with an archive as if it were a folder."""
    is_on_top: bool = True
    """It lies in RAW itself, or anywhere in the archive that RAW is."""


class Listing:
    """The files of RAW at any depth, but for hidden ones and for those of data-bins."""

    def __init__(self, raw: Path, scratch: Path) -> None:
        if not raw.exists():
            raise UserError(f"there is no folder, archive or file at {raw}")
        self.raw, self.scratch = raw, scratch
        self._unpacked: dict[Path, Path] = {}
        self.is_one_file = raw.is_file() and not (is_archive(raw) or has_archive_content(raw))
        if self.is_one_file:
            self.files = [RawFile(path=raw, label=PurePath(raw.name))]
        elif raw.is_dir():
            self.files = list(_walk(raw, PurePath(), is_flat=False))
        else:
            self.files = list(_walk(self._unpack(raw), PurePath(), is_flat=True))

    def archives(self) -> list[RawFile]:
        return [file for file in self.files if is_archive(file.path)]

    def open(self, archive: RawFile) -> list[RawFile]:
        """Return the files of an archive, which take its place if it is among RAW's."""
        inner = list(_walk(self._unpack(archive.path), archive.label, is_flat=False))
        if archive in self.files:
            self.files = [file for file in self.files if file != archive] + inner
        return inner

    def select(self, pattern: str) -> list[RawFile]:
        """Return the files that a path, a glob or the start of a name means, in RAW or outside."""
        found = self._inside(pattern) or self._outside(pattern)
        if not found:
            for archive in self.archives():
                self.open(archive)
            found = self._inside(pattern)
        return [inner for f in found for inner in (self.open(f) if is_archive(f.path) else [f])]

    def neighbours(self, files: list[RawFile]) -> list[RawFile]:
        """Return `files` and those among which their other sides may be."""
        known = {file.path: file for file in (*self.files, *files)}
        for folder, label in {(file.path.parent, file.label.parent) for file in files}:
            for path in filter(Path.is_file, sorted(folder.iterdir())):
                known.setdefault(path, RawFile(path=path, label=label / path.name))
        return list(known.values())

    def _inside(self, pattern: str) -> list[RawFile]:
        wanted, place = PurePath(pattern).as_posix(), Path(pattern).absolute()
        exact = [
            f for f in self.files if f.label.as_posix() == wanted or f.path.absolute() == place
        ]
        globs = [f"{at}{wanted}{rest}" for at in ("", "*/") for rest in ("", "[-_./]*")]
        return exact or [f for f in self.files if any(fnmatch(str(f.label), g) for g in globs)]

    def _outside(self, pattern: str) -> list[RawFile]:
        files: list[RawFile] = []
        for path in expand(pattern):
            label = PurePath(path.name)
            files += _walk(path, label, False) if path.is_dir() else [RawFile(path, label)]
        return files

    def _unpack(self, archive: Path) -> Path:
        if archive not in self._unpacked:
            folder = self.scratch / str(len(self._unpacked)) / archive.name
            self._unpacked[archive] = unpack(archive, folder)
        return self._unpacked[archive]


def without_scratch(text: str, scratch: Path) -> str:
    """Shorten the path of each unpacked file in `text` to start with its archive's name."""
    return re.sub(rf"{re.escape(str(scratch))}[/\\]\d+[/\\]", "", text)


@contextmanager
def naming_archives(scratch: Path) -> Iterator[None]:
    """Have errors name an archive, and not the folder into which it was unpacked."""
    try:
        yield
    except UserError as error:
        raise UserError(without_scratch(str(error), scratch)) from None


def _walk(root: Path, label: PurePath, is_flat: bool) -> Iterator[RawFile]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if not _is_skipped(Path(folder, name)))
        for path in (Path(folder, name) for name in sorted(names)):
            if path.is_file() and not _is_skipped(path):
                inner = label / path.relative_to(root)
                yield RawFile(path=path, label=inner, is_on_top=is_flat or len(inner.parts) == 1)


def _is_skipped(path: Path) -> bool:
    is_data_bin = os.path.exists(path / databin.MANIFEST)  # Path.exists fails on a forbidden folder
    return is_data_bin or path.name.startswith((".", "__MACOSX", "~$"))
