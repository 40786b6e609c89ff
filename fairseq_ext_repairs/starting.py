"""Repairs that make the start of every command quicker and quieter."""

import copy
import logging
from typing import TYPE_CHECKING

from fairseq_ext_repairs.hooks import Run

if TYPE_CHECKING:
    from omegaconf.nodes import ValueNode


def quick_config_copies(run: Run) -> None:
    """Stop omegaconf 2.0 from copying a whole configuration along with each of its values.

    The copy of a value keeps its parent, as in omegaconf 2.1, until a section adopts it.
    """
    omegaconf = run()
    if omegaconf.__version__.startswith("2.0."):
        for kind in omegaconf.nodes.ValueNode.__subclasses__():
            kind.__deepcopy__ = _copy_value


def _copy_value(node: "ValueNode", memo: dict[int, object]) -> "ValueNode":
    # By hand, because fairseq copies thousands of values and the copy module is slow.
    twin, metadata = object.__new__(type(node)), object.__new__(type(node._metadata))
    vars(metadata).update(
        vars(node._metadata),
        flags=node._metadata.flags.copy(),
        resolver_cache=node._metadata.resolver_cache.copy(),
    )
    vars(twin).update(vars(node), _metadata=metadata, _val=copy.deepcopy(node._val, memo))
    return twin


def tensorboardx_advice(run: Run) -> None:
    """Drop the advice to install tensorboardX, which only the text-to-speech task would use."""
    logging.getLogger("fairseq.tasks.text_to_speech").addFilter(
        lambda record: "install tensorboardX" not in record.getMessage()
    )
    run()
