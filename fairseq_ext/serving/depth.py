"""Chooses the layers that a model translates with, and that an export keeps."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import nn

from fairseq_ext.callbacks.depth import choosing
from fairseq_ext.callbacks.muir.sharing import parameters_in_use
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import refuse
from fairseq_ext.formats.languages import Pair
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.layer import Layer
from fairseq_ext.models.stack import Stack, row_name
from fairseq_ext.serving.engine import Footprint


def set_depth(
    trained: TrainedModel,
    depth: int | None,
    by_stack: Mapping[str, int | None],
    pairs: list[Pair] | None = None,
) -> list[Pair]:
    """Have the model itself run at these depths; `depth` is for each stack that can be thinned.

    Return those of `pairs`, by default all, that were never trained so.
    """
    stacks, untrained = choosing.deep_stacks(trained.model), set()
    adjustable = choosing.adjustable_stacks(trained.model)
    asked = {name: ("--depth", depth) for name in adjustable if depth is not None}
    asked |= {name: (f"--{name}-depth", k) for name, k in by_stack.items() if k is not None}
    problems = []
    for name, (flag, layers) in asked.items():
        problems += choosing.depth_problems(name, stacks[name], layers, flag)
        if choosing.needs_ranking(stacks[name], layers):
            problems.append(f"{flag}: the {name} was trained with neither gates nor LayerDrop")
    refuse("cannot export at this depth", problems)
    for name, (_, layers) in asked.items():
        stack = stacks[name]
        mask = choosing.best_layers(stack, [layers] * choosing.row_count(stack))
        is_trained = choosing.was_trained(stack, mask)
        if new := {p for p in pairs or trained.description.pairs if not is_trained[_row(stack, p)]}:
            choosing.warn_untrained(name, stack, mask)
            untrained |= new
        choosing.keep_layers(stack, mask)
        setattr(trained.args, f"{name}_target_layers" if stack.gates else f"{name}_layers", layers)
    for gates in trained.gates.values():
        if not gates.soft_select:
            gates.commit()
    return sorted(untrained)


def _row(stack: Stack, pair: Pair) -> int:
    gates = stack.gates
    return 0 if gates is None else gates.names.index(row_name(str(pair), stack.cfg.gates_by))


def layers_of(stack: Stack) -> list[Layer]:
    return cast(list[Layer], list(stack.layers))


@torch.no_grad()
def gate_values(stack: Stack, pair: Pair) -> list[float]:
    """Return for each layer the factor on its branches when it translates `pair`."""
    gating = stack.gating([str(pair)], 1)
    return [1.0] * len(stack.layers) if gating is None else gating.values[0].tolist()


def open_layers(stack: Stack, pair: Pair) -> list[int]:
    return [index for index, gate in enumerate(gate_values(stack, pair)) if gate > 0]


def footprint(model: nn.Module, pair: Pair) -> Footprint:
    """Measure any translation model. A MUiR pool counts with its parameters in use."""

    def size(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    parameters, depths = parameters_in_use(model), {}
    for name, stack in stacks_of(model).items():
        if isinstance(stack, Stack):
            kept = open_layers(stack, pair)
            depths[name] = len(kept)
            parameters -= sum(size(layer) for i, layer in enumerate(stack.layers) if i not in kept)
        else:  # each of fairseq's architectures tells its depth in its own way
            depths[name] = getattr(stack, "num_layers", None) or len(getattr(stack, "layers", ()))
    return Footprint(depths=depths, parameters=parameters)
