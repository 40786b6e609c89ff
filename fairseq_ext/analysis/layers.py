"""Which pair uses which layer."""

import math
from typing import Any

from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.losses import entropy
from fairseq_ext.models.base import gates_of, stacks_of


def describe_layers(model: Any) -> dict[str, dict[str, Any]]:
    """For each gated stack, its state and each row's layers; ready for JSON."""
    # A language model's rows, such as *-en, belong to no translation.
    prefix = "*-" if len(stacks_of(model)) == 1 else ""
    return {stack: _describe(gates, prefix) for stack, gates in gates_of(model).items()}


def _describe(gates: Gates, prefix: str) -> dict[str, Any]:
    names = [name.removeprefix(prefix) for name in gates.names]
    logits, mask = gates.logits().detach(), gates.mask()
    distances = (mask[:, None] != mask[None]).sum(-1).tolist()
    state = "committed" if gates.committed else "soft" if gates.soft_select else "learning"
    return {
        "layers": mask.size(1),
        "state": state,
        "entropy": entropy(logits).mean().item() / math.log(2),
        "rows": {
            name: {
                "mask": mask[row].int().tolist(),
                "depth": int(mask[row].sum()),
                "probabilities": logits[row].sigmoid().tolist(),
                "hamming": dict(zip(names, distances[row], strict=True)),
            }
            for row, name in enumerate(names)
        },
    }
