"""Runs layers through ``torch.compile``: one graph for all layers of a stack, and all batches."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from fairseq_ext.nn.attention import without_cudnn_attention
from fairseq_ext.nn.layer import Context, Layer


def run_compiled(
    layer: Layer, x: Tensor, context: Context, gate: Tensor | None = None, *, has_gates: bool
) -> Tensor:
    """Equals ``layer(x, context, gate)``. Which layers run is decided outside the graph.

    In a stack that `has_gates`, an open layer gets a gate of ones: the commit needs no new graph.
    """
    sizes = x.shape + (() if context.memory is None else context.memory.shape)
    if 1 in sizes or context.cache is not None or context.alignments is not None:
        return layer(x, context, gate)  # torch would compile a further graph for each of these
    if gate is not None:
        gate = gate.clone(memory_format=torch.contiguous_format)
    elif has_gates:
        gate = x.new_ones(len(x), 1, 1).requires_grad_()
    if context.memory is not None:  # torch tells a view from a copy, and a selection is a copy
        context = replace(context, memory=context.memory.view_as(context.memory))
    from torch.fx.experimental import _config

    # Otherwise sizes that happen to be equal in the first batch are taken to be always so.
    unrelated_sizes = _config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
    with unrelated_sizes, without_cudnn_attention():
        return _compiled()(layer, x, context, gate)


def _run(layer: Layer, x: Tensor, context: Context, gate: Tensor | None) -> Tensor:
    return layer(x, context, gate)


@cache
def _compiled() -> Callable[[Layer, Tensor, Context, Tensor | None], Tensor]:
    return torch.compile(_run, dynamic=True)
