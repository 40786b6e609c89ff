"""``--lca``. It runs on the first worker, and keeps no state that a checkpoint would need."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fairseq import utils
from torch import Tensor

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.lca_parts import divide, unused_parameters
from fairseq_ext.callbacks.masters import master_copies
from fairseq_ext.data.probes import Batch, Sampler
from fairseq_ext.formats.lca_store import Check, Store
from fairseq_ext.methods.lca import Probe, Tracker
from fairseq_ext.methods.lca.records import Window
from fairseq_ext.methods.lca.weights import Weights
from fairseq_ext.methods.naming import layer_of
from fairseq_ext.models.base import gates_of

_PATIENCE_AT_A_SAVE = 600  # seconds; what is not stored by then would be lost to a kill


class LossChangeAllocation(Callback):
    def __init__(self, task: Any, model: Any, run: Any, board: Any | None) -> None:
        self.task, self.model, self.run, self.board = task, model, run, board
        self.gates = list(gates_of(model).values())
        self.started = False
        self._checked_at: int | None = None

    def on_start(self, update: int, criterion: Any, optimizer: Any) -> None:
        cfg, seed = self.task.cfg, self.run.common.seed
        self.criterion = getattr(criterion, "module", criterion)
        self.soft_gates = any(
            not gates.committed and update < gates.schedule.commit_update for gates in self.gates
        )
        training = self._sampler(self.run.dataset.train_subset)
        samplers = dict(self._samplers(training))
        self.fixed = {
            name: sampler.draw(cfg.lca_fixed_batches, np.random.default_rng(seed))
            for name, sampler in samplers.items()
        }
        masters = master_copies(optimizer)
        named = {name: masters.get(id(p), p) for name, p in self.model.named_parameters()}
        weights = Weights(self.model, named, unused_parameters(self.model))
        parts, splits = divide(self.model, weights.read(), training.count_tokens())
        probes = {name: self._probe(name, sampler) for name, sampler in samplers.items()}
        self.tracker = Tracker(
            weights,
            probes,
            str(cfg.lca_rule),
            cfg.lca_window,
            splits=splits,
            update=update,
            seed=seed,
        )
        self.store = Store.resume(Path(self.run.checkpoint.save_dir), parts, update)
        recorded = self.store.last_updates()
        beginning = [name for name in probes if recorded.get(name) != update]
        self.store.add_checks(
            [Check(name, update, None, self._measure(name)) for name in beginning]
        )
        self.cumulative = {name: self.store.history(name).sums.sum(0) for name in probes}
        self.started = True

    def _sampler(self, split: str) -> Sampler:
        dataset, batching = self.task.probe_dataset(split), self.run.dataset
        limits = self.task.max_positions(), self.model.max_positions(), batching.max_tokens
        indices = np.arange(len(dataset))
        if (longest := utils.resolve_max_positions(*limits)) is not None:
            indices, _ = dataset.filter_indices_by_size(indices, longest)
        return Sampler(dataset, indices, batching.max_tokens, batching.batch_size)

    def _samplers(self, training: Sampler) -> Iterator[tuple[str, Sampler]]:
        """By the name of their loss: ``train``, ``valid``, ``train/en-es`` and so on."""
        cfg = self.task.cfg
        for loss in ("train", "valid") if str(cfg.lca_loss) == "both" else (str(cfg.lca_loss),):
            valid_split = self.run.dataset.valid_subset.split(",")[0]
            whole = training if loss == "train" else self._sampler(valid_split)
            yield loss, whole
            if cfg.lca_by_pair:
                owners, _ = whole.dataset.locate(whole.indices)
                for owner in np.unique(owners):
                    pair, own = whole.dataset.pairs[owner], whole.indices[owners == owner]
                    name = f"{loss}/{pair.target if self.task.lone_stack else pair}"
                    yield name, Sampler(whole.dataset, own, whole.max_tokens, whole.max_sentences)

    def _probe(self, name: str, sampler: Sampler) -> Probe:
        cfg = self.task.cfg
        if str(cfg.lca_rule) == "exact":
            return Probe(lambda _: self.fixed[name], self._loss)
        return Probe(lambda rng: sampler.draw(cfg.lca_probe_batches, rng), self._loss)

    def _loss(self, batches: list[Batch]) -> Iterator[Tensor]:
        """Per target token, without the gates' regularisers or a teacher."""
        tokens, device = (
            sum(batch["ntokens"] for batch in batches),
            next(self.model.parameters()).device,
        )
        compute = getattr(self.criterion, "cross_entropy", self.criterion)
        was_training = self.criterion.training
        self.criterion.eval()
        # A mask that flips inside a window cannot close, so until the commit there is none.
        for gates in self.gates:
            gates.at_probabilities = self.soft_gates
        try:
            for batch in batches:
                on_device = utils.apply_to_sample(lambda tensor: tensor.to(device), batch)
                yield compute(self.model, on_device, reduce=True)[0] / tokens
        finally:
            self.criterion.train(was_training)
            for gates in self.gates:
                gates.at_probabilities = False

    def _measure(self, name: str) -> float:
        return self.tracker.measure(name, self.fixed[name])

    def after_update(self, optimizer: Any, update: int) -> None:
        self._record(self.tracker.step())
        if self.soft_gates and update >= self.gates[0].schedule.commit_update:
            self._check(commits=True)
        elif update == self.run.optimization.max_update:
            self._check()

    def after_validation(self, stats: dict[str, Any]) -> None:
        if self.started:
            self._check()

    def before_save(self) -> None:
        if self.started:
            self._record(self.tracker.end_window())
            self.store.flush(_PATIENCE_AT_A_SAVE)

    def _check(self, commits: bool = False) -> None:
        update = self.tracker.update
        if update == self._checked_at:
            return
        self._checked_at = update
        self._record(self.tracker.end_window())
        arriving = leaving = {name: self._measure(name) for name in self.fixed}
        if commits:
            self.soft_gates = False
            leaving = {name: self._measure(name) for name in self.fixed}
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
