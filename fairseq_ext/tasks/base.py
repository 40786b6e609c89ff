"""What all our tasks share: the checks before training, and the callbacks during it."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.gate_schedule import GateSchedule
from fairseq_ext.errors import refuse
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.config import STACKS, gate_schedule
from fairseq_ext.models.transformer import DeepTransformer, gates_of
from fairseq_ext.tasks import checks, fused_adam
from fairseq_ext.tasks.allocator import keep_freed_memory
from fairseq_ext.tasks.restoring import Restoration

_UNRANKED = "best_from_commit"


class CallbackTask(FairseqTask):
    """Subclasses supply `description`, which a checkpoint carries as the task's state."""

    description: Any
    callbacks: tuple[Callback, ...] = ()
    model_reads_pairs = False
    _run: Any = None

    def training_conflicts(self, run: Any) -> Iterator[str]:
        """Conflicts among the task's own flags; `run` is the whole configuration."""
        yield from ()

    def gate_conflicts(self, args: Namespace, run: Any) -> Iterator[str]:
        yield from checks.criterion_conflicts(run)
        yield from checks.schedule_conflicts(args, run)

    def default_schedule(self, args: Namespace, run: Any) -> Schedule:
        return Schedule.for_run(run.optimization.max_update)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        run = None if from_checkpoint else self.whole_configuration()
        restoration = None
        if run is not None:
            conflicts = [
                *self.training_conflicts(run),
                *checks.architecture_conflicts(cfg, self, run),
            ]
            restoration = Restoration.find(run.checkpoint, self.description, self.cfg.data)
            if restoration is not None:
                conflicts += restoration.conflicts(cfg)
            refuse("cannot train with these flags", conflicts)
        model = super().build_model(cfg, from_checkpoint)
        if not torch.cuda.is_available():
            keep_freed_memory()
        self.model_reads_pairs = isinstance(model, DeepTransformer)
        if run is not None:
            self._prepare_training(model, cfg, run)
        if restoration is not None:
            restoration.attach(model)
        return model

    def whole_configuration(self) -> Any:
        """fairseq hands a task only its own section, which still knows its parent."""
        root = self.cfg._get_parent() if isinstance(self.cfg, DictConfig) else None
        return root if root is not None and "optimization" in root else None

    def _prepare_training(self, model: Any, args: Any, run: Any) -> None:
        self._run, self._best_metric = run, run.checkpoint.best_checkpoint_metric
        for stack, gates in gates_of(model).items():
            gates.phases.copy_(torch.tensor(gate_schedule(args, self.default_schedule(args, run))))
            self.callbacks += (GateSchedule(stack, gates, args.gate_update_interval),)
        if gates_of(model) or any(getattr(args, f"{name}_layerdrop", 0) for name in STACKS):
            run.distributed_training.find_unused_parameters = True

    def train_step(
        self,
        sample: Any,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Any:
        for callback in self.callbacks:
            callback.before_batch(update_num)
        return super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        with ExitStack() as brackets:
            for callback in self.callbacks:
                brackets.enter_context(callback.around_update(optimizer, update_num))
            if fused_adam.can_fuse(optimizer):
                fused_adam.fused_step(optimizer)
            else:
                super().optimizer_step(optimizer, model, update_num)

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        if self._run is not None:
            self._run.checkpoint.best_checkpoint_metric = self._best_metric

    def post_validate(self, model: Any, stats: dict[str, Any], meters: Any) -> None:
        """fairseq ranks a checkpoint, and spends patience, unless the score it looks up is None.

        Pointing it at another key leaves the real scores in the log.
        """
        if self._run is not None and not all(each.is_shippable() for each in self.callbacks):
            stats[_UNRANKED] = None
            self._run.checkpoint.best_checkpoint_metric = _UNRANKED

    def state_dict(self) -> dict[str, Any]:
        return self.description.to_state()
