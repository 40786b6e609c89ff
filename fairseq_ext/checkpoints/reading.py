"""Reads checkpoints, with a plain message for each way in which a file can be wrong."""

import pickle
import re
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from fairseq_ext.data.vocabulary import describe
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import Description
from fairseq_ext.text.languages import Pair


class Checkpoint:
    """A fairseq checkpoint, mapped from disk: what is never used is never read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = _read(path)
        self.weights: dict[str, torch.Tensor] = self.state["model"]

    def flags(self, section: str) -> dict[str, object]:
        """Copy the training flags of one section, such as ``model`` or ``task``."""
        stored = (self.state.get("cfg") or {}).get(section) or self.state.get("args") or {}
        return dict(vars(stored) if isinstance(stored, Namespace) else stored)

    def settings(self, section: str) -> Namespace:
        """Return the same in the form from which fairseq builds a model."""
        return Namespace(**self.flags(section))

    def component(self, section: str) -> tuple[str | None, dict[str, object]]:
        """Return the name and the flags of the ``bpe`` or the ``tokenizer`` that was chosen."""
        flags = self.flags(section)
        name = flags.get("_name") or flags.get(section)
        return str(name) if name else None, flags

    @property
    def updates(self) -> int:
        return (self.state.get("optimizer_history") or [{}])[-1].get("num_updates", 0)

    @property
    def data_bin(self) -> Path:
        """The data-bin on which it was trained, which may be gone."""
        return Path(str(self.flags("task").get("data")).split(":")[0])

    def description(self, *data_bins: Path, prefer_given: bool = False) -> Description | None:
        """Read its description, or describe one of stock ``translation`` by a data-bin.

        The dictionaries that it was trained with come before `data_bins`, unless `prefer_given`.
        """
        own = Description.from_state(self.state.get("task_state"))
        task = self.flags("task")
        if own is not None or task.get("_name", task.get("task")) != "translation":
            return own
        for folder in (*data_bins * prefer_given, self.path.parent, self.data_bin, *data_bins):
            if any(folder.glob("dict.*.txt")):
                data = DataBin(folder)
                languages = task.get("source_lang"), task.get("target_lang")
                pairs = [Pair(*map(str, languages))] if all(languages) else data.pairs[:1]
                if pairs and set(pairs[0]) <= set(data.languages):
                    return describe(data, pairs)
        return None


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"there is no checkpoint at {path}")
    try:
        mapped = zipfile.is_zipfile(path)
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except PermissionError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and named:
            raise UserError(
                f"{path} asks for {named[1]}, which could run code, so it was not loaded"
            ) from None
        raise UserError(f"{path} is cut off, or is not a checkpoint") from None
    if not isinstance(state, dict) or not isinstance(state.get("model"), dict):
        raise UserError(f"{path} is a torch file, but not a fairseq checkpoint")
    return state
