"""Runs a model at several of its nested depths in one forward pass."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from torch import nn

from fairseq_ext.methods.depth.nesting import NestedGates
from fairseq_ext.models.base import gates_of

Output = TypeVar("Output")


def nested_gates(model: nn.Module) -> Mapping[str, NestedGates]:
    """Return the gates that train several depths, by stack. All of them train the same depths."""
    return {name: each for name, each in gates_of(model).items() if isinstance(each, NestedGates)}


def at_each_depth(
    model: nn.Module, depths: Sequence[int], run: Callable[[], Output]
) -> list[Output]:
    """Call `run` once for each depth, with the model's nested stacks at that depth."""
    stacks, outputs = nested_gates(model).values(), []
    try:
        for depth in depths:
            for gates in stacks:
                gates.asked_depth = depth
            outputs.append(run())
    finally:
        for gates in stacks:
            gates.asked_depth = None
    return outputs
