"""Fits the checkpoint that a run resumes or fine-tunes to the model that it trains."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypedDict

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Origin
from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.matching import data_conflicts, flag_conflicts
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import StateDict
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import EOS, Description
from fairseq_ext.formats.versions import check_version
from fairseq_ext.models.config import STACKS

logger = logging.getLogger(__name__)

_RUN_KEY, _RUN_VERSION = "fairseq_ext_run", 1
_VOCABULARY_MODULES = ("embed_tokens", "output_projection", "fc_out")
_NEW_ROW_SPREAD = 0.25  # of the old rows' deviation: distinct, but with no large logit by chance


class Patience(TypedDict):
    """How far ``--patience`` has counted."""

    metric: str
    best: float
    validations_since: int


def run_state(patience: Patience | None, callbacks: Mapping[str, object]) -> dict[str, object]:
    """Return the entry of fairseq's task state in which a run keeps what a resumed one needs."""
    state = {"format_version": _RUN_VERSION, "patience": patience, "callbacks": callbacks}
    return {_RUN_KEY: state}


class Restoration:
    """fairseq shows the model only a checkpoint's weights, so this reads the rest beforehand.

    `new` describes the model that is to be trained, if its task is one of ours.
    """

    def __init__(self, path: Path, resuming: bool, new: Description | None, data: str) -> None:
        checkpoint = Checkpoint(path)
        run = (checkpoint.state.get("task_state") or {}).get(_RUN_KEY)
        if run is not None:
            check_version(run, _RUN_VERSION, str(path))
        self.new = new
        self.origin = Origin(
            path=path,
            resuming=resuming,
            updates=checkpoint.updates,
            model_flags=checkpoint.flags("model"),
            description=new and checkpoint.description(Path(data.split(":")[0])),
            has_scaled_moments=run is None,
        )
        kept = run if run is not None and resuming else {}
        self.patience: Patience | None = kept.get("patience")
        self.callback_states: dict[str, object] = kept.get("callbacks", {})
        self.has_own_ema = resuming and "ema" in (checkpoint.state.get("extra_state") or {})

    @classmethod
    def find(cls, flags: DictConfig, new: Description | None, data: str) -> "Restoration | None":
        """Open the checkpoint that fairseq is about to load, given its checkpoint `flags`."""
        suffix = flags.checkpoint_suffix or ""
        path = Path(flags.save_dir, f"checkpoint_last{suffix}.pt")
        if flags.restore_file != "checkpoint_last.pt":
            path = Path(flags.restore_file.replace(".pt", f"{suffix}.pt"))
            if not path.exists():
                logger.warning("there is no --restore-file %s, so this run starts anew", path)
        elif not path.exists() and flags.continue_once:
            path = Path(flags.continue_once)
        elif not path.exists() and flags.finetune_from_model:
            path = find_checkpoint(Path(flags.finetune_from_model))
            flags.finetune_from_model = str(path)  # fairseq takes no folder
            return cls(path, False, new, data)
        return cls(path, not flags.reset_optimizer, new, data) if path.exists() else None

    def _descriptions(self) -> tuple[Description, Description]:
        """A checkpoint that describes nothing is taken to have the new words, and no tokens."""
        new = self.new
        assert new is not None
        plain = Description(
            pairs=new.pairs, source_words=new.source_words, target_words=new.target_words
        )
        return self.origin.description or plain, new

    def conflicts(self, blueprint: Blueprint) -> Iterator[str]:
        """Call this once the model is built, since building settles some of its flags."""
        yield from flag_conflicts(self.origin, blueprint)
        yield from data_conflicts(self.origin, *self._descriptions())

    def carry_vocabulary(self, model: nn.Module, weights: StateDict) -> None:
        """Match the rows of each table of words by symbol, in place."""
        tables: dict[int, Tensor] = {}  # so that tied tables come out alike
        for key, fresh in model.state_dict().items():
            side, module = [*key.split("."), ""][:2]
            if side in STACKS and module in _VOCABULARY_MODULES and key in weights:
                if fresh.data_ptr() not in tables:
                    tables[fresh.data_ptr()] = self._carried(key, weights[key].to(fresh), fresh)
                weights[key] = tables[fresh.data_ptr()]

    def _carried(self, key: str, stored: Tensor, fresh: Tensor) -> Tensor:
        """A new word starts near the old rows' mean, and a new language as the old ones did."""
        (old, new), side = self._descriptions(), key.partition(".")[0]
        old_rows = {symbol: row for row, symbol in enumerate(old.symbols(side))}
        if len(stored) != len(old_rows):
            raise UserError(
                f"{self.origin.path} has {len(stored)} symbols in {key}, but the dictionary "
                f"has {len(old_rows)}: fine-tune on the data-bin that it was trained with. "
                "A multilingual model of stock fairseq needs fairseq-ext convert first"
            )
        rows = torch.tensor([old_rows.get(symbol, -1) for symbol in new.symbols(side)])
        known = rows >= 0
        if known.all():
            return stored[rows]
        carried = stored.mean(0).expand_as(fresh).clone()
        if stored.dim() > 1:  # a bias starts without noise
            carried += _NEW_ROW_SPREAD * stored.std(0) * fresh / fresh.std()
        if "embed_tokens" in key:
            starts = [old_rows[symbol] for symbol in old.language_tokens or [EOS]]
            carried[len(rows) - len(new.language_tokens) :] = stored[starts].mean(0)
        carried[known] = stored[rows[known]]
        logger.info("%s: %d of %d rows come from %s", key, known.sum(), len(rows), self.origin.path)
        return carried
