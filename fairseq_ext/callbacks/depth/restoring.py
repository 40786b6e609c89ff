"""Fits the gates of a checkpoint to the model that starts from it."""

import logging

import torch
from torch import Tensor

from fairseq_ext.callbacks.context import Origin
from fairseq_ext.callbacks.depth.flags import GateFlags
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.nesting import NestedGates
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.flags import read_flags

logger = logging.getLogger(__name__)


def keep_phases(weights: dict[str, Tensor], flags: GateFlags) -> None:
    """A larger ``--max-update`` must not move the phases of a resumed run; only their flags do."""
    for key in (f"{stack}.gates.phases" for stack in flags.gated_stacks()):
        weights[key] = torch.tensor(flags.phases(Schedule(*weights[key].tolist())))


def carry_logits(weights: dict[str, Tensor], stacks: dict[str, Gates], origin: Origin) -> None:
    """In fine-tuning, rows that the checkpoint has keep their logits, and all phases come again."""
    stored = {key: weights.pop(key) for key in list(weights) if ".gates." in key}
    old_scale = read_flags(GateFlags, origin.model_flags).or_as_released().gate_lr_scale
    assert old_scale is not None
    for stack, gates in stacks.items():
        is_fixed = isinstance(gates, NestedGates) and gates.has_fixed_ranking
        for key, fresh in gates.state_dict(prefix=f"{stack}.gates.").items():
            weights[key] = fresh
            if key.endswith("scaled_logits") and key in stored:
                logits = stored.pop(key) * (old_scale / gates.lr_scale)
                weights[key] = fresh if is_fixed else logits
            elif ".router." in key and key in stored:
                weights[key] = stored[key] * (old_scale / gates.lr_scale if "scaled" in key else 1)
    if unused := [key.split(".")[3] for key in stored if key.endswith("scaled_logits")]:
        logger.warning("this model has no place for the gates of %s", ", ".join(unused))
