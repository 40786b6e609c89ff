"""Spares each in-process command the two seconds that Hydra spends on copying configs.

Commands in new processes run without this.
"""

import copy
import gc

import omegaconf
from omegaconf.nodes import ValueNode


def _copy_node(node, memo=None):
    """omegaconf 2.0 copies a value's parent with it, and so the whole config."""
    twin = object.__new__(type(node))
    metadata = object.__new__(type(node._metadata))
    vars(metadata).update(vars(node._metadata), flags=dict(node._metadata.flags))
    vars(twin).update(vars(node), _metadata=metadata, _val=copy.deepcopy(node._val))
    return twin


def hasten_hydra():
    gc.freeze()  # else each collection walks all of torch
    gc.set_threshold(50_000)
    if omegaconf.__version__.startswith("2.0."):
        for kind in ValueNode.__subclasses__():
            kind.__deepcopy__ = _copy_node
