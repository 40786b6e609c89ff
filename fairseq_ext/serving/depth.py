"""Chooses the layers that an export keeps."""

import torch
from torch import nn

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import refuse
from fairseq_ext.formats.languages import Pair
from fairseq_ext.methods.depth.gates import Gates, select_layers
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.sharing import parameters_in_use
from fairseq_ext.models.stack import Stack
from fairseq_ext.serving.engine import Footprint

_SHUT = -1e4  # a logit whose sigmoid is exactly 0


def set_depth(trained: TrainedModel, depth: int | None, by_stack: dict[str, int | None]) -> None:
    """Have the model itself run at these depths; `depth` is for each stack that can be thinned."""
    stacks = {name: getattr(trained.model, name) for name in STACKS}
    can_thin = [name for name, stack in stacks.items() if stack.gates or stack.layerdrop > 0]
    asked = {name: ("--depth", depth) for name in can_thin or STACKS[1:] if depth is not None}
    asked |= {name: (f"--{name}-depth", k) for name, k in by_stack.items() if k is not None}
    problems = []
    for name, (flag, layers) in asked.items():
        if name not in can_thin:
            problems.append(f"{flag}: the {name} was trained with neither gates nor LayerDrop")
        elif not 1 <= layers <= len(stacks[name].layers):
            problems.append(f"{flag} {layers}: the {name} has {len(stacks[name].layers)} layers")
    refuse("cannot export at this depth", problems)
    for name, (_, layers) in asked.items():
        stack = stacks[name]
        if stack.gates:
            _keep_highest(stack.gates, layers)
            setattr(trained.args, f"{name}_target_layers", layers)
        else:
            spaced = [index * len(stack.layers) // layers for index in range(layers)]
            stack.layers = nn.ModuleList(stack.layers[index] for index in spaced)
            setattr(trained.args, f"{name}_layers", layers)
    for stack in stacks.values():
        if stack.gates and not stack.gates.soft_select:
            stack.gates.commit()


@torch.no_grad()
def _keep_highest(gates: Gates, depth: int) -> None:
    mask = select_layers(gates.logits(), depth)
    if not gates.soft_select:
        gates.commit(mask)
        return
    for name, kept in zip(gates.names, mask, strict=True):
        gates.row(name).scaled_logits.masked_fill_(~kept, _SHUT * gates.tau / gates.lr_scale)


@torch.no_grad()
def gate_values(stack: Stack, pair: Pair) -> list[float]:
    """For each layer, the factor on its branches when it translates `pair`."""
    gating = stack.gating([str(pair)], 1)
    return [1.0] * len(stack.layers) if gating is None else gating.values[0].tolist()


def open_layers(stack: Stack, pair: Pair) -> list[int]:
    return [index for index, gate in enumerate(gate_values(stack, pair)) if gate > 0]


def footprint(model: nn.Module, pair: Pair) -> Footprint:
    """Of any translation model. A pool counts with its parameters in use."""

    def size(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    parameters, depths = parameters_in_use(model), {}
    for name, stack in stacks_of(model).items():
        if isinstance(stack, Stack):
            kept = open_layers(stack, pair)
            depths[name] = len(kept)
            parameters -= sum(size(layer) for i, layer in enumerate(stack.layers) if i not in kept)
        else:
            depths[name] = getattr(stack, "num_layers", None) or len(getattr(stack, "layers", ()))
    return Footprint(depths, parameters)
