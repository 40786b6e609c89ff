"""Finds a model's gates, and runs it at several of its nested depths in one forward pass."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from torch import nn

from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.nesting import NestedGates

Output = TypeVar("Output")


def gates_of(model: nn.Module) -> dict[str, Gates]:
    """Return the gates of each gated stack of any model, by the stack's name."""
    stacks = {name: getattr(model, name, None) for name in ("encoder", "decoder")}
    found = {name: getattr(stack, "gates", None) for name, stack in stacks.items()}
    return {name: gates for name, gates in found.items() if isinstance(gates, Gates)}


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
