"""Averaged SGD: from some update on, the model is the mean of the weights after each update."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Optional, TypedDict

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from torch import Tensor

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.optimizers import master_copies
from fairseq_ext.models.awd_lstm import AWD_LSTM
from fairseq_ext.models.flags import option

logger = logging.getLogger(__name__)


@dataclass
class AveragingFlags(FairseqDataclass):
    asgd_patience: Optional[int] = option(
        None, "average once the validation loss is above its best of so many checks ago", above=0
    )
    asgd_update: Optional[int] = option(None, "average from this update at the latest", above=0)


class _State(TypedDict):
    losses: dict[int, float]
    averaged: int
    moving: list[Tensor]


@register_callback("averaged_sgd")
class AveragedSgd(Callback):
    """Between updates the model holds the mean, so that is what is validated and saved.

    The weights that the optimiser moves are put back for each update.
    """

    flags: AveragingFlags = AveragingFlags()
    order = 80  # after all that changes weights
    needs_whole_weights = "--asgd-patience or --asgd-update"

    def conflicts(self) -> Iterator[str]:
        flags, training = self.flags, self.training
        if training.blueprint.architecture != AWD_LSTM:
            yield f"--asgd-patience and --asgd-update need --arch {AWD_LSTM}"
        if training.is_given("lca"):
            yield "--lca cannot follow weights that --asgd-patience or --asgd-update averages"
        if flags.asgd_patience and training.settings.disable_validation:
            yield "--asgd-patience watches the validation loss: drop --disable-validation"

    def on_model(self, model: BaseFairseqModel) -> None:
        self.model = model
        self.losses: dict[int, float] = {}
        """The validation loss by update."""
        self.averaged = 0
        self.moving: list[Tensor] = []
        self.means: list[Tensor] = []
        self.holds_means = False

    def load_state_dict(self, state: _State) -> None:
        self.losses, self.averaged = dict(state["losses"]), state["averaged"]
        self.moving, self.holds_means = list(state["moving"]), bool(state["averaged"])

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        self.update, masters = update, master_copies(optimizer)
        self.parameters = [each for each in self.model.parameters() if each.requires_grad]
        self.widest = [masters.get(id(each), each) for each in self.parameters]
        if self.averaged:
            self.means = self._copy()
            self.moving = [w.to(mean) for w, mean in zip(self.moving, self.means, strict=True)]

    def before_batch(self, update: int) -> None:
        if self.holds_means:
            self._write(self.moving)
            self.holds_means = False

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        self.update = update
        if not self.averaged:
            if not (self._is_due() and all(each.is_settled() for each in self.training.callbacks)):
                return
            logger.info("averaging the weights from update %d", update)
            self.means = self._copy()
        self.averaged += 1
        self.moving = self._copy()
        torch._foreach_lerp_(self.means, self.moving, 1 / self.averaged)
        self._hold_means()

    def _is_due(self) -> bool:
        if self.flags.asgd_update and self.update >= self.flags.asgd_update:
            return True
        losses, patience = list(self.losses.values()), self.flags.asgd_patience
        if not patience or len(losses) <= patience + 1:
            return False
        return losses[-1] > min(losses[: -1 - patience])

    def after_validation(self, stats: Mapping[str, float]) -> None:
        """Only the first of ``--valid-subset`` counts, as for the best checkpoint."""
        self.losses.setdefault(int(stats["num_updates"]), float(stats["loss"]))

    def before_save(self) -> None:
        if self.averaged and not self.holds_means:  # the last update was thrown away
            self._hold_means()

    def state_dict(self) -> _State:
        return {"losses": self.losses, "averaged": self.averaged, "moving": self.moving}

    def _hold_means(self) -> None:
        self._write(self.means)
        self.holds_means = True

    def _copy(self) -> list[Tensor]:
        return [each.detach().to(torch.float32, copy=True) for each in self.widest]

    @torch.no_grad()
    def _write(self, values: list[Tensor]) -> None:
        for parameter, widest, value in zip(self.parameters, self.widest, values, strict=True):
            parameter.copy_(value)
            if widest is not parameter:
                widest.copy_(value)
