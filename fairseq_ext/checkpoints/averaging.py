"""Averages several checkpoints of one model."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.methods.depth.gates import select_layers
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)


def average(
    checkpoints: list[Checkpoint], pair: Pair | None = None, data_bins: Sequence[Path] = ()
) -> TrainedModel:
    """Average the weights. Where the masks disagree, the averaged logits choose, with a warning.

    MUiR's pools are expanded first, for `pair`: their alignments differ. `data_bins` may hold the
    dictionaries of stock checkpoints, which store none.
    """
    first = TrainedModel.from_checkpoint(checkpoints[0], *data_bins).expand(pair)
    if len(checkpoints) == 1:
        return first
    totals = {
        name: t.double() for name, t in first.model.state_dict().items() if t.is_floating_point()
    }
    masks = {stack: [gates.mask()] for stack, gates in first.gates.items()}
    for checkpoint in checkpoints[1:]:
        other = TrainedModel.from_checkpoint(checkpoint, *data_bins).expand(pair)
        if _signature(other) != _signature(first):
            raise UserError(
                f"cannot average {checkpoints[0].path} with {checkpoint.path}: "
                "their layers, gates or vocabularies differ"
            )
        weights = other.model.state_dict()
        for name, total in totals.items():
            total += weights[name]
        for stack, gates in other.gates.items():
            masks[stack].append(gates.mask())
    means = {name: total / len(checkpoints) for name, total in totals.items()}
    first.model.load_state_dict(first.model.state_dict() | means)

    for stack, gates in first.gates.items():
        if gates.by_sentence or (gates.soft_select and not gates.committed):
            continue
        disputed = torch.stack(masks[stack]).ne(masks[stack][0]).any(0)
        chosen = select_layers(gates.logits(), gates.depth)
        gates.commit(torch.where(disputed.any(1, keepdim=True), chosen, masks[stack][0]))
        for name, layers in zip(gates.names, disputed, strict=True):
            if layers.any():
                logger.warning(
                    "the checkpoints' masks disagree on %s layers %s of %s; the averaged logits "
                    "decide. Checkpoints from after the commit agree",
                    stack,
                    layers.nonzero()[:, 0].tolist(),
                    name,
                )
    return first


def _signature(trained: TrainedModel) -> object:
    shapes = {name: tensor.shape for name, tensor in trained.model.state_dict().items()}
    scales = [gates.lr_scale for gates in trained.gates.values()]
    return shapes, scales, [dictionary.symbols for dictionary in trained.task.dictionaries]
