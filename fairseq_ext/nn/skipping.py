"""Decides how each layer of a stack runs for a batch, so that closed gates cost least."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.methods.depth.gates import Gating
from fairseq_ext.methods.host import upload
from fairseq_ext.nn.layer import Context, Layer

Call = Callable[..., Tensor]
"""``call(layer, x, context, gate=None)`` runs a layer, perhaps compiled or checkpointed."""
Step = Callable[[Layer, Tensor, Context], Tensor]
"""It maps x [B, T, C] to what it is after the layer."""

_WORTH_SETTING_APART = 2**13  # with fewer closed elements, a second call costs more than it saves


def plan_steps(
    call: Call, gating: Gating, x: Tensor, can_split: bool, can_read_gates: bool
) -> list[Step]:
    """Return a step for each layer, which gives what the layer would under the `gating`.

    With `can_split` a step may run a layer on some of the sentences of x. With `can_read_gates` it
    may also look at the gates' values to choose them.
    """
    if gating.kept is None:
        is_hard = gating.is_hard and can_split and can_read_gates
        return [partial(_hard if is_hard else _gated, call, gate) for gate in _gates(gating, x)]
    gates = () if can_split else _gates(gating, x)
    steps: list[Step] = []
    for index, users in enumerate(gating.kept.sum(0).tolist()):
        if users == len(x):
            steps.append(call)
        elif users == 0:
            steps.append(_closed)
        elif can_split:
            steps.append(partial(_on_some, call, np.flatnonzero(gating.kept[:, index])))
        else:
            steps.append(partial(_gated, call, gates[index]))
    return steps


def drop_layers(steps: list[Step], rate: float) -> list[Step]:
    """Apply LayerDrop (Fan et al., 2019), which leaves out each step with probability `rate`."""
    dropped = (torch.rand(len(steps)) < rate).tolist()
    return [_dropped if drops else step for step, drops in zip(steps, dropped, strict=True)]


def _gates(gating: Gating, x: Tensor) -> tuple[Tensor, ...]:
    """Return each layer's gates as [B, 1, 1]."""
    return gating.values.to(x.dtype).T[..., None, None].unbind()


def _dropped(layer: Layer, x: Tensor, context: Context) -> Tensor:
    return x


def _closed(layer: Layer, x: Tensor, context: Context) -> Tensor:
    return layer.closed(x)


def _gated(call: Call, gate: Tensor, layer: Layer, x: Tensor, context: Context) -> Tensor:
    return call(layer, x, context, gate)


def _on_some(call: Call, users: np.ndarray, layer: Layer, x: Tensor, context: Context) -> Tensor:
    own = upload(users, x.device)
    changed = call(layer, x.index_select(0, own), context.select(own))
    return layer.closed(x).index_copy(0, own, changed)


def _hard(call: Call, gate: Tensor, layer: Layer, x: Tensor, context: Context) -> Tensor:
    """Apply gates of 0 and 1 that have a gradient, with no backward pass for closed sentences.

    Their gates' gradient needs only the layer's forward pass, and nothing else has any.
    """
    is_closed = gate.detach().flatten().eq(0).numpy()
    sizes = [len(x) - (closed := int(is_closed.sum())), closed]
    is_worth_it = closed < len(x) and closed * x.shape[1:].numel() >= _WORTH_SETTING_APART
    if not (is_worth_it and layer.vanishes_when_closed):
        return call(layer, x, context, gate)
    order = torch.from_numpy(is_closed.argsort(kind="stable"))
    (users, others), (opened, shut), (ones, zeros) = (
        each.split(sizes) for each in (order, x.index_select(0, order), gate[order])
    )
    opened = call(layer, opened, context.select(users), ones)
    shut = torch.addcmul(shut, layer.slope_when_closed(shut, context.select(others)), zeros)
    return torch.cat([opened, shut]).index_select(0, order.argsort())
