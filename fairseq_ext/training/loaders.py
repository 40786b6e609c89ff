"""Stops the processes that loaded the data of an earlier epoch or validation.

fairseq's loaders keep their processes for reuse. Data that changes with the epoch gets a new
loader each time, and the old one would live on until Python's rare full collection of garbage.
"""

from collections.abc import Callable
from typing import Any

from fairseq.data.iterators import EpochBatchIterating


def stopping_replaced_loaders(
    get_iterator: Callable[..., EpochBatchIterating],
) -> Callable[..., EpochBatchIterating]:
    """Wrap a trainer's method, whose first argument is an epoch or the name of a split."""
    latest: dict[str | None, EpochBatchIterating] = {}

    def get(*args: Any, **kwargs: Any) -> EpochBatchIterating:
        split = args[0] if args and isinstance(args[0], str) else None
        iterator = get_iterator(*args, **kwargs)
        if split in latest and latest[split] is not iterator:
            _stop(latest[split])
        latest[split] = iterator
        return iterator

    return get


def _stop(iterator: EpochBatchIterating) -> None:
    loader = getattr(iterator, "dataloader", None)
    if loader is not None and loader._iterator is not None:
        loader._iterator._shutdown_workers()  # torch has no public way
        iterator.dataloader = None
