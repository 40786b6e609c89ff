"""The seam through which methods take part in training."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Callback:
    """The hooks, in the order in which they run.

    `update` counts the updates completed so far. After an fp16 overflow it comes again.
    """

    def on_start(self, update: int, criterion: Any, optimizer: Any) -> None:
        """Runs once, when any checkpoint has been loaded and the first batch is at hand."""

    def before_batch(self, update: int) -> None:
        """Runs before each forward pass: several times an update under ``--update-freq``."""

    def after_batch(self, optimizer: Any, sample_size: float) -> None:
        """Runs after each backward pass. A batch that only pads out a worker has size 0."""

    def on_log(self, log: dict[str, Any]) -> None:
        """The criterion's log of a real batch, on this worker."""

    def on_overflow(self) -> None:
        """fp16 overflowed, and the update's gradients are thrown away."""

    def on_gradients(self, norm: float, update: int) -> None:
        """The gradients are summed over workers; `norm` is the one logged as ``gnorm``."""

    def around_update(self, optimizer: Any, update: int) -> AbstractContextManager[None]:
        """Brackets the optimiser's step."""
        return nullcontext()

    def after_update(self, optimizer: Any, update: int) -> None:
        """The step is done, and `update` now counts it."""

    def after_validation(self, stats: dict[str, Any]) -> None:
        """May add to the `stats` that are about to be logged."""

    def is_shippable(self) -> bool:
        """May the model, as it is now, count for the best checkpoint and for ``--patience``?"""
        return True

    def before_save(self) -> None:
        """A checkpoint is about to be written. Runs on the first worker only."""
