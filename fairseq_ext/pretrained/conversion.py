"""A model on its way in."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from fairseq_ext.checkpoints.saving import model_flags
from fairseq_ext.checkpoints.trained import StateDict, TrainedModel
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.exported import ExportedFrom
from fairseq_ext.models.transformer import MODEL_NAME

_BOOKKEEPING = ("version", "_float_tensor")


@dataclass
class Conversion:
    trained: TrainedModel
    origin: ExportedFrom
    gap: float | None = None
    """How far its scores lie from the original's, in nats a token, if that could be run."""
    dtype: torch.dtype | None = None
    """The type in which the original was stored, where `trained` holds wider copies."""


def build_on(
    description: Description, flags: Mapping[str, object], weights: StateDict
) -> TrainedModel:
    """Build our Transformer on the very tensors of `weights`, so that they are held only once."""
    weights = dict(weights)
    for stack in {key.partition(".")[0] for key in weights}:
        weights.setdefault(f"{stack}.version", torch.tensor([3.0]))  # else fairseq drops a norm
    return TrainedModel.build(
        description, model_flags(flags, MODEL_NAME), weights, shares_memory=True
    )


def learned_weights(weights: StateDict) -> StateDict:
    return {key: tensor for key, tensor in weights.items() if not key.endswith(_BOOKKEEPING)}
