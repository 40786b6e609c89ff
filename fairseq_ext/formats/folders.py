"""Outputs that appear whole or not at all, and folders that describe themselves."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairseq_ext.errors import UserError
from fairseq_ext.formats.versions import check_version


def read_manifest(path: Path, newest: int) -> dict[str, Any]:
    try:
        manifest = dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}); make the folder again") from None
    check_version(manifest, newest, str(path))
    return manifest


def write_manifest(path: Path, version: int, content: dict[str, Any]) -> None:
    """Write this last: it lists what is in the folder, which tells our files from the user's."""
    files = sorted(entry.name for entry in path.parent.iterdir())
    manifest = {"format_version": version, **content, "files": files}
    path.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def require_replaceable(
    path: Path, is_ours: Callable[[Path], bool] | None = None, inputs: Iterable[Path] = ()
) -> None:
    """Refuse to write over one of `inputs`, or over a file that `is_ours` does not recognise."""
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{path} is an input of this command; name another file to write")
    if is_ours is None or not (path.exists() or path.is_symlink()):
        return
    if path.is_symlink() or not path.is_file() or not is_ours(path):
        raise UserError(
            f"{path} exists and was not made by this command; move it, or name another file"
        )


@contextmanager
def replacing_file(
    path: Path, is_ours: Callable[[Path], bool] | None = None, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield a free path, whose file takes the place of `path` if the block succeeds."""
    require_replaceable(path, is_ours, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.new")
    partial.unlink(missing_ok=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(
    folder: Path, manifest: str, newest: int, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` if the block succeeds.

    Only a folder that holds `manifest` is replaced, and what the user added to it stays.
    """
    folder = folder.resolve()
    for path in inputs:
        if path.resolve().is_relative_to(folder):
            raise UserError(f"--out {folder} holds the input {path}; choose another --out")
    ours: list[str] = []
    if (folder / manifest).is_file():
        ours = [manifest, *read_manifest(folder / manifest, newest)["files"]]
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"{folder} exists and was not made by this command (it has no {manifest}); "
            "choose another --out"
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    staging = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.new")
    staging.mkdir()
    try:
        yield staging
        _swap_in(staging, folder, ours)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap_in(staging: Path, folder: Path, ours: list[str]) -> None:
    if not folder.exists():
        staging.rename(folder)
        return
    theirs = [entry.name for entry in folder.iterdir() if entry.name not in ours]
    if clashes := [name for name in theirs if (staging / name).exists()]:
        raise UserError(f"{folder / clashes[0]} is in the way; move it, or choose another --out")
    old = staging.with_suffix(".old")
    try:
        folder.rename(old)
        staging.rename(folder)
    finally:
        if not folder.exists():
            old.rename(folder)
    for name in theirs:
        (old / name).rename(folder / name)
    shutil.rmtree(old)
