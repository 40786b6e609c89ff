"""All workers share the probes, and the first keeps the records. No state enters a checkpoint."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.lca.flags import LcaFlags, probe_size
from fairseq_ext.callbacks.lca.parts import divide, unused_parameters
from fairseq_ext.callbacks.lca.recorder import Recorder
from fairseq_ext.callbacks.optimizers import master_copies
from fairseq_ext.callbacks.probing.datasets import sampler_of
from fairseq_ext.callbacks.probing.loss import ProbeLoss, Share
from fairseq_ext.callbacks.probing.probes import Sampler
from fairseq_ext.callbacks.probing.workers import Workers
from fairseq_ext.formats.lca_store import Check, Part
from fairseq_ext.methods.lca import Probe, Tracker
from fairseq_ext.methods.lca.records import Window
from fairseq_ext.methods.lca.weights import Weights

_OF_SEVERAL_MODELS = ("multilingual_translation", "semisupervised_translation")


@register_callback("lca")
class LossChangeAllocation(Callback):
    flags: LcaFlags = LcaFlags()
    order = 50  # after generated weights have moved, and before a jump
    needs_whole_weights = "--lca"
    started = False
    _checked_at: int | None = None
    recorder: Recorder | None = None

    def is_on(self) -> bool:
        return self.flags.lca

    def conflicts(self) -> Iterator[str]:
        description, task = self.training.description, self.training.settings.task
        if self.flags.lca_by_pair and not (description and description.pairs):
            yield "--lca-by-pair needs languages, as ext_translation and our language models have"
        if task in _OF_SEVERAL_MODELS:
            yield f"--lca needs one model for a batch, and --task {task} has one for each pair"

    def on_model(self, model: BaseFairseqModel) -> None:
        self.model = model

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        flags, settings = self.flags, self.training.settings
        self.workers = Workers.of_this_run()
        self.loss = ProbeLoss(self.training, self.model, criterion, self.workers)
        of_training = sampler_of(self.training, self.model, settings.train_subset)
        samplers = dict(self._samplers(of_training))
        self.fixed = {
            name: self._draw(sampler, flags.lca_fixed_batches, np.random.default_rng(settings.seed))
            for name, sampler in samplers.items()
        }
        self.optimizer, self.tokens = optimizer, of_training.count_tokens()
        self.probes = {name: self._probe(name, sampler) for name, sampler in samplers.items()}
        parts = self._start_tracker(update)
        losses = self._measure()
        if settings.is_first_worker:
            self.recorder = Recorder(self.training, parts, update, losses)
        self.started = True

    def _start_tracker(self, update: int) -> list[Part]:
        masters = master_copies(self.optimizer)
        named = {name: masters.get(id(p), p) for name, p in self.model.named_parameters()}
        weights = Weights(self.model, named, unused_parameters(self.model))
        parts, splits = divide(self.model, weights.read(), self.tokens)
        self.tracker = Tracker(
            weights,
            self.probes,
            self.flags.lca_rule,
            self.flags.lca_window,
            splits=splits,
            update=update,
            seed=self.training.settings.seed,
            add_up=self.workers.add_up if self.workers.count > 1 else None,
        )
        return parts

    def _samplers(self, of_training: Sampler) -> Iterator[tuple[str, Sampler]]:
        """Yield each loss's name, such as ``valid`` or ``train/en-es``, with its sampler."""
        valid_split = self.training.settings.valid_subset.split(",")[0]
        for loss in ("train", "valid") if self.flags.lca_loss == "both" else (self.flags.lca_loss,):
            is_train = loss == "train"
            whole = of_training if is_train else sampler_of(self.training, self.model, valid_split)
            yield loss, whole
            if self.flags.lca_by_pair:
                yield from ((f"{loss}/{pair.label}", own) for pair, own in whole.by_pair())

    def _probe(self, name: str, sampler: Sampler) -> Probe:
        if self.flags.lca_rule == "exact":
            return Probe(lambda _: self.fixed[name], self.loss)
        return Probe(lambda rng: self._draw(sampler, probe_size(self.flags), rng), self.loss)

    def _draw(self, sampler: Sampler, batches: float, rng: np.random.Generator) -> Share:
        return self.loss.share(sampler.draw(batches, rng, self.workers.share))

    def _measure(self) -> dict[str, float]:
        return {name: self.tracker.measure(name, share) for name, share in self.fixed.items()}

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        self._record(self.tracker.step())

    def after_last_update(self) -> None:
        self._check()

    def after_validation(self, stats: Mapping[str, float]) -> None:
        if self.started:
            self._check()

    def on_save_due(self) -> None:
        if self.started:
            self._end_window()

    def before_save(self) -> None:
        if self.recorder is not None:
            if self.workers.count == 1:  # a save need not come through fairseq-train
                self._end_window()
            self.recorder.flush()

    @contextmanager
    def around_jump(self) -> Iterator[None]:
        arriving = self._end_window_and_measure()
        yield
        self._start_tracker(self.tracker.update)  # the weights may have other shapes now
        self._store_checks(arriving, leaving=self._measure())

    def _check(self) -> None:
        if self.tracker.update != self._checked_at:
            losses = self._end_window_and_measure()
            self._store_checks(losses, losses)

    def _end_window(self) -> None:
        self._record(self.tracker.end_window())

    def _end_window_and_measure(self) -> dict[str, float]:
        self._end_window()
        return self._measure()

    def _store_checks(self, arriving: dict[str, float], leaving: dict[str, float]) -> None:
        update = self._checked_at = self.tracker.update
        if self.recorder is not None:
            self.recorder.add_checks(
                [Check(n, update, arriving[n], leaving[n]) for n in self.fixed]
            )

    def _record(self, window: Window | None) -> None:
        if window is not None and self.recorder is not None:
            self.recorder.add_window(window)
