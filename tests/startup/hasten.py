"""Spares each command the seconds that go on collecting garbage. It replaces no code."""

import atexit
import gc


def hasten():
    gc.freeze()  # else each collection walks all of torch
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
