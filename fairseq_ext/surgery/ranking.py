"""Ranks a stack's layers by removing the least missed one again and again."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from fairseq_ext.nn.stack import Stack
from fairseq_ext.nn.transformer import Transformer
from fairseq_ext.surgery.layers import with_layers

if TYPE_CHECKING:  # its package would load fairseq
    from fairseq_ext.data.batch import Batch

logger = logging.getLogger(__name__)

_PADDING = 1  # in every fairseq dictionary


@torch.no_grad()
def rank_greedily(
    model: Transformer, name: str, batches: Sequence["Batch"], least: int
) -> list[int]:
    """List the layers of the stack `name`, the most missed first, for all pairs together.

    The stack runs without dropout, and without any gates. The search stops when `least` layers
    are left, so those come from the lowest up.
    """
    kept, removed = list(range(len(model.stacks()[name].layers))), []
    predicted = sum(int((batch["target"] != _PADDING).sum()) for batch in batches)
    was_training = model.training
    model.eval()
    try:
        while len(kept) > least:
            losses = torch.stack([_losses_without_each(model, name, kept, b) for b in batches])
            loss, place = (losses.sum(0) / predicted).nan_to_num(torch.inf).min(0)
            removed.append(kept.pop(int(place)))
            listed = ",".join(map(str, kept))
            logger.info("%s layers %s: validation loss %.3f nats a token", name, listed, loss)
    finally:
        model.train(was_training)
    return kept + removed[::-1]


class _Once(nn.Module):
    """Stands for a layer whose input is the same at every call."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.output: Tensor | None = None

    def forward(self, *inputs: object) -> Tensor:
        if self.output is None:
            self.output = self.layer(*inputs)
        return self.output.clone()


def _losses_without_each(model: Transformer, name: str, kept: list[int], batch: "Batch") -> Tensor:
    """Return the batch's loss without each of the `kept` layers.

    The layers below the missing one run only once for all, which halves the work.
    """
    model = with_layers(model, {name: kept})
    if name == "decoder" and "encoder" in model.stacks() and _runs_whole(model.encoder):
        model = with_layers(model, {"encoder": range(len(model.encoder.layers))})
        model.encoder.layers = nn.ModuleList(map(_Once, model.encoder.layers))
    stack, losses = model.stacks()[name], []
    layers = stack.each_layer()
    below: Sequence[nn.Module] = list(map(_Once, layers)) if _runs_whole(stack) else layers
    for place in range(len(kept)):
        stack.layers = nn.ModuleList([*below[:place], *layers[place + 1 :]])
        losses.append(_loss(model, batch))
    return torch.stack(losses)


def _runs_whole(stack: Stack) -> bool:
    """Tell whether a batch calls each layer exactly once."""
    return stack.gates is None and stack.rows_of_weights is None


def _loss(model: Transformer, batch: "Batch") -> Tensor:
    inputs, device = batch["net_input"], next(model.parameters()).device
    tokens, target = inputs["src_tokens"].to(device), batch["target"].to(device)
    pairs, is_predicted = inputs.get("pairs"), target != _PADDING
    *_, last = model.stacks().values()
    if "decoder" not in model.stacks():
        features = model.encoder.features(model.encoder.encode(tokens, pairs).states[is_predicted])
    else:
        source = model.encoder.encode(tokens, pairs) if "encoder" in model.stacks() else None
        tokens = inputs.get("prev_output_tokens", tokens).to(device)
        features = model.decoder.decode(tokens, source, pairs).features[is_predicted]
    logits = last.logits(features).float()
    return nn.functional.cross_entropy(logits, target[is_predicted], reduction="sum")
