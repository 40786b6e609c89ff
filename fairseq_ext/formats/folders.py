"""Outputs that appear whole or not at all, and folders that describe themselves.

One rule holds for every command: it touches neither its inputs nor a file that it did not write.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from os.path import lexists
from pathlib import Path
from typing import Any

from fairseq_ext.errors import UserError
from fairseq_ext.formats import ownership
from fairseq_ext.formats.digests import file_digest
from fairseq_ext.formats.staging import explaining_failed_writes, staging_for
from fairseq_ext.formats.versions import check_version

_UNFINISHED = "unfinished"


def read_manifest(path: Path, newest: int) -> dict[str, Any]:
    manifest = _parse_manifest(path, newest)
    if manifest.get(_UNFINISHED):
        raise UserError(f"the command that wrote {path.parent} was cut short; run it again")
    return manifest


def _parse_manifest(path: Path, newest: int) -> dict[str, Any]:
    try:
        manifest = dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}); make the folder again") from None
    check_version(manifest, newest, str(path))
    return manifest


def write_manifest(path: Path, version: int, content: Mapping[str, object]) -> None:
    """Write this last: it lists what is in the folder, which tells our files from the user's."""
    folder = path.parent
    listing = {
        "files": sorted(entry.name for entry in folder.iterdir()),
        "checksums": ownership.checksums_in(folder),
    }
    path.write_text(_as_json({"format_version": version, **content, **listing}), encoding="utf-8")


def write_json(path: Path, content: Mapping[str, object]) -> None:
    with replacing_file(path) as partial:
        partial.write_text(_as_json(content), encoding="utf-8")


def _as_json(content: Mapping[str, object]) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a free path, whose file takes the place of `path` if the block succeeds."""
    partial = path.with_name(f".{path.name}.new")
    with explaining_failed_writes(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Like `replacing_file`, for a path that the user chose: only a file of ours is replaced."""
    ownership.require_ours(path)
    with replacing_file(path) as partial:
        yield partial
        ownership.enter(path, partial)


@contextmanager
def replacing(
    folder: Path, manifest: str, newest: int, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty folder, whose files replace ours in `folder` if the block succeeds.

    Only a folder that holds `manifest` is replaced, and what the user added to it stays where it
    is. `inputs` are the files and folders that the command reads.
    """
    folder = folder.resolve()
    _spare_inputs(inputs, folder, _our_files(folder, manifest, newest))
    with explaining_failed_writes(folder), staging_for(folder) as staging:
        yield staging
        if folder.exists():
            _swap_in(staging, folder, manifest, newest)
        else:
            staging.rename(folder)


def require_replaceable(folder: Path, manifest: str, newest: int) -> None:
    """Refuse now, before long work, a folder that `replacing` would refuse."""
    _our_files(folder.resolve(), manifest, newest)


def _our_files(folder: Path, manifest: str, newest: int) -> set[str]:
    """List what an earlier run wrote beside the manifest, and refuse any other folder."""
    path = folder / manifest
    if path.is_file() and not path.is_symlink():
        content = _parse_manifest(path, newest)
        if "checksums" not in content:
            raise UserError(
                f"{folder} is from an earlier release, which did not record which files are its "
                "own; move or delete it, or choose another --out"
            )
        records = content["checksums"], content.get("outgoing", {})
        return ownership.written_files(folder, *records) - {manifest}
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"{folder} exists and was not made by this command (it has no {manifest}); "
            "choose another --out"
        )
    return set()


def _spare_inputs(inputs: Iterable[Path], folder: Path, ours: set[str]) -> None:
    doomed = {folder / name for name in ours}
    for given in inputs:
        read = [given, *given.iterdir()] if given.is_dir() else [given]
        if any(path.resolve() in doomed for path in read):
            raise UserError(
                f"writing to {folder} would replace the input {given}; choose another --out"
            )


def _swap_in(staging: Path, folder: Path, manifest: str, newest: int) -> None:
    """Exchange our files one by one, so that the user's never move, even if this is killed.

    Meanwhile the manifest says that the folder is unfinished, and lists old and new files alike.
    """
    old = _our_files(folder, manifest, newest)  # again, as the work may have taken hours
    incoming = _parse_manifest(staging / manifest, newest)["checksums"]
    new = set(ownership.files_in(staging)) - {manifest}
    for name in sorted(new):
        _require_room(folder, Path(name), old)
    aside = staging.with_suffix(".old")
    aside.mkdir()
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, aside)
        if (folder / manifest).exists():
            shutil.copy2(folder / manifest, aside / manifest)
            undo.callback(_move, aside / manifest, folder / manifest)
        else:
            undo.callback((folder / manifest).unlink, missing_ok=True)
        records = {"checksums": incoming, "outgoing": {n: file_digest(folder / n) for n in old}}
        write_json(folder / manifest, {"format_version": newest, _UNFINISHED: True, **records})
        for source, target, names in ((folder, aside, old), (staging, folder, new)):
            for name in sorted(names):
                _move(source / name, target / name)
                undo.callback(_move, target / name, source / name)
        _move(staging / manifest, folder / manifest)
        undo.pop_all()
    shutil.rmtree(aside)
    for name in old - new:
        with suppress(OSError):  # the subfolder holds something else
            (folder / name).parent.rmdir()


def _require_room(folder: Path, name: Path, ours: set[str]) -> None:
    for part in (name, *name.parents):
        path = folder / part
        is_subfolder = part != name and path.is_dir() and not path.is_symlink()
        if lexists(path) and not is_subfolder and part.as_posix() not in ours:
            raise UserError(f"{path} is in the way; move it, or choose another --out")


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
