"""Keeps what the report draws over time: losses, scores, gates and MUiR's pool."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.formats.journal import HISTORY, Journal
from fairseq_ext.models.base import gates_of
from fairseq_ext.models.sharing import pool_of


class History(Callback):
    """The training loss is the first worker's, in the criterion's units: nats, for a token."""

    def __init__(self, model: nn.Module, save_dir: Path, interval: int) -> None:
        self.model, self.interval = model, interval
        self.journal = Journal(save_dir / HISTORY)
        self.update = 0
        self._sums: dict[str, float] = defaultdict(float)

    def on_start(self, update: int, criterion: Any, optimizer: Any) -> None:
        self.update = update
        self.journal.forget_after(update)

    def on_log(self, log: dict[str, Any]) -> None:
        for name in ("loss", "sample_size"):
            self._sums[name] += float(log.get(name, 0))

    def after_update(self, optimizer: Any, update: int) -> None:
        self.update = update
        if update % self.interval:
            return
        sums, self._sums = self._sums, defaultdict(float)
        record: dict[str, Any] = {"loss": sums["loss"] / (sums["sample_size"] or 1)}
        for stack, gates in gates_of(self.model).items():
            chances = gates.mask() if gates.committed else gates.logits().sigmoid()
            rows = chances.double().round(decimals=3).tolist()
            record.setdefault("gates", {})[stack] = dict(zip(gates.names, rows, strict=True))
        if (pool := pool_of(self.model)) is not None:
            record["muir"] = {
                "modules": pool.modules_in_use(),
                "parameters": pool.parameters_in_use(),
            }
        self.journal.append(update, **record)

    def after_validation(self, stats: dict[str, Any]) -> None:
        scores = {}
        for name, value in stats.items():
            with suppress(TypeError, ValueError):  # some are meters, or None
                scores[name] = float(value)
        self.journal.append(self.update, valid=scores)
