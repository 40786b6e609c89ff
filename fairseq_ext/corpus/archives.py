"""Unpacking a corpus that comes as a zip or tar archive."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from fairseq_ext.errors import UserError

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


def unpack(archive: Path, folder: Path) -> Path:
    """Write the archive's plain files into `folder`, and nothing anywhere else."""
    folder.mkdir(parents=True)
    try:
        for name, content in _files(archive):
            inner = PurePosixPath(name.replace("\\", "/"))
            if inner.is_absolute() or ".." in inner.parts:
                raise UserError(f"{archive} holds {name}, whose path leaves the archive's folder")
            path = folder.joinpath(*inner.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
    except _DAMAGE:
        raise UserError(
            f"{archive} is cut off, or is not a zip or tar archive; "
            "give a whole archive, or the folder that holds the text"
        ) from None
    return folder


def _files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix.lower() == ".zip" or zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, zipped.open(entry)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            content = tarred.extractfile(member) if member.isfile() else None
            if content is not None:
                yield member.name, content
