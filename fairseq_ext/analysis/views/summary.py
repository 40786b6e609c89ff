"""Figures for the summary that heads a report."""

import math
from collections.abc import Mapping

from torch import Tensor

from fairseq_ext.models.config import STOCK_DUPLICATES

# These are the buffers of fairseq's and torch's layers, which a checkpoint stores with the weights.
_BUFFERS = ("version", "_float_tensor", "running_mean", "running_var", "num_batches_tracked")


def best_validations(
    validations: list[tuple[int, dict[str, float]]], per_token: bool
) -> dict[str, str]:
    """Describe the highest BLEU and the lowest loss, each by its label."""

    def by_update(metric: str) -> dict[int, float]:
        values = ((update, stats.get(metric, math.nan)) for update, stats in validations)
        return {update: value for update, value in values if math.isfinite(value)}

    found = {}
    if bleu := by_update("bleu"):
        update = max(bleu, key=bleu.__getitem__)
        found["Best validation BLEU"] = f"{bleu[update]:.2f}, at update {update:,}"
    if loss := by_update("nll_loss") or by_update("loss"):
        update = min(loss, key=loss.__getitem__)
        unit = " bits a token" if per_token or by_update("nll_loss") else ""
        found["Best validation loss"] = f"{loss[update]:.3f}{unit}, at update {update:,}"
    return found


def count_parameters(weights: Mapping[str, object]) -> int:
    """Count the parameters of a model that cannot be built here; tied weights count once."""
    # fairseq's encoder layers keep copies for a fused path, under names that others use too.
    fused = [name.removesuffix("fc1_weight") for name in weights if name.endswith(".fc1_weight")]
    copies = {layer + name for layer in fused for name in STOCK_DUPLICATES}
    tensors = {
        (tensor.data_ptr(), tensor.numel())
        for name, tensor in weights.items()
        if isinstance(tensor, Tensor) and name not in copies and not name.endswith(_BUFFERS)
    }
    return sum(size for _, size in tensors)
