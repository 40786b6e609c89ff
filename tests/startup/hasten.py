"""Spares each command the seconds that go on collecting garbage and on copying Hydra's configs."""

import atexit
import copy
import gc
import sys

from fairseq_ext_repairs.hooks import watch


def _copy_node(node, memo=None):
    """omegaconf 2.0 copies a value's parent with it, and so the whole config."""
    twin = object.__new__(type(node))
    metadata = object.__new__(type(node._metadata))
    vars(metadata).update(vars(node._metadata), flags=dict(node._metadata.flags))
    vars(twin).update(vars(node), _metadata=metadata, _val=copy.deepcopy(node._val))
    return twin


def _hasten_copies(import_omegaconf):
    omegaconf = import_omegaconf()
    if omegaconf.__version__.startswith("2.0."):
        for kind in omegaconf.nodes.ValueNode.__subclasses__():
            kind.__deepcopy__ = _copy_node


def hasten():
    gc.freeze()  # else each collection walks all of torch
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if "omegaconf" in sys.modules:
        _hasten_copies(lambda: sys.modules["omegaconf"])
    else:
        watch("omegaconf", _hasten_copies)
