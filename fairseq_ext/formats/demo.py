"""The folder of ``fairseq-ext demo``, in which a new demo takes the place of the last one."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.digests import file_digest
from fairseq_ext.formats.folders import read_manifest, write_json
from fairseq_ext.formats.ownership import files_in, written_files

logger = logging.getLogger(__name__)

VERSION = 1
MANIFEST = "demo.json"
MARKER = "demo.txt"

# The data-bin and the export have manifests of their own.
_OUTPUT = re.compile(
    r"train\.log|report\.html|phrases\.en|raw/(train|valid|test)\.(en|az|tr|be|ru|gl|pt|sk|cs)"
    r"|run/(checkpoint(_last|_best|[\d_]+)\.pt|(history|gradient_stats)\.jsonl|tradeoff\.json"
    r"|lca\.sqlite(-\w+)?|scores/test\.(json|en-\w\w\.(src|ref|txt)))"
)


@contextmanager
def demo_folder(folder: Path, note: str) -> Iterator[None]:
    """Clear away the last demo's files, and afterwards record those of this one.

    `note` tells a reader what the folder is.
    """
    if not (folder / MARKER).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(
                f"{folder} holds files that the demo did not make; choose another --out"
            )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).write_text(note + "\n", encoding="utf-8")
    for part in ("raw", "run", "run/scores"):
        if (folder / part).is_symlink():
            raise UserError(f"{folder / part} is in the way; move it, or choose another --out")
    _remove_recorded(folder)
    _set_aside(folder, _outputs(folder))
    try:
        yield
    finally:
        checksums = {name: file_digest(folder / name) for name in _outputs(folder)}
        write_json(folder / MANIFEST, {"format_version": VERSION, "checksums": checksums})


def _outputs(folder: Path) -> list[str]:
    return [name for name in files_in(folder) if _OUTPUT.fullmatch(name)]


def _remove_recorded(folder: Path) -> None:
    manifest = folder / MANIFEST
    if not manifest.exists():
        return
    written = written_files(folder, read_manifest(manifest, VERSION)["checksums"])
    for name in (*written, MANIFEST):
        (folder / name).unlink()


def _set_aside(folder: Path, names: list[str]) -> None:
    """A demo that was killed, or one of release 0.1, left no record of which files were its own."""
    if not names:
        return
    aside = next(path for n in count(1) if not (path := folder / f"earlier-{n}").exists())
    for name in names:
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(aside / name)
    logger.info("The files of an earlier demo are now in %s.", aside)
