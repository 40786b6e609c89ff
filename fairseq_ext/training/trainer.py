"""Steps into fairseq's trainer, for the moments of a run that it tells no task about."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

from fairseq.data.iterators import EpochBatchIterating
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.checkpoints.restoring import Restoration
from fairseq_ext.errors import refuse
from fairseq_ext.models.flags import values_of
from fairseq_ext.training import muon
from fairseq_ext.training.cutting import cutting
from fairseq_ext.training.loaders import stopping_replaced_loaders
from fairseq_ext.training.preflight import preflight
from fairseq_ext.training.reruns import Rerun
from fairseq_ext.training.runner import SECTION, Runner
from fairseq_ext.training.save_dir import set_aside_earlier_run
from fairseq_ext.training.settings import updates_in_epochs


def follow_run(
    cfg: DictConfig, task: FairseqTask, model: BaseFairseqModel
) -> Callable[[Trainer], object] | None:
    """Return what joins a new trainer to the callbacks, under our tasks or if a flag asks."""
    if isinstance(cfg, DictConfig) and values_of(cfg.optimizer).get("_name") == muon.NAME:
        muon.prepare_for_muon(cfg, model)
    runner = getattr(task, "runner", None)
    if not isinstance(runner, Runner):
        if not (isinstance(cfg, DictConfig) and SECTION in cfg):
            return None
        restoration = Restoration.find(cfg.checkpoint, None, "")
        runner = Runner(task, cfg, Blueprint(cfg.model), restoration)
        refuse("cannot train with these flags", runner.conflicts())
        runner.attach(model)
    return functools.partial(_Start, runner=runner)


class _Start:
    """Follows the trainer from loading a checkpoint to its first epoch."""

    def __init__(self, trainer: Trainer, runner: Runner) -> None:
        self.trainer, self.runner = trainer, runner
        self._batches = 0
        teachers = getattr(trainer.get_criterion(), "teachers", ())
        self._teachers = [each for each in teachers if isinstance(each, Path)]
        self._rerun: Rerun | None = None
        if (description := runner.training.description) is not None:
            rerun = Rerun(trainer.cfg, description.pairs, runner.training.origin, self._teachers)
            self._rerun, own_state = rerun, trainer.task.state_dict
            trainer.task.state_dict = lambda: own_state() | rerun.state()
        runner.training.cutting = functools.partial(cutting, trainer)
        trainer.consolidate_optimizer = functools.partial(
            self._announce_save, trainer.consolidate_optimizer
        )
        trainer.get_train_iterator = stopping_replaced_loaders(trainer.get_train_iterator)
        trainer.get_valid_iterator = stopping_replaced_loaders(trainer.get_valid_iterator)
        self._once("get_train_iterator", self._count_batches)
        self._once("begin_epoch", self._begin_first_epoch)
        if trainer.cfg.ema.store_ema and runner.training.description is not None:
            self._once("load_checkpoint", self._load_checkpoint)
            self._once("_build_ema", self._build_ema)

    def _announce_save(self, consolidate: Callable[[], None]) -> None:
        """This is the one step of a save that all workers take."""
        # A worker that crashes saves alone, and would wait for the others for ever.
        for callback in self.runner.callbacks if sys.exc_info()[1] is None else ():
            callback.on_save_due()
        consolidate()

    def _once(self, name: str, wrapper: Callable[..., object]) -> None:
        method = getattr(self.trainer, name)

        def call(*args: object, **kwargs: object) -> object:
            setattr(self.trainer, name, method)
            return wrapper(method, *args, **kwargs)

        setattr(self.trainer, name, call)

    def _load_checkpoint(
        self, load: Callable[..., object], *args: object, **kwargs: object
    ) -> object:
        """fairseq fails to start an average from a checkpoint without one, so start it later."""
        ema, restoration = self.trainer.cfg.ema, self.runner.restoration
        ema.store_ema = restoration is not None and restoration.has_own_ema
        try:
            return load(*args, **kwargs)
        finally:
            ema.store_ema = True

    def _build_ema(self, build: Callable[[], None]) -> None:
        """Masks, phases and alignments have no meaningful average, so buffers are copied."""
        build()
        self.trainer.ema.skip_keys |= {name for name, _ in self.trainer.get_model().named_buffers()}

    def _count_batches(
        self, get: Callable[..., EpochBatchIterating], *args: object, **kwargs: object
    ) -> EpochBatchIterating:
        iterator = get(*args, **kwargs)
        self._batches = len(iterator)
        if self._rerun is not None:
            self._rerun.keep_place(iterator)
        return iterator

    def _begin_first_epoch(self, begin: Callable[[int], None], epoch: int) -> None:
        trainer, runner, settings = self.trainer, self.runner, self.runner.settings
        if updates := settings.max_update or updates_in_epochs(trainer.cfg, self._batches):
            for callback in runner.callbacks:
                callback.on_length(updates)
        begin(epoch)
        preflight(trainer)
        if settings.is_first_worker:
            origin = runner.training.origin.path if runner.training.origin else None
            update = trainer.get_num_updates()
            set_aside_earlier_run(trainer.cfg.checkpoint, origin, update, self._teachers)
