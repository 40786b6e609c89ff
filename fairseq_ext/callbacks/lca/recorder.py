"""Writes what LCA finds to the store and to TensorBoard, on the first worker."""

from collections import defaultdict

from fairseq_ext.callbacks.context import Training
from fairseq_ext.formats.lca_store import Check, Part, Store
from fairseq_ext.methods.lca.records import Window
from fairseq_ext.methods.naming import layer_of

_PATIENCE_AT_A_SAVE = 600  # seconds; what is not stored by then would be lost to a kill


class Recorder:
    """The record begins, or goes on, after `update`, where the fixed sets have these `losses`."""

    def __init__(
        self, training: Training, parts: list[Part], update: int, losses: dict[str, float]
    ) -> None:
        self.board = training.board("lca")
        self.store = Store.resume(training.settings.save_dir, parts, update)
        recorded = self.store.last_updates()
        beginning = [name for name in losses if recorded.get(name) != update]
        self.add_checks([Check(name, update, None, losses[name]) for name in beginning])
        self.cumulative = {name: self.store.history(name).sums.sum(0) for name in losses}

    def add_checks(self, checks: list[Check]) -> None:
        self.store.add_checks(checks)

    def add_window(self, window: Window) -> None:
        self.store.add_window(window)
        if self.board is None:
            return
        for name, allocation in window.losses.items():
            self.cumulative[name] += allocation.sums
            layers: dict[str, float] = defaultdict(float)
            for part, value in zip(self.store.parts, self.cumulative[name], strict=True):
                layers[layer_of(part.tensor)] += value
            for layer, value in layers.items():
                self.board.add_scalar(f"lca_{name.replace('/', '_')}/{layer}", value, window.end)
            if allocation.residual is not None:
                self.board.add_scalar(f"lca_residual/{name}", allocation.residual, window.end)
        self.board.flush()

    def flush(self) -> None:
        self.store.flush(_PATIENCE_AT_A_SAVE)
