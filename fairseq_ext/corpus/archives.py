"""Unpacks a corpus that comes as a zip or tar archive."""

import gzip
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from fairseq_ext.errors import UserError

if sys.version_info >= (3, 12):
    import tarfile
else:  # only later patch releases of these have extraction filters
    from backports import tarfile

MAX_UNPACKED_BYTES = 100 * 10**9
SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def has_archive_content(path: Path) -> bool:
    """Recognise an archive that lost its suffix, as downloads do. An .xlsx is not meant."""
    if path.suffix.lower() in (".xlsx", ".xlsm", ".docx", ".ods", ".odt"):
        return False
    try:
        return zipfile.is_zipfile(path) or tarfile.is_tarfile(path)
    except _DAMAGE:
        return False


def unpack(archive: Path, folder: Path, name: str | None = None) -> Path:
    """Write the archive's plain files into `folder`. Messages call the archive `name`."""
    name = name or str(archive)
    folder.mkdir(parents=True)
    try:
        if archive.suffix.lower() == ".zip" or zipfile.is_zipfile(archive):
            _unzip(archive, folder, name)
        else:
            _untar(archive, folder, name)
    except tarfile.FilterError as error:
        raise UserError(
            f"{name} holds {error.tarinfo.name}, whose path leaves the archive's folder"
        ) from None
    except _DAMAGE:
        raise UserError(
            f"{name} is cut off, or is not a zip or tar archive; "
            "give a whole archive, or the folder that holds the text"
        ) from None
    return folder


def check_archive(archive: Path, name: str) -> None:
    """Refuse whatever `unpack` would, and leave nothing behind."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        unpack(archive, Path(scratch, "unpacked"), name)


def _unzip(archive: Path, folder: Path, name: str) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _check_room((entry.file_size for entry in zipped.infolist()), name, folder)
        for entry in zipped.infolist():
            entry.filename = entry.filename.replace("\\", "/")  # as some Windows tools write it
            tarfile.data_filter(tarfile.TarInfo(entry.filename), str(folder))
        try:
            zipped.extractall(folder)
        except (RuntimeError, NotImplementedError) as error:  # a password, or a rare compression
            raise UserError(
                f"cannot unpack {name} ({error}); unpack it yourself and give the folder"
            ) from None


def _untar(archive: Path, folder: Path, name: str) -> None:
    with tarfile.open(archive) as tarred:
        _check_room((member.size for member in tarred), name, folder)
        files = [member for member in tarred if member.isfile()]
        while tarred.fileobj.read(2**20):  # gzip checks its sum only at the very end
            pass
        tarred.extractall(folder, files, filter="data")


def check_size(sizes: Iterable[int], name: str, limit: int, way_out: str) -> None:
    """Refuse an archive at the first member that takes it past `limit` bytes."""
    if any(total > limit for total in accumulate(sizes)):
        raise UserError(f"{name} unpacks to more than the limit of {limit / 1e9:.3g} GB; {way_out}")


def _check_room(sizes: Iterable[int], name: str, folder: Path) -> None:
    free = shutil.disk_usage(folder).free
    way_out = "if that is right, unpack it yourself and give the folder"
    if free < MAX_UNPACKED_BYTES:
        way_out = "that is all the free space on the disk, so make room or choose another --out"
    check_size(sizes, name, min(free, MAX_UNPACKED_BYTES), way_out)
