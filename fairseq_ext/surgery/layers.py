"""Cuts whole layers out of a model. A cut model computes what closed gates on them would."""

from collections.abc import Iterable, Mapping
from copy import copy, deepcopy
from typing import TypeVar

import torch
from torch import nn

from fairseq_ext.nn.layer import Layer
from fairseq_ext.nn.stack import Stack
from fairseq_ext.nn.transformer import Transformer
from fairseq_ext.text.languages import Pair

Model = TypeVar("Model", bound=Transformer)
Module = TypeVar("Module", bound=nn.Module)


def keep_layers(stack: Stack, kept: Iterable[int]) -> None:
    """Leave a stack only the layers of these numbers, in place. It loses any gates."""
    stack.layers, stack.gates = nn.ModuleList(stack.layers[index] for index in kept), None


def with_layers(model: Model, kept: Mapping[str, Iterable[int]]) -> Model:
    """Return a model whose named stacks have only the `kept` layers, and no gates.

    It shares its weights with `model`, which stays as it is.
    """
    cut = _shallow_copy(model)
    for name, indices in kept.items():
        stack = _shallow_copy(model.stacks()[name])
        keep_layers(stack, indices)
        cut.add_module(name, stack)
    return cut


def for_pair(model: Model, pair: Pair, folds_deepnorm: bool = False) -> Model:
    """Return a model without gates that computes what `model` does for `pair`.

    Soft gates are folded into the last matrix of each branch, and so is DeepNorm's 1 / alpha with
    `folds_deepnorm`. The closed layers must be such as `Layer.vanishes_when_closed`.
    """
    kept = {name: open_layers(stack, pair) for name, stack in model.stacks().items()}
    cut = with_layers(model, kept)
    for name, stack in cut.stacks().items():
        gates = gate_values(model.stacks()[name], pair)
        for place, (index, layer) in enumerate(zip(kept[name], stack.each_layer(), strict=True)):
            alpha = layer.residual_scale if folds_deepnorm else 1
            if gates[index] != 1 or alpha != 1:
                stack.layers[place] = _folded(layer, gates[index], alpha)
    return cut


@torch.no_grad()
def gate_values(stack: Stack, pair: Pair) -> list[float]:
    """Return for each layer the factor on its branches when it translates `pair`."""
    gating = stack.gating([str(pair)], 1)
    return [1.0] * len(stack.layers) if gating is None else gating.values[0].tolist()


def open_layers(stack: Stack, pair: Pair) -> list[int]:
    return [index for index, gate in enumerate(gate_values(stack, pair)) if gate > 0]


@torch.no_grad()
def _folded(layer: Layer, gate: float, alpha: float) -> Layer:
    """A norm ignores scale, so norm(alpha x + gate f(x)) = norm(x + gate / alpha f(x))."""
    layer = deepcopy(layer)
    layer.residual_scale /= alpha
    for output in (*(each.out_proj for each in layer.attentions().values()), layer.fc2):
        for parameter in output.parameters():
            parameter.mul_(gate / alpha)
    return layer


def _shallow_copy(module: Module) -> Module:
    """The copy has the same children, but can be given others."""
    twin = copy(module)
    twin._modules = dict(module._modules)
    return twin
