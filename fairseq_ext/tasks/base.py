"""What all our tasks share: a description, checks before training, and callbacks during it."""

import math
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.muir import search_plan
from fairseq_ext.callbacks.selection import select_callbacks
from fairseq_ext.checkpoints.restoring import Restoration
from fairseq_ext.data.vocabulary import make_dictionary, refill
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.description import Description
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.base import DeepModel, gates_of
from fairseq_ext.models.config import STACKS, gate_schedule
from fairseq_ext.models.sharing import log_pool, pool_of, share_parameters, sharing_settings
from fairseq_ext.tasks import checks
from fairseq_ext.training import fused_adam, pair_losses
from fairseq_ext.training.allocator import keep_freed_memory
from fairseq_ext.training.generation import CommandSubwords

_UNRANKED = "best_from_commit"


class CallbackTask(FairseqTask):
    lone_stack: str | None = None
    """The only stack that its models have, if they have but one."""

    def __init__(self, cfg: Any, description: Description) -> None:
        super().__init__(cfg)
        self.description = description
        self.dictionaries = (
            make_dictionary(description.symbols("encoder")),
            make_dictionary(description.symbols("decoder")),
        )
        self.pairs = description.pairs
        """The pairs at hand: all in training, and those that flags select afterwards."""
        self.callbacks: list[Callback] = []
        self.model_reads_pairs = False
        self._described_by_checkpoint = False
        self._run: Any = None
        self._watched_optimizer: Any = None
        self._update = 0
        self._overflowed = False

    @staticmethod
    def data_folder(cfg: Any) -> Path:
        if not cfg.data:
            raise UserError("name a data-bin (task.data under Hydra)")
        return Path(utils.split_paths(cfg.data)[0])

    @property
    def source_dictionary(self) -> Dictionary:
        return self.dictionaries[0]

    @property
    def target_dictionary(self) -> Dictionary:
        return self.dictionaries[1]

    @property
    def is_training(self) -> bool:
        return self._run is not None

    def whole_configuration(self) -> Any:
        """fairseq hands a task only its own section, which still knows its parent."""
        root = self.cfg._get_parent() if isinstance(self.cfg, DictConfig) else None
        return root if root is not None and "optimization" in root else None

    def training_conflicts(self, run: Any) -> Iterator[str]:
        """Conflicts among the task's own flags; `run` is the whole configuration."""
        yield from ()

    def gate_conflicts(self, args: Namespace, run: Any) -> Iterator[str]:
        yield from checks.criterion_conflicts(run)
        yield from checks.schedule_conflicts(args, run)

    def default_schedule(self, args: Namespace, run: Any) -> Schedule:
        return Schedule.for_run(run.optimization.max_update)

    def make_dataset(self, split: str, epoch: int, combine: bool) -> Any:
        raise NotImplementedError

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **_: Any) -> None:
        self.datasets[split] = self.make_dataset(split, epoch, combine)

    def probe_dataset(self, split: str) -> Any:
        """A copy of its own for LCA, at an epoch that training never has."""
        dataset = self.make_dataset(split, 1, combine=split == self._run.dataset.train_subset)
        dataset.set_epoch(0)
        return dataset

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        run = None if from_checkpoint else self.whole_configuration()
        restoration = None
        if run is not None:
            if self.cfg.muir:
                self.description.muir = sharing_settings(self.cfg, self.description.pairs)
            conflicts = [*self.training_conflicts(run), *checks.run_conflicts(cfg, self, run)]
            restoration = Restoration.find(
                run.checkpoint, self.description, self.cfg.get("data", "")
            )
            if restoration is not None:
                conflicts += restoration.conflicts(cfg)
            refuse("cannot train with these flags", conflicts)
        model = super().build_model(cfg, from_checkpoint)
        if self.description.muir is not None:
            share_parameters(model, self.description.muir)
        if not torch.cuda.is_available():
            keep_freed_memory()
        self.model_reads_pairs = isinstance(model, DeepModel)
        if run is not None:
            self._prepare_training(model, cfg, run, restoration)
        if restoration is not None:
            restoration.attach(model)
        return model

    def _prepare_training(
        self, model: Any, args: Any, run: Any, restoration: Restoration | None
    ) -> None:
        self._run, self._best_metric = run, run.checkpoint.best_checkpoint_metric
        if (
            restoration
            and restoration.resuming
            and 0 < run.optimization.max_update <= restoration.updates
        ):
            run.optimization.max_epoch = -1  # fairseq would take one more update before it looks
        for gates in gates_of(model).values():
            gates.phases.copy_(torch.tensor(gate_schedule(args, self.default_schedule(args, run))))
        if gates_of(model) or any(getattr(args, f"{name}_layerdrop", 0) for name in STACKS):
            run.distributed_training.find_unused_parameters = True
        if (pool := pool_of(model)) is not None:
            stored = restoration.old.muir_schedule if restoration and restoration.resuming else None
            plan = pool.search.plan = search_plan(self.cfg, run, stored)
            self.description.muir_schedule = {"warmup": plan.warmup, "stop": plan.stop}
            log_pool(model, pool)
        self.callbacks = select_callbacks(self, model, run)

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: Any,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> np.ndarray:
        kept = super().filter_indices_by_size(indices, dataset, max_positions, True)
        if len(kept) < len(indices) and not ignore_invalid_inputs:
            raise UserError(
                f"{len(indices) - len(kept)} sentences are longer than the {max_positions} tokens "
                "that the model takes; pass --skip-invalid-size-inputs-valid-test"
            )
        return kept

    def build_bpe(self, args: Any) -> Any:
        given = super().build_bpe(args)
        if given is not None or self.description.subword_model is None:
            return given
        run = self.whole_configuration()
        already_joined = run is not None and run.common_eval.post_process == "sentencepiece"
        return CommandSubwords(self.description.subword_model, already_joined)

    def train_step(
        self,
        sample: Any,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Any:
        self._update = update_num
        if optimizer is not self._watched_optimizer:
            self._watch_clipping(optimizer)
            for callback in self.callbacks:
                callback.on_start(update_num, criterion, optimizer)
        for callback in self.callbacks:
            callback.before_batch(update_num)
        result = super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)
        for callback in self.callbacks:
            callback.after_batch(optimizer, 0 if ignore_grad else float(result[1]))
            if not ignore_grad:
                callback.on_log(result[2])
        return result

    def _watch_clipping(self, optimizer: Any) -> None:
        """fairseq has no hook between summing the gradients and judging them, but clips there."""
        self._watched_optimizer, clip = optimizer, optimizer.clip_grad_norm

        def tell(norm: float | None) -> None:
            self._overflowed = norm is None
            for callback in self.callbacks:
                if norm is None:
                    callback.on_overflow()
                else:
                    callback.on_gradients(norm, self._update)

        def clip_and_tell(*args: Any, **kwargs: Any) -> Any:
            try:
                norm = clip(*args, **kwargs)
            except OverflowError:
                tell(None)
                raise
            except FloatingPointError:  # the loss scale can fall no further
                tell(math.nan)
                raise
            will_retry = self.is_training and self._run.common.amp and not math.isfinite(norm)
            tell(None if will_retry else float(norm))
            return norm

        optimizer.clip_grad_norm = clip_and_tell

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        with ExitStack() as brackets:
            for callback in self.callbacks:
                brackets.enter_context(callback.around_update(optimizer, update_num))
            if fused_adam.can_fuse(optimizer):
                fused_adam.fused_step(optimizer)
            else:
                super().optimizer_step(optimizer, model, update_num)
        if not self._overflowed:  # --amp takes the step even then, and skips it inside
            for callback in self.callbacks:
                callback.after_update(optimizer, update_num + 1)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        step = partial(super().valid_step, model=model, criterion=criterion)
        loss, sample_size, log = step(sample)
        if len(self.pairs) > 1:
            log.update(pair_losses.measure(self, sample, log, lambda part: step(part)[2]))
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        pair_losses.log(self, logging_outputs)

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        if self.is_training:
            self._run.checkpoint.best_checkpoint_metric = self._best_metric

    def post_validate(self, model: Any, stats: dict[str, Any], meters: Any) -> None:
        for callback in self.callbacks:
            callback.after_validation(stats)
        if not all(callback.is_shippable() for callback in self.callbacks):
            # fairseq ranks a checkpoint, and spends patience, unless the score that it looks up is
            # None. Pointing it at another key leaves the real scores in the log.
            stats[_UNRANKED] = None
            self._run.checkpoint.best_checkpoint_metric = _UNRANKED

    def state_dict(self) -> dict[str, Any]:
        for callback in self.callbacks:
            callback.before_save()
        return self.description.to_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """At inference, take the languages and the vocabulary from the checkpoint."""
        stored = Description.from_state(state_dict)
        if stored is None:
            return
        if stored.task != self.description.task:
            raise UserError(f"this checkpoint needs --task {stored.task}")
        if stored.domains != self.description.domains:
            raise UserError(f"this checkpoint has other domains or data: {stored.domains}")
        for side, dictionary in zip(STACKS, self.dictionaries, strict=True):
            if self._described_by_checkpoint and stored.symbols(side) != dictionary.symbols:
                raise UserError("the models of an ensemble must have the same vocabulary")
            refill(dictionary, stored.symbols(side))
        self.description, self._described_by_checkpoint = stored, True
