"""A repair for state that fairseq's loading threads share."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fairseq_ext_repairs.hooks import Run


def numpy_seed_lock(run: Run) -> None:
    """Datasets seed numpy's one global generator, so threads must take turns at it.

    Without loading processes, a thread reads training's batches ahead while validation or a
    probe reads its own, and each would draw from the other's seed.
    """
    module = run()
    numpy_seed, lock = module.numpy_seed, threading.RLock()

    @contextmanager
    def locked(seed: int | None, *more_seeds: int) -> Iterator[None]:
        with lock, numpy_seed(seed, *more_seeds):
            yield

    vars(module)["numpy_seed"] = locked
    # A loading process that was forked in another thread's turn would wait for ever.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
