"""Tells our files from the user's, by one rule: a file is ours if its checksum is on record.

A folder that a command writes whole has the record in its manifest. A lone file, such as a chart,
has it in the hidden `LEDGER` beside it. A link is never ours, since no command makes one.
"""

from collections.abc import Mapping
from os.path import lexists
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.digests import file_digest

LEDGER = ".fairseq-ext.sha256"


def files_in(folder: Path) -> list[str]:
    """List the files at any depth by their paths within `folder`."""
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir())


def checksums_in(folder: Path) -> dict[str, str]:
    return {name: file_digest(folder / name) for name in files_in(folder)}


def written_files(folder: Path, *records: Mapping[str, str]) -> set[str]:
    """List the files in `folder` of which `records` hold a checksum, and refuse an edited one."""
    folder, found = folder.resolve(), set()
    for name in sorted({name for record in records for name in record}):
        path = folder / name
        if path.is_file() and path.resolve() == path and path.is_relative_to(folder):
            if file_digest(path) not in (record.get(name) for record in records):
                raise changed_since_written(path)
            found.add(name)
    return found


def changed_since_written(path: Path) -> UserError:
    return UserError(
        f"{path} was changed after fairseq-ext wrote it; move or delete it, or choose another --out"
    )


def is_ours(path: Path) -> bool:
    """Tell whether the ledger beside a lone file knows it as it is now."""
    ledger = path.with_name(LEDGER)
    if path.is_symlink() or not path.is_file() or not ledger.is_file():
        return False
    return _entry(path, path) in ledger.read_bytes().splitlines(keepends=True)


def require_ours(path: Path) -> None:
    if lexists(path) and not is_ours(path):
        raise UserError(
            f"{path} exists and was not made by this command, or was edited since, or is from an "
            "earlier release; move or delete it, or name another file"
        )


def enter(path: Path, content: Path) -> None:
    """Record that the file at `path` is ours while it equals the file `content`.

    The ledger only grows, so neither a kill nor a command that runs alongside loses an entry.
    """
    with path.with_name(LEDGER).open("ab") as ledger:
        ledger.write(_entry(path, content))


def _entry(path: Path, content: Path) -> bytes:
    return f"{file_digest(content)}  {path.name!a}\n".encode()
