"""Keeps a new run from overwriting an earlier one in the same ``--save-dir``."""

import logging
import re
import shutil
from itertools import count
from pathlib import Path

from omegaconf import DictConfig

from fairseq_ext.formats import journal, lca_store

logger = logging.getLogger(__name__)

_RECORDS = (journal.HISTORY, journal.GRADIENT_STATS, lca_store.FILE, f"{lca_store.FILE}-journal")


def set_aside_earlier_run(flags: DictConfig, origin: Path | None, update: int) -> None:
    """Put what this run would overwrite into ``earlier-N``, which is then a run folder itself.

    `flags` is fairseq's checkpoint section. The run starts at `update`, from the file `origin`.
    """
    folder, suffix = Path(flags.save_dir), flags.checkpoint_suffix or ""
    is_own = origin is not None and update > 0 and origin.parent.resolve() == folder.resolve()
    if is_own and origin is not None and origin.name == f"checkpoint_last{suffix}.pt":
        return  # it repeats the updates since then, and records them again
    records = [folder / name for name in _RECORDS if (folder / name).is_file()]
    checkpoints = [] if flags.no_save else _checkpoints(folder, suffix)
    if not records and not checkpoints:
        return
    aside = next(path for n in count(1) if not (path := folder / f"earlier-{n}").exists())
    aside.mkdir()
    for path in records:
        # A run that goes back to an earlier checkpoint keeps its records up to there.
        (shutil.copy2 if is_own else shutil.move)(path, aside / path.name)
    for path in checkpoints:
        if is_own or (origin is not None and path.samefile(origin)):
            _keep_a_copy(path, aside / path.name)
        else:
            path.rename(aside / path.name)
    logger.warning(
        "this run starts at update %d, so what an earlier one left in %s is kept in %s",
        update,
        folder,
        aside,
    )


def _checkpoints(folder: Path, suffix: str) -> list[Path]:
    name = rf"checkpoint(_best|_last|\d+|_\d+_\d+|\.best_.*){re.escape(suffix)}\.pt"
    return [path for path in folder.glob("*.pt") if re.fullmatch(name, path.name)]


def _keep_a_copy(path: Path, copy: Path) -> None:
    """A hard link takes no room, and is safe because a checkpoint is replaced by renaming."""
    try:
        copy.hardlink_to(path)
    except OSError:
        shutil.copy2(path, copy)
