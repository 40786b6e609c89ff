"""Runs callbacks inside any task, by wrapping the few methods through which the trainer uses it."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import cast

from fairseq import metrics
from fairseq.criterions import FairseqCriterion
from fairseq.logging.meters import MetersDict
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig
from torch import Tensor

from fairseq_ext.callbacks.base import CALLBACKS, Callback
from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Training, nested
from fairseq_ext.callbacks.meters import Log, leave_unrounded
from fairseq_ext.callbacks.wrappers import unwrapped
from fairseq_ext.checkpoints.restoring import Restoration, run_state
from fairseq_ext.data.batch import Batch
from fairseq_ext.formats.description import Description
from fairseq_ext.models.conflicts import misspelt_keys
from fairseq_ext.models.flags import broken_rules, declared_in, read_flags, values_of
from fairseq_ext.training import batched_gradients, loss_terms, ranking
from fairseq_ext.training.settings import read_settings, splitting_back_ends

SECTION = "callbacks"
"""This section of the configuration holds the callbacks' flags that were given."""


def _nothing(*_: object) -> None:
    """Stand in for ``post_validate``, which a task need not have."""


class Runner:
    """`description` is given for our own tasks, whose flags also hold those of our callbacks."""

    def __init__(
        self,
        task: FairseqTask,
        cfg: DictConfig,
        blueprint: Blueprint,
        restoration: Restoration | None,
        description: Description | None = None,
    ) -> None:
        self.task, self.cfg, self.restoration = task, cfg, restoration
        self.training = Training(
            settings=read_settings(cfg),
            task=task,
            description=description,
            blueprint=blueprint,
            task_flags=cfg.task,
            criterion_flags=cfg.criterion,
            origin=restoration.origin if restoration else None,
        )
        self.settings = self.training.settings
        self._given = values_of(cfg[SECTION] if SECTION in cfg else None)  # noqa: SIM401
        kinds = sorted(CALLBACKS.items(), key=lambda entry: entry[1].order)
        self._all = {name: self._make(kind) for name, kind in kinds}
        self._on = {name: callback for name, callback in self._all.items() if callback.is_on()}
        self.callbacks = self.training.callbacks = [
            callback
            for callback in self._on.values()
            if self.settings.is_first_worker or not callback.first_worker_only
        ]
        self._ranking = ranking.Ranking(cfg.checkpoint)
        self._optimizer: FairseqOptimizer | None = None
        self._update, self._overflowed = 0, False

    def _make(self, kind: type[Callback]) -> Callback:
        callback, own = kind(), self.training.description and self.cfg.task
        callback.flags = read_flags(type(kind.flags), own, self._given)
        callback.training = self.training
        return callback

    def conflicts(self) -> Iterator[str]:
        flags = [callback.flags for callback in self._all.values()]
        known = [declared.name for each in flags for declared in declared_in(type(each))]
        yield from misspelt_keys(SECTION, self._given, known)
        for each in flags:
            yield from broken_rules(each)
        for callback in self._on.values():
            yield from callback.conflicts()
        methods = " or ".join(filter(None, (c.needs_whole_weights for c in self._on.values())))
        for back_end in splitting_back_ends(self.cfg) if methods else ():
            yield f"{back_end} cannot work with {methods}: use pytorch_ddp or legacy_ddp"

    def attach(self, model: BaseFairseqModel) -> None:
        """Hand the callbacks a model that is built, and step into the task's methods."""
        for callback in self.callbacks:
            callback.on_model(model)
        if self.restoration is not None:
            self._prepare_restoring(model, self.restoration)
        for name, wrapper in (
            ("train_step", self._train_step),
            ("optimizer_step", self._optimizer_step),
            ("reduce_metrics", self._reduce_metrics),
            ("begin_valid_epoch", self._begin_valid_epoch),
            ("post_validate", self._post_validate),
            ("state_dict", self._state_dict),
        ):
            own = getattr(self.task, name, None) or _nothing
            setattr(self.task, name, partial(cast(Callable[..., object], wrapper), own))

    def _prepare_restoring(self, model: BaseFairseqModel, restoration: Restoration) -> None:
        origin = restoration.origin

        def adapt(_: BaseFairseqModel, weights: dict[str, Tensor], *rest: object) -> None:
            hook.remove()
            if self.training.description is not None and not origin.resuming:
                restoration.carry_vocabulary(model, weights)
            for callback in self.callbacks:
                callback.restore(weights, origin)

        hook = model.register_load_state_dict_pre_hook(adapt)
        for name, state in restoration.callback_states.items():
            if self._on.get(name) in self.callbacks:
                self._on[name].load_state_dict(state)
        if origin.resuming and self.training.description is not None:
            has_patience = self._ranking.resume(restoration.patience)
            if not has_patience or 0 < self.settings.max_update <= origin.updates:
                self.cfg.optimization.max_epoch = -1  # fairseq would take an update before it looks

    def _train_step(
        self,
        train_step: Callable[..., tuple[Tensor, float, Log]],
        sample: Batch,
        model: BaseFairseqModel,
        criterion: FairseqCriterion,
        optimizer: FairseqOptimizer,
        update_num: int,
        ignore_grad: bool = False,
        **extra: object,
    ) -> tuple[Tensor, float, Log]:
        self._update = update_num
        if optimizer is not self._optimizer:
            self._optimizer = optimizer
            if self.training.description is not None:
                batched_gradients.install(optimizer)
            optimizer.clip_grad_norm = partial(self._clip_grad_norm, optimizer.clip_grad_norm)
            for callback in self.callbacks:
                callback.on_start(update_num, unwrapped(criterion), optimizer)
        for callback in self.callbacks:
            callback.before_batch(update_num)
        try:
            with loss_terms.adding_terms(criterion, self.callbacks):
                loss, sample_size, log = train_step(
                    sample=sample,
                    model=model,
                    criterion=criterion,
                    optimizer=optimizer,
                    update_num=update_num,
                    ignore_grad=ignore_grad,
                    **extra,
                )
        except RuntimeError as error:
            for callback in self.callbacks if "out of memory" in str(error) else ():
                callback.on_out_of_memory()
            raise
        for callback in self.callbacks:
            callback.after_batch(optimizer, 0 if ignore_grad else float(sample_size))
            if not ignore_grad:
                callback.on_log(log)
        return loss, sample_size, log

    def _clip_grad_norm(
        self, clip: Callable[..., Tensor], *args: object, **kwargs: object
    ) -> Tensor:
        """fairseq has no hook between summing the gradients and judging them, but clips there."""
        try:
            norm = clip(*args, **kwargs)
        except OverflowError:
            self._tell_norm(None)
            raise
        except FloatingPointError:  # the loss scale can fall no further
            self._tell_norm(math.nan)
            raise
        number = float(norm)  # the trainer is about to wait for it anyway
        will_retry = self.settings.amp and not math.isfinite(number)
        self._tell_norm(None if will_retry else number)
        return norm

    def _tell_norm(self, norm: float | None) -> None:
        self._overflowed = norm is None
        for callback in self.callbacks:
            if norm is None:
                callback.on_overflow()
            else:
                callback.on_gradients(norm, self._update)

    def _optimizer_step(
        self,
        step: Callable[..., None],
        optimizer: FairseqOptimizer,
        model: BaseFairseqModel,
        update_num: int,
    ) -> None:
        with nested(callback.around_update(optimizer, update_num) for callback in self.callbacks):
            step(optimizer, model=model, update_num=update_num)
        if self._overflowed:  # --amp takes the step even then, and skips it inside
            return
        for callback in self.callbacks:
            callback.after_update(optimizer, update_num + 1)
        for callback in self.callbacks if update_num + 1 == self.settings.max_update else ():
            callback.after_last_update()

    def _reduce_metrics(
        self, reduce: Callable[..., None], logging_outputs: list[Log], criterion: FairseqCriterion
    ) -> None:
        reduce(logging_outputs, criterion)
        loss_terms.log_terms(logging_outputs)
        # The trainer has opened the last of these for this one update.
        *others, meters = metrics.get_active_aggregators()
        if criterion.training and others and meters is not metrics.get_meters("train"):
            leave_unrounded(meters)

    def _begin_valid_epoch(
        self, begin: Callable[..., None], epoch: int, model: BaseFairseqModel
    ) -> None:
        self._ranking.count_next_validation()
        begin(epoch, model)

    def _post_validate(
        self,
        own: Callable[..., None],
        model: BaseFairseqModel,
        stats: dict[str, object],
        agg: MetersDict,
    ) -> None:
        own(model, stats, agg)
        for callback in self.callbacks:
            callback.after_validation(stats)
        if not all(callback.is_shippable() for callback in self.callbacks):
            self._ranking.pass_over(stats)

    def _state_dict(self, own: Callable[[], Mapping[str, object] | None]) -> dict[str, object]:
        for callback in self.callbacks:
            callback.before_save()
        states = {name: each.state_dict() for name, each in self._on.items()}
        kept = {name: state for name, state in states.items() if state}
        return {**(own() or {}), **run_state(self._ranking.patience(), kept)}
