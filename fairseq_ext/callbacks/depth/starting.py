"""Starts gates on weights that are trained already."""

import logging
from collections.abc import Iterator
from functools import cached_property

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.distributed import utils as distributed
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from torch import Tensor, nn

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Origin
from fairseq_ext.callbacks.depth import checks, defaults
from fairseq_ext.callbacks.depth.flags import GateFlags
from fairseq_ext.callbacks.optimizers import master_copies
from fairseq_ext.data.batch import Batch
from fairseq_ext.data.spaced import RANKING_TOKENS, sample_batches
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import EXAMPLE_TASK, Description
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.opening import logits_of_ranking
from fairseq_ext.models.base import stacks_of
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.surgery.ranking import rank_greedily

logger = logging.getLogger(__name__)


@register_callback("gate_start")
class GateStart(Callback):
    order = 45  # before LCA first measures the loss, and before the gates' other defaults

    @classmethod
    def complete_model_flags(cls, blueprint: Blueprint, origin: Origin | None) -> None:
        if origin is not None and blueprint.values.get("task") != EXAMPLE_TASK:
            flags = blueprint.read(GateFlags)
            blueprint.write(flags.filled_in(defaults.start_from(origin, flags)))

    @cached_property
    def gate_flags(self) -> GateFlags:
        return self.training.blueprint.read(GateFlags)

    def is_on(self) -> bool:
        flags = self.gate_flags
        return bool(flags.starts_open or flags.gates_only or flags.ranking_tokens)

    def conflicts(self) -> Iterator[str]:
        return checks.start_conflicts(self.gate_flags, self.training.origin)

    def describe(self, description: Description) -> None:
        if not self.training.resumed:
            flags, rate = self.gate_flags, self.training.settings.lr
            self.training.blueprint.write(flags.filled_in(defaults.for_an_open_start(flags, rate)))

    def on_model(self, model: BaseFairseqModel) -> None:
        self.model, self.gates = model, gates_of(model)
        is_due = self.gate_flags.gate_start == "greedy" and not self.training.resumed
        # Drawn now, while no thread of fairseq's is seeding numpy to load its own batches.
        self.batches = self._sample() if is_due else []
        if self.gate_flags.gates_only:
            _freeze_all_but_gates(model)

    def _sample(self) -> list[Batch]:
        settings, task = self.training.settings, self.training.task
        try:
            text = task.probe_dataset(settings.valid_subset.split(",")[0])
        except UserError as error:  # a run under --disable-validation needs no such split
            logger.warning("the layers will be ranked on training text, as %s", error)
            text = task.probe_dataset(settings.train_subset)
        tokens = self.gate_flags.ranking_tokens or RANKING_TOKENS
        if not (batches := sample_batches(text, self.model.max_positions(), tokens)):
            raise UserError("no validation text fits the model, to rank on: use --gate-start open")
        return batches

    def on_length(self, updates: int) -> None:
        commit = self.gate_flags.commit_update
        if self.gate_flags.gates_only and commit is not None and commit < updates:
            logger.warning("under --gates-only nothing learns after --commit-update %d", commit)

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        if self.gate_flags.gates_only and all(gates.is_committed for gates in self.gates.values()):
            logger.warning("the gates are committed, so under --gates-only nothing learns")
        for name, gates in self.gates.items() if self.batches else ():
            cuts = gates.trained_depths or (gates.depth or 1,)
            logger.info("ranking the %s's layers by greedy removal", name)
            ranking = rank_greedily(self.model, name, self.batches, cuts[0])
            if self.training.settings.workers > 1:  # whose devices may round differently
                group = distributed.get_data_parallel_group()
                ranking = distributed.broadcast_object(ranking, 0, group)
            logger.info("the %s's gates start from the ranking %s", name, ranking)
            offset = self.gate_flags.gate_init or 0
            _set_logits(gates, offset + logits_of_ranking(ranking, cuts), optimizer)
        self.batches = []


def _set_logits(gates: Gates, logits: Tensor, optimizer: FairseqOptimizer) -> None:
    masters = master_copies(optimizer)
    for row in gates.rows.parameters():
        for stored in (row.data, masters.get(id(row), row.data)):
            stored.copy_(logits / gates.lr_scale)


def _freeze_all_but_gates(model: BaseFairseqModel) -> None:
    """The weights then need no gradients and no moments, which are most of training's memory."""
    model.requires_grad_(False)
    rows = [row for gates in gates_of(model).values() for row in gates.parameters()]
    for row in rows:
        row.requires_grad_(True)

    def tie_to_gates(module: nn.Module, _: object, embedded: Tensor) -> Tensor:
        """fairseq calls backward at every update, though fixed gates give it nothing to reach."""
        is_fixed = not any(gates.is_learning for gates in gates_of(model).values())
        is_needed = is_fixed and module.training and torch.is_grad_enabled()
        return embedded + 0 * rows[0].sum() if is_needed else embedded

    *_, last = stacks_of(model).values()
    last.embed_tokens.register_forward_hook(tie_to_gates)
