"""Keeps what the report draws over time: losses, scores, and what other callbacks record."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from fairseq.criterions import FairseqCriterion
from fairseq.optim import FairseqOptimizer
from torch import Tensor

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.meters import Log
from fairseq_ext.formats.journal import HISTORY, Journal


@register_callback("history")
class History(Callback):
    """The training loss is the first worker's, in the criterion's units: nats, for a token."""

    order = 90
    first_worker_only = True

    def is_on(self) -> bool:
        return True

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        self.update = update
        self._sums: Log = defaultdict(float)
        self.journal = Journal(self.training.settings.save_dir / HISTORY)
        self.journal.forget_after(update)

    def on_log(self, log: Log) -> None:
        for name in ("loss", "sample_size"):
            value = log.get(name, 0)  # a tensor stays on the device until a line is due
            self._sums[name] += value.detach().float() if isinstance(value, Tensor) else value

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        self.update = update
        if update % self.training.settings.log_interval:
            return
        sums, self._sums = self._sums, defaultdict(float)
        record: dict[str, object] = {
            "loss": float(sums["loss"]) / (float(sums["sample_size"]) or 1)
        }
        for callback in self.training.callbacks:
            record.update(callback.record())
        self.journal.append(update, **record)

    def after_validation(self, stats: Mapping[str, float]) -> None:
        scores = {}
        for name, value in stats.items():
            with suppress(TypeError, ValueError):  # some are meters, or None
                scores[name] = float(value)
        self.journal.append(self.update, valid=scores)
