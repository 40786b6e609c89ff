"""Which pair uses which layer."""

import math
from typing import TypedDict

import torch
from torch import nn

from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.losses import entropy
from fairseq_ext.methods.depth.selection import rank_layers, select_layers
from fairseq_ext.models.base import stacks_of
from fairseq_ext.nn.gating import gates_of


class RowUse(TypedDict):
    """The layers that one row of gates keeps, and its Hamming distance to every row."""

    mask: list[int]
    depth: int
    probabilities: list[float]
    hamming: dict[str, int]
    ranking: list[int]


class StackUse(TypedDict):
    """The state of one stack's gates; `entropy` is a share of its maximum."""

    layers: int
    state: str
    entropy: float
    trained_depths: list[int]
    """Probabilities are then shares of these nested depths, and distances are sums over them."""
    rows: dict[str, RowUse]


def describe_layers(model: nn.Module) -> dict[str, StackUse]:
    """Describe each gated stack, in a form that is ready for JSON."""
    # A language model's rows, such as *-en, belong to no translation.
    prefix = "*-" if len(stacks_of(model)) == 1 else ""
    return {stack: _describe(gates, prefix) for stack, gates in gates_of(model).items()}


def _describe(gates: Gates, prefix: str) -> StackUse:
    names = [name.removeprefix(prefix) for name in gates.names]
    logits, mask = gates.logits().detach(), gates.mask()
    masks = torch.stack([select_layers(logits, k) for k in gates.trained_depths] or [mask])
    distances = (masks[:, :, None] != masks[:, None]).sum((0, -1)).tolist()
    chances = gates.usage() if gates.trained_depths else logits.sigmoid()
    state = "committed" if gates.committed else "soft" if gates.soft_select else "learning"
    return {
        "layers": mask.size(1),
        "state": state,
        "entropy": entropy(logits).mean().item() / math.log(2),
        "trained_depths": list(gates.trained_depths),
        "rows": {
            name: {
                "mask": mask[row].int().tolist(),
                "depth": int(mask[row].sum()),
                "probabilities": chances[row].tolist(),
                "hamming": dict(zip(names, distances[row], strict=True)),
                "ranking": rank_layers(logits[row]).tolist(),
            }
            for row, name in enumerate(names)
        },
    }
