"""Gives a model its gates, and takes them through their phases."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.distributed.utils import get_data_parallel_rank
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from torch import Tensor

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Origin
from fairseq_ext.callbacks.depth import building, checks, defaults, restoring
from fairseq_ext.callbacks.depth.flags import RELEASED, DecodingFlags, GateFlags
from fairseq_ext.callbacks.depth.regularisers import forget_printed_terms
from fairseq_ext.callbacks.optimizers import frozen, master_copies, unscale_moments
from fairseq_ext.errors import refuse
from fairseq_ext.formats.description import EXAMPLE_TASK, Description
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.losses import entropy
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.methods.depth.selection import rank_layers
from fairseq_ext.models.base import DeepModel, stacks_of
from fairseq_ext.models.flags import Section, declared_in, read_flags
from fairseq_ext.nn.gating import gates_of, nested_gates
from fairseq_ext.surgery.depths import run_at_depth

logger = logging.getLogger(__name__)

_UNDECIDED = 0.5  # of the greatest entropy


@register_callback("depth")
class GateSchedule(Callback):
    model_flags = GateFlags
    order = 60
    needs_whole_weights = "gates"

    @classmethod
    def complete_model_flags(cls, blueprint: Blueprint, origin: Origin | None) -> None:
        flags = blueprint.read(GateFlags)
        building.choose_stacks(flags, blueprint.stacks)
        given = replace(flags)
        building.count_depths(flags, blueprint)
        if origin is not None and origin.resuming:  # with gates or without
            flags = defaults.with_stored_flags(flags, given, origin)
        blueprint.write(flags)

    @classmethod
    def model_conflicts(cls, blueprint: Blueprint) -> Iterator[str]:
        return checks.gate_conflicts(blueprint)

    @classmethod
    def shape_model(cls, model: BaseFairseqModel, description: Description) -> None:
        if isinstance(model, DeepModel):
            building.add_gates(model, description.pairs)

    @classmethod
    def restate_flags(
        cls, flags: dict[str, object], model: BaseFairseqModel, used: Mapping[str, set[int]] | None
    ) -> None:
        if used is None:
            for each in declared_in(GateFlags):
                flags.pop(each.name, None)
            return
        for name, gates in nested_gates(model).items():
            building.keep_depths_within(flags, gates, used[name])

    @classmethod
    def after_loading(cls, model: BaseFairseqModel, task_flags: Section) -> None:
        # fairseq-validate gives a task only the flags that it stored, but gives a model them all.
        for section in (task_flags, model.args if isinstance(model, DeepModel) else None):
            if (depth := read_flags(DecodingFlags, section).depth) is not None:
                return run_at_depth(model, depth)

    @cached_property
    def gate_flags(self) -> GateFlags:
        return self.training.blueprint.read(GateFlags)

    def is_on(self) -> bool:
        """A model without gates may start from one with them, whose gates must then be dropped."""
        origin = self.training.origin
        had_gates = origin and read_flags(GateFlags, origin.model_flags).gated_stacks()
        return bool(self.gate_flags.gated_stacks() or (had_gates and self.training.description))

    def conflicts(self) -> Iterator[str]:
        flags, settings = self.gate_flags, self.training.settings
        if not flags.gated_stacks():
            return
        yield from checks.untrained_targets(flags, self.training.blueprint)
        yield from checks.criterion_conflicts(self.training)
        if settings.max_update or self._has_own_end():
            yield from checks.schedule_conflicts(self._phases(settings.max_update), flags)
        elif not settings.max_epoch:
            own = "--soft-update and --anneal-updates" if flags.is_published else "--commit-update"
            ends = f"--max-update, --max-epoch or {own}"
            yield f"the gates' phases are fractions of the run: set {ends}"

    def _has_own_end(self) -> bool:
        """Without --max-update, these runs do not take their phases from --max-epoch either."""
        flags = self.gate_flags
        if flags.is_published:
            return None not in (flags.soft_update, flags.anneal_updates)
        return self._is_example or flags.soft_select or flags.commit_update is not None

    @property
    def _is_example(self) -> bool:
        return self.training.settings.task == EXAMPLE_TASK

    def _phases(self, updates: int) -> Schedule:
        return defaults.plan_phases(self.gate_flags, updates, self._is_example)

    def describe(self, description: Description) -> None:
        blueprint, origin = self.training.blueprint, self.training.origin
        if self.gate_flags.gated_stacks() and not self.training.resumed:
            flags = blueprint.read(GateFlags)  # as earlier callbacks have left them
            is_as_released = self._is_example and not flags.is_published
            chosen = RELEASED if is_as_released else defaults.for_a_new_run(flags, origin)
            blueprint.write(flags.filled_in(chosen))
        if self.gate_flags.gates_from != "table":
            description.gates_from = self.gate_flags.gates_from

    def on_model(self, model: BaseFairseqModel) -> None:
        self.gates = gates_of(model)
        self.layers = {name: list(stacks_of(model)[name].layers) for name in self.gates}
        self._set_phases(self.training.settings.max_update)

    def _set_phases(self, updates: int) -> None:
        for gates in self.gates.values():
            gates.phases.copy_(torch.tensor(self._phases(updates)))

    def restore(self, weights: dict[str, Tensor], origin: Origin) -> None:
        if origin.resuming:
            restoring.keep_phases(weights, self.gate_flags)
        else:
            restoring.carry_logits(weights, self.gates, origin)

    def on_length(self, updates: int) -> None:
        if not (self.training.settings.max_update or self._has_own_end() or self.training.resumed):
            conflicts = checks.schedule_conflicts(self._phases(updates), self.gate_flags)
            refuse("cannot train with these flags", conflicts)
            self._set_phases(updates)
        if any(updates < gates.schedule.commit_update < NEVER for gates in self.gates.values()):
            logger.warning("the run ends before --commit-update: no checkpoint will rank as best")

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        resumed = self.training.resumed
        for gates in self.gates.values() if resumed and resumed.has_scaled_moments else ():
            for logits in gates.parameters():
                unscale_moments(optimizer, logits, gates.lr_scale)
        never_commit = (gates.schedule.commit_update == NEVER for gates in self.gates.values())
        if any(never_commit) and not (self.gate_flags.soft_select or self.gate_flags.is_published):
            logger.warning(
                "the gates will never be committed, as in the example; with --commit-update the "
                "weights settle on the layers that are kept, and train faster"
            )

    def before_batch(self, update: int) -> None:
        self._commit(self._due(update), update)
        if all(gates.is_committed for gates in self.gates.values()):
            forget_printed_terms()
        elif self.training.settings.workers > 1:
            _part_from_other_workers()

    @contextmanager
    def around_update(self, optimizer: FairseqOptimizer, update: int) -> Iterator[None]:
        is_their_turn = (update + 1) % self.gate_flags.gate_update_interval == 0
        resting: list[Tensor] = []
        for stack, gates in self.gates.items():
            if not (gates.is_learning and is_their_turn):
                resting += gates.parameters()
            if not gates.is_learning:
                gates.zero_grad()  # only some back ends give zeros, which Adam would count
            if gates.is_committed:
                dead = self._settle_skipped_layers(stack)
                resting += dead if master_copies(optimizer) else []
        with frozen(optimizer, resting):
            yield

    def _settle_skipped_layers(self, stack: str) -> list[Tensor]:
        """Give zero gradients to the skipped layers that some pair keeps, and none to the dead.

        Some back ends give a skipped layer zeros, and others nothing; this way all train alike.
        The dead parameters are returned.
        """
        dead: list[Tensor] = []
        is_kept = self.gates[stack].layers_in_use()
        for kept, layer in zip(is_kept, self.layers[stack], strict=True):
            for parameter in layer.skippable_parameters:
                if not kept:
                    parameter.grad = None
                    dead.append(parameter)
                elif parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
        return dead

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        # Here too, so that a validation and a checkpoint at this very update see the commit.
        if due := self._due(update):
            with self.training.around(lambda callback: callback.around_jump()):
                self._commit(due, update)

    def is_shippable(self) -> bool:
        return all(g.is_committed or g.schedule.commit_update == NEVER for g in self.gates.values())

    def record(self) -> dict[str, object]:
        found = {}
        for stack, gates in self.gates.items():
            rows = gates.usage().double().round(decimals=3).tolist()
            found[stack] = dict(zip(gates.names, rows, strict=True))
        return {"gates": found} if found else {}

    @contextmanager
    def around_probe(self) -> Iterator[None]:
        """A mask may flip between two measurements, so until the commit they use none."""
        for gates in self.gates.values():
            gates.at_probabilities = gates.update < gates.schedule.commit_update
        try:
            yield
        finally:
            for gates in self.gates.values():
                gates.at_probabilities = False

    def _due(self, update: int) -> dict[str, Gates]:
        return {
            stack: gates
            for stack, gates in self.gates.items()
            if not gates.is_committed and update >= gates.schedule.commit_update
        }

    def _commit(self, stacks: dict[str, Gates], update: int) -> None:
        for stack, gates in stacks.items():
            gates.commit()
            of_masks = _log_shares if gates.by_sentence else _log_commit
            (_log_ranking if gates.trained_depths else of_masks)(stack, gates, update)


def _part_from_other_workers() -> None:
    """fairseq seeds all workers alike at each update, so their gates would draw the same noise.

    The new seed follows from that one, and so a resumed run draws what an uninterrupted one does.
    """
    if rank := get_data_parallel_rank():
        torch.manual_seed(int(torch.randint(2**31, ())) + rank)


def _log_ranking(stack: str, gates: Gates, update: int) -> None:
    logger.info("update %d: committed the %s's ranking", update, stack)
    for name, ranking in zip(gates.names, rank_layers(gates.logits()).tolist(), strict=True):
        logger.info("%s takes %s layers in the order %s", name, stack, ranking)


def _log_shares(stack: str, gates: Gates, update: int) -> None:
    logger.info("update %d: committed the rule that gives each sentence %s layers", update, stack)
    for name, shares in zip(gates.names, gates.usage().tolist(), strict=True):
        listed = ", ".join(f"{share:.0%}" for share in shares)
        logger.info("of the sentences of %s, these shares use each layer: %s", name, listed)


def _log_commit(stack: str, gates: Gates, update: int) -> None:
    undecided = entropy(gates.logits()).mean().item() / math.log(2)
    logger.info(
        "update %d: committed the %s's gates, at %.3f of their greatest entropy",
        update,
        stack,
        undecided,
    )
    if undecided > _UNDECIDED:
        logger.warning(
            "the gates had not separated; a later --commit-update, or a higher "
            "--entropy-weight or --gate-lr-scale, would let them"
        )
    for name, kept in zip(gates.names, gates.mask(), strict=True):
        if layers := kept.nonzero()[:, 0].tolist():
            logger.info("%s keeps %s layers %s", name, stack, layers)
        else:
            logger.warning("%s keeps no %s layer; set --target-layers", name, stack)
