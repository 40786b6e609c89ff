"""LCA runs on the first worker, and keeps no state that a checkpoint would need."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.lca.datasets import sampler_of
from fairseq_ext.callbacks.lca.flags import LcaFlags
from fairseq_ext.callbacks.lca.loss import ProbeLoss
from fairseq_ext.callbacks.lca.parts import divide, unused_parameters
from fairseq_ext.callbacks.lca.probes import Sampler
from fairseq_ext.callbacks.optimizers import master_copies
from fairseq_ext.formats.lca_store import Check, Store
from fairseq_ext.methods.lca import Probe, Tracker
from fairseq_ext.methods.lca.records import Window
from fairseq_ext.methods.lca.weights import Weights
from fairseq_ext.methods.naming import layer_of

_PATIENCE_AT_A_SAVE = 600  # seconds; what is not stored by then would be lost to a kill
_OF_SEVERAL_MODELS = ("multilingual_translation", "semisupervised_translation")


@register_callback("lca")
class LossChangeAllocation(Callback):
    flags: LcaFlags = LcaFlags()
    order = 50  # after generated weights have moved, and before a jump
    first_worker_only = True
    needs_whole_weights = "--lca"
    started = False
    _checked_at: int | None = None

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
        self.board = self.training.board("lca")
        self.loss = ProbeLoss(self.training, self.model, criterion)
        of_training = sampler_of(self.training, self.model, settings.train_subset)
        samplers = dict(self._samplers(of_training))
        self.fixed = {
            name: sampler.draw(flags.lca_fixed_batches, np.random.default_rng(settings.seed))
            for name, sampler in samplers.items()
        }
        masters = master_copies(optimizer)
        named = {name: masters.get(id(p), p) for name, p in self.model.named_parameters()}
        weights = Weights(self.model, named, unused_parameters(self.model))
        parts, splits = divide(self.model, weights.read(), of_training.count_tokens())
        probes = {name: self._probe(name, sampler) for name, sampler in samplers.items()}
        self.tracker = Tracker(
            weights,
            probes,
            flags.lca_rule,
            flags.lca_window,
            splits=splits,
            update=update,
            seed=settings.seed,
        )
        self.store = Store.resume(settings.save_dir, parts, update)
        recorded = self.store.last_updates()
        beginning = [name for name in probes if recorded.get(name) != update]
        self.store.add_checks(
            [Check(name, update, None, self._measure(name)) for name in beginning]
        )
        self.cumulative = {name: self.store.history(name).sums.sum(0) for name in probes}
        self.started = True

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
        return Probe(lambda rng: sampler.draw(self.flags.lca_probe_batches, rng), self.loss)

    def _measure(self, name: str) -> float:
        return self.tracker.measure(name, self.fixed[name])

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        self._record(self.tracker.step())

    def after_last_update(self) -> None:
        self._check()

    def after_validation(self, stats: dict[str, Any]) -> None:
        if self.started:
            self._check()

    def before_save(self) -> None:
        if self.started:
            self._record(self.tracker.end_window())
            self.store.flush(_PATIENCE_AT_A_SAVE)

    @contextmanager
    def around_jump(self) -> Iterator[None]:
        arriving = self._end_window_and_measure()
        yield
        self._store_checks(arriving, leaving=self._end_window_and_measure())

    def _check(self) -> None:
        if self.tracker.update != self._checked_at:
            losses = self._end_window_and_measure()
            self._store_checks(losses, losses)

    def _end_window_and_measure(self) -> dict[str, float]:
        self._record(self.tracker.end_window())
        return {name: self._measure(name) for name in self.fixed}

    def _store_checks(self, arriving: dict[str, float], leaving: dict[str, float]) -> None:
        update = self._checked_at = self.tracker.update
        self.store.add_checks([Check(n, update, arriving[n], leaving[n]) for n in self.fixed])

    def _record(self, window: Window | None) -> None:
        if window is None:
            return
        self.store.add_window(window)
        if self.board is None:
            return
        for name, allocation in window.losses.items():
            self.cumulative[name] += allocation.sums
            layers: dict[str, float] = defaultdict(float)
            for tensor, value in zip(self.tracker.parts, self.cumulative[name], strict=True):
                layers[layer_of(tensor)] += value
            for layer, value in layers.items():
                self.board.add_scalar(f"lca_{name.replace('/', '_')}/{layer}", value, window.end)
            if allocation.residual is not None:
                self.board.add_scalar(f"lca_residual/{name}", allocation.residual, window.end)
        self.board.flush()
