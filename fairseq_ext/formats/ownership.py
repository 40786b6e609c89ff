"""Tells the files that a command wrote to its folder from those that the user put there."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# A manifest is written last. Copying a folder shuffles its files' times, but only by so much.
_SECONDS_TO_COPY = 60

_CTRANSLATE2_FILES = (
    "model.bin",
    "config.json",
    *(f"{side}_vocabulary.json" for side in ("shared", "source", "target")),
)


def checksum(path: Path) -> str:
    from pooch import file_hash  # slow to import, and readers of a manifest never need it

    return file_hash(str(path), "sha256")


def files_in(folder: Path) -> list[str]:
    """List the files at any depth by their paths within `folder`."""
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir())


def written_files(manifest: Path, content: Mapping[str, Any]) -> dict[str, bool]:
    """Map each file that `manifest` accounts for to whether it is still as it was written.

    `content` is what the manifest holds. Files that are gone are left out, and so is whatever is
    reached through a link, since no command makes links.
    """
    folder, checksums = manifest.parent.resolve(), content.get("checksums")
    deadline = manifest.stat().st_mtime + _SECONDS_TO_COPY
    found = {}
    for name in _listed_without_checksums(content) if checksums is None else checksums:
        path = folder / name
        if path.is_file() and path.resolve() == path and path.is_relative_to(folder):
            found[name] = (
                path.stat().st_mtime <= deadline
                if checksums is None
                else checksum(path) == checksums[name]
            )
    return found


def _listed_without_checksums(content: Mapping[str, Any]) -> Iterator[str]:
    """Release 0.1 named a subfolder but not its files, so these follow from the pairs."""
    yield from content.get("files", ())
    if content.get("format") == "ctranslate2":
        yield from (f"{pair}/{name}" for pair in content["pairs"] for name in _CTRANSLATE2_FILES)
    for name, summary in content.get("summary", {}).get("pairs", {}).items():
        if "languages" in content:
            splits = (split for split, size in summary["kept"].items() if size)
            yield from (f"{name}/{split}.{kind}" for split in splits for kind in ("bin", "idx"))
        else:
            sides = name.split("-")
            yield from (f"raw/{split}.{name}.{s}" for split in ("valid", "test") for s in sides)
