"""Steps into fairseq's trainer, for the moments of a run that it tells no task about."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq.data.iterators import EpochBatchIterating
from fairseq.models import BaseFairseqModel
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from fairseq_ext.checkpoints.restoring import Restoration
from fairseq_ext.errors import refuse
from fairseq_ext.training.cutting import cutting
from fairseq_ext.training.preflight import preflight
from fairseq_ext.training.runner import SECTION, Runner
from fairseq_ext.training.save_dir import set_aside_earlier_run
from fairseq_ext.training.settings import updates_in_epochs


def install() -> None:
    """A trainer stays as it is unless its task is ours, or a callback's flag was given.

    Only ``--amp`` is mended under every task.
    """
    build = Trainer.__init__

    @functools.wraps(build)
    def build_with_callbacks(
        trainer: Trainer,
        cfg: DictConfig,
        task: FairseqTask,
        model: BaseFairseqModel,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        runner = vars(task).get("runner") if task is not None else None
        if not isinstance(runner, Runner):
            is_asked = isinstance(cfg, DictConfig) and SECTION in cfg
            runner = _attach_to_other_task(task, cfg, model) if is_asked else None
        build(trainer, cfg, task, model, *args, **kwargs)
        if runner is not None:
            _Start(trainer, runner)

    Trainer.__init__ = build_with_callbacks
    AMPOptimizer.step = _step_unscaling_once


def _step_unscaling_once(amp: AMPOptimizer) -> None:
    """fairseq unscales in the name of torch's optimiser and steps in that of its own wrapper.

    The scaler takes them for two optimisers, and so divides by the loss scale a second time.
    """
    amp.scaler.step(amp.optimizer)
    amp.scaler.update()


def _attach_to_other_task(task: FairseqTask, cfg: DictConfig, model: BaseFairseqModel) -> Runner:
    runner = Runner(task, cfg, cfg.model, Restoration.find(cfg.checkpoint, None, ""))
    refuse("cannot train with these flags", runner.conflicts())
    runner.attach(model)
    return runner


class _Start:
    """Follows the trainer from loading a checkpoint to its first epoch."""

    def __init__(self, trainer: Trainer, runner: Runner) -> None:
        self.trainer, self.runner = trainer, runner
        self._batches = 0
        runner.training.cutting = functools.partial(cutting, trainer)
        self._once("get_train_iterator", self._count_batches)
        self._once("begin_epoch", self._begin_first_epoch)
        if trainer.cfg.ema.store_ema and runner.training.description is not None:
            self._once("load_checkpoint", self._load_checkpoint)
            self._once("_build_ema", self._build_ema)

    def _once(self, name: str, wrapper: Callable[..., Any]) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            delattr(self.trainer, name)
            return wrapper(getattr(self.trainer, name), *args, **kwargs)

        setattr(self.trainer, name, call)

    def _load_checkpoint(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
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
        self, get: Callable[..., EpochBatchIterating], *args: Any, **kwargs: Any
    ) -> EpochBatchIterating:
        iterator = get(*args, **kwargs)
        self._batches = len(iterator)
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
            criterion = trainer.get_criterion()  # whose teachers may lie in the same folder
            teachers = getattr(criterion, "teachers", ())
            inputs = [each for each in teachers if isinstance(each, Path)]
            set_aside_earlier_run(trainer.cfg.checkpoint, origin, trainer.get_num_updates(), inputs)
