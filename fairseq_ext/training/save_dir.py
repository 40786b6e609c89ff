"""Keeps a new run from overwriting an earlier one in the same ``--save-dir``."""

import logging
import re
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from omegaconf import DictConfig

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.errors import UserError
from fairseq_ext.formats import journal, lca_store, score_files, scores, tradeoff
from fairseq_ext.formats.ownership import LEDGER

logger = logging.getLogger(__name__)

_RECORDS = (journal.HISTORY, journal.GRADIENT_STATS, lca_store.FILE, f"{lca_store.FILE}-journal")


def set_aside_earlier_run(
    flags: DictConfig, origin: Path | None, update: int, inputs: Iterable[Path] = ()
) -> None:
    """Put what this run would overwrite or outdate into ``earlier-N``, a run folder of its own.

    `flags` is fairseq's checkpoint section. The run starts at `update`, from the file `origin`,
    and reads the other checkpoints in `inputs`. Those stay where they are.
    """
    folder, suffix = Path(flags.save_dir), flags.checkpoint_suffix or ""
    goes_back = origin is not None and update > 0 and origin.parent.samefile(folder)
    if goes_back and origin is not None and origin.name == f"checkpoint_last{suffix}.pt":
        return  # it repeats the updates since then, and records them again
    records = [folder / name for name in _RECORDS if (folder / name).is_file()]
    checkpoints = [] if flags.no_save else _checkpoints(folder, suffix)
    if not records and not checkpoints:
        return
    read = {path.resolve() for path in (origin, *inputs) if path is not None}
    aside = next(path for n in count(1) if not (path := folder / f"earlier-{n}").exists())
    for path in [*records, *checkpoints, *(_results(folder) if checkpoints else ())]:
        place = aside / path.relative_to(folder)
        place.parent.mkdir(parents=True, exist_ok=True)
        if goes_back and path in records:  # which still hold up to `update`
            shutil.copy2(path, place)
        elif path.resolve() in read or (goes_back and _was_saved_by(path, update)):
            _keep_a_copy(path, place)
        else:
            path.rename(place)
    for ledger in (Path(LEDGER), Path(scores.FOLDER, LEDGER)):  # so that what moved is still ours
        if (folder / ledger).is_file() and (aside / ledger).parent.is_dir():
            shutil.copy2(folder / ledger, aside / ledger)
    logger.warning(
        "this run starts at update %d, so what an earlier one left in %s is kept in %s",
        update,
        folder,
        aside,
    )


def _checkpoints(folder: Path, suffix: str) -> list[Path]:
    name = rf"checkpoint(_best|_last|\d+|_\d+_\d+|\.best_.*){re.escape(suffix)}\.pt"
    return [path for path in folder.glob("*.pt") if re.fullmatch(name, path.name)]


def _results(folder: Path) -> list[Path]:
    """List our measurements of the earlier model, which the report would take for the new one's."""
    measured = [folder / tradeoff.FILE] if tradeoff.is_ours(folder / tradeoff.FILE) else []
    return measured + score_files.saved_in(folder) + score_files.saved_in(folder / scores.FOLDER)


def _was_saved_by(path: Path, update: int) -> bool:
    try:
        return Checkpoint(path).updates <= update
    except UserError:
        return False


def _keep_a_copy(path: Path, copy: Path) -> None:
    """A hard link takes no room, and is safe because a checkpoint is replaced by renaming."""
    try:
        copy.hardlink_to(path)
    except OSError:
        shutil.copy2(path, copy)
