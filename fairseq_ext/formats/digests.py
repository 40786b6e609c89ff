"""Digests of content: equal for equal files, wherever they lie and whenever they were written."""

import hashlib
import json
import os
from collections.abc import Collection
from pathlib import Path

_CHUNK = 1 << 20


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def value_digest(value: object) -> str:
    """Return the SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def visible_files(path: Path, without: Collection[Path] = ()) -> dict[str, Path]:
    """Find a folder's files by their names within it. A lone file has the name ``.``.

    Links are followed. Hidden entries are left out, and so are the entries in `without`.
    """
    if path.is_file():
        return {".": path}
    found: dict[str, Path] = {}
    seen = {each.resolve() for each in without}
    for folder, subfolders, names in os.walk(path, followlinks=True):
        seen.add(Path(folder).resolve())  # a link may lead back here
        for entries in (subfolders, names):
            visible = (name for name in entries if not name.startswith("."))
            entries[:] = sorted(n for n in visible if Path(folder, n).resolve() not in seen)
        files = filter(Path.is_file, (Path(folder, name) for name in names))
        found |= {file.relative_to(path).as_posix(): file for file in files}
    return found


def content_digest(files: dict[str, Path]) -> str:
    """Return one digest for the names and the content of some of `visible_files`."""
    return value_digest({name: file_digest(path) for name, path in files.items()})
