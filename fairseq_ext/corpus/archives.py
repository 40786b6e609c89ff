"""Unpacking a corpus that comes as a zip or tar archive."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fairseq_ext.errors import UserError

MAX_UNPACKED_BYTES = 100 * 10**9

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)
_BLOCK = 2**20


def unpack(archive: Path, folder: Path) -> Path:
    """Write the archive's plain files into `folder`, and nothing anywhere else."""
    folder.mkdir(parents=True)

    def write(inner: PurePosixPath, content: IO[bytes]) -> None:
        path = folder.joinpath(*inner.parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)

    _visit(archive, str(archive), write)
    return folder


def check_archive(archive: Path, name: str) -> None:
    """Refuse whatever `unpack` would, and write nothing."""
    _visit(archive, name, lambda _, content: _drain(content))


def _visit(archive: Path, name: str, take: Callable[[PurePosixPath, IO[bytes]], None]) -> None:
    total = 0
    try:
        for member, size, open_member in _files(archive):
            inner = PurePosixPath(member.replace("\\", "/"))
            if inner.is_absolute() or ".." in inner.parts:
                raise UserError(f"{name} holds {member}, whose path leaves the archive's folder")
            total += size
            if total > MAX_UNPACKED_BYTES:
                raise UserError(
                    f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB; "
                    "if that is right, unpack it yourself and give the folder"
                )
            take(inner, open_member())
    except _DAMAGE:
        raise UserError(
            f"{name} is cut off, or is not a zip or tar archive; "
            "give a whole archive, or the folder that holds the text"
        ) from None


def _files(archive: Path) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    """Each file's name, its size, beyond which neither library reads, and how to open it."""
    if archive.suffix.lower() == ".zip" or zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, partial(zipped.open, entry)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if member.isfile():
                yield member.name, member.size, partial(tarred.extractfile, member)
        _drain(tarred.fileobj)  # gzip checks its sum only at the very end


def _drain(content: Any) -> None:
    while content.read(_BLOCK):
        pass
