"""The seam through which methods take part in training."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Callback:
    """`update` counts the updates completed so far. After an fp16 overflow it comes again."""

    def before_batch(self, update: int) -> None:
        """Runs before each forward pass: several times an update under ``--update-freq``."""

    def around_update(self, optimizer: Any, update: int) -> AbstractContextManager[None]:
        """Brackets the optimiser's step, when the gradients are summed over workers and clipped."""
        return nullcontext()

    def is_shippable(self) -> bool:
        """May the model, as it is now, count for the best checkpoint and for ``--patience``?"""
        return True
