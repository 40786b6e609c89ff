"""Lets a command resume only the run that it would itself have trained.

A checkpoint records its run's settings, and digests of the weights and the data that it read.
"""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from fairseq.data.iterators import EpochBatchIterating
from omegaconf import DictConfig

from fairseq_ext.callbacks.context import Origin
from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.errors import refuse
from fairseq_ext.formats.databin import TEXT_DICTIONARY
from fairseq_ext.formats.digests import content_digest, value_digest, visible_files
from fairseq_ext.models.flags import values_of
from fairseq_ext.models.transformer import architecture_of, flag_names
from fairseq_ext.text.languages import Pair
from fairseq_ext.training.run_settings import RunSettings

logger = logging.getLogger(__name__)

_KEY = "fairseq_ext_basis"
_SECONDS_TO_COPY = 2  # by which copying a folder may shuffle the times of its files

Files = dict[str, Path]


class Rerun:
    """Compares a command with the checkpoint that it resumes, and refuses it if they differ."""

    def __init__(
        self, cfg: DictConfig, pairs: Sequence[Pair], origin: Origin | None, teachers: list[Path]
    ) -> None:
        self._cfg, self._data = cfg, _data_files(cfg, pairs)
        self._settings = self._earlier_settings = RunSettings.read(cfg, _model_flags(cfg))
        self._inputs = {name: content_digest(files) for name, files in self._data.items()}
        if teachers:
            self._inputs["the weights of --teacher"] = value_digest(
                [_weights_digest(each) for each in teachers]
            )
        # None stands for a start of which an earlier release left no record.
        self._start: str | None = "random"
        if origin is not None and origin.resuming:
            self._resume(Checkpoint(origin.path))
        elif origin is not None:
            self._start = _weights_digest(origin.path)

    def state(self) -> dict[str, object]:
        """Return the entry of fairseq's task state with which a later command is compared."""
        settings = asdict(self._settings)
        return {_KEY: {"start": self._start, "inputs": self._inputs, "settings": settings}}

    def keep_place(self, iterator: EpochBatchIterating) -> None:
        """fairseq counts one worker's batches, which are other ones after a change of workers."""
        load, batches = iterator.load_state_dict, len(iterator)

        def load_rescaled(state: dict[str, Any]) -> None:
            was, now = (
                each.batches_an_update(state["epoch"])
                for each in (self._earlier_settings, self._settings)
            )
            done = min(state.get("iterations_in_epoch", 0) * now // was, batches - 1)
            load({**state, "iterations_in_epoch": done})

        iterator.load_state_dict = load_rescaled

    def _resume(self, checkpoint: Checkpoint) -> None:
        record = (checkpoint.state.get("task_state") or {}).get(_KEY)
        self._start = record and record["start"]
        if record is not None:
            self._earlier_settings = RunSettings(**record["settings"])
        elif checkpoint.state.get("cfg"):
            self._earlier_settings = RunSettings.of_earlier_release(checkpoint.state["cfg"])
        self._settings = self._settings.inheriting(self._earlier_settings)
        folder = Path(self._cfg.checkpoint.save_dir)
        if checkpoint.path.parent.resolve() != folder.resolve():
            return  # the user has named the checkpoint to go on from
        overshot, is_finished = self._length(checkpoint)
        changes = [
            *self._other_start(checkpoint),
            *self._other_data(checkpoint, record and record["inputs"], is_finished),
            *self._settings.changes_since(self._earlier_settings, is_finished),
            *overshot,
        ]
        if self._accepts_changes() and not is_finished:
            for change in dict.fromkeys(changes):
                logger.warning("this run goes on, although %s", change)
            return
        longer = "a larger --max-update and " if is_finished else ""
        refuse(
            f"{folder} holds another run than this command describes, and it is left as it is.\n"
            "To train anew, give another --save-dir (to a recipe, another --name). "
            f"To go on from its weights, give {longer}--accept-changes.\nWhat differs",
            changes,
        )

    def _accepts_changes(self) -> bool:
        """fairseq's flags for going on in another way say so as well as ours does."""
        flags = self._cfg.checkpoint
        return bool(
            values_of(self._cfg.task).get("accept_changes")
            or flags.restore_file != "checkpoint_last.pt"
            or flags.reset_lr_scheduler
            or flags.reset_dataloader
            or flags.optimizer_overrides != "{}"
        )

    def _length(self, checkpoint: Checkpoint) -> tuple[list[str], bool]:
        """Return the limits that the run is already past, and whether it has reached one."""
        limits = self._cfg.optimization
        place = checkpoint.state["extra_state"]["train_iterator"]
        epochs = place["epoch"] - (0.5 if place.get("iterations_in_epoch") else 1)
        done = {
            "--max-update": (limits.max_update, checkpoint.updates),
            "--max-epoch": (limits.max_epoch, epochs),
        }
        past = [f"it is past {name} {most}" for name, (most, n) in done.items() if 0 < most < n]
        is_stopped = limits.max_epoch < 0  # which is how the runner holds back a finished run
        return past, is_stopped or any(0 < most <= n for most, n in done.values())

    def _other_start(self, checkpoint: Checkpoint) -> Iterator[str]:
        given = self._cfg.checkpoint.finetune_from_model
        if not given:
            return
        if self._start == "random":
            yield f"it started from random weights, not from {given}"
        elif not Path(given).exists():
            logger.warning("there is no %s, so it is not compared with this run's start", given)
        elif (start := find_checkpoint(Path(given))).parent.samefile(checkpoint.path.parent):
            return  # the run may have saved over its own start
        elif self._start is None:
            yield from self._newer(str(given), [start], checkpoint)
            self._start = _weights_digest(start)  # so that from now on its time does not matter
        elif self._start != _weights_digest(start):
            yield f"it started from other weights than those in {given}"

    def _other_data(
        self, checkpoint: Checkpoint, recorded: dict[str, str] | None, is_finished: bool
    ) -> Iterator[str]:
        if recorded is not None:
            changed = (n for n, digest in self._inputs.items() if recorded.get(n, digest) != digest)
            yield from (f"{name} changed" for name in changed)
            return
        for name, files in self._data.items():
            for doubt in self._newer(name, list(files.values()), checkpoint):
                if is_finished:
                    yield doubt
                else:  # a cluster's jobs often copy their data first
                    logger.warning("%s; the run goes on as if it were the same", doubt)

    def _newer(self, name: str, files: list[Path], checkpoint: Checkpoint) -> Iterator[str]:
        """An earlier release stored no digests, so only the times of the files can tell."""
        saved = checkpoint.path.stat().st_mtime + _SECONDS_TO_COPY
        if not self._accepts_changes() and any(file.stat().st_mtime > saved for file in files):
            yield f"{name} was written after {checkpoint.path}, which has no digest of it"


def _model_flags(cfg: DictConfig) -> list[str]:
    is_own_section = isinstance(cfg.model, DictConfig)  # else it holds every flag of the command
    return list(cfg.model if is_own_section else flag_names(str(architecture_of(cfg.model))))


def _data_files(cfg: DictConfig, pairs: Sequence[Pair]) -> dict[str, Files]:
    """Find the files that the run reads, by what a message calls them. Test sets are not read."""
    task, found = values_of(cfg.task), {}
    folders = {"the data": (task.get("data") or "").split(":")}
    for domain, _, path in (each.partition("=") for each in (task.get("domains") or "").split(",")):
        folders[f"the domain {domain.strip()}"] = [path.strip()]
    for name, paths in folders.items():
        shards = [Path(path).expanduser() for path in paths if path]
        files = {
            f"{number}/{within}": file
            for number, shard in enumerate(shards)
            for within, file in visible_files(shard).items()
        }
        if name == "the data" or any((shard / TEXT_DICTIONARY).exists() for shard in shards):
            for split in (cfg.dataset.train_subset, *cfg.dataset.valid_subset.split(",")):
                found[f"the split '{split}' of {name}"] = _of_split(files, split, pairs)
        else:
            found[name] = files
    return {name: files for name, files in found.items() if files}


def _of_split(files: Files, split: str, pairs: Sequence[Pair]) -> Files:
    """Only fairseq's names count: a ``train.log`` may well lie in the same folder."""
    stem = rf"{re.escape(split)}\d*"
    sides = (rf"{stem}\.{re.escape(str(p))}\.[^./]+" for q in pairs for p in (q, q.reversed()))
    name = rf"\d+/({'|'.join((rf'([^/]+/)?{stem}', *sides))})(\.bin|\.idx)?"
    return {within: file for within, file in files.items() if re.fullmatch(name, within)}


def _weights_digest(path: Path) -> str:
    """The same weights give the same digest, whatever else their file holds."""
    digest = hashlib.sha256()
    for _, tensor in sorted(Checkpoint(find_checkpoint(path)).weights.items()):
        if isinstance(tensor, torch.Tensor):
            digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
