"""Ranks a stack's layers by removing the least missed one again and again."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from fairseq import utils
from fairseq.data import FairseqDataset
from torch import Tensor, nn

from fairseq_ext.data.batch import Batch
from fairseq_ext.models.base import DeepModel, stacks_of
from fairseq_ext.models.language_models import DeepMaskedModel
from fairseq_ext.nn.stack import Stack

logger = logging.getLogger(__name__)

TOKENS = 4096
"""Layers are ranked on about so many tokens of text, since L layers cost L^2 / 2 passes."""
_BATCH_TOKENS = 512  # few, as each has a logit for every word
_PADDING = 1  # in every fairseq dictionary


def sample_batches(dataset: FairseqDataset, model: DeepModel, tokens: int = TOKENS) -> list[Batch]:
    """Collate evenly spaced examples. Any masking is done once, here, so that losses compare."""
    fitting = fitting_examples(dataset, model)
    if not len(fitting):
        return []
    count = int(np.clip(tokens / dataset.num_tokens_vec(fitting).mean(), 1, len(fitting)))
    return spaced_batches(dataset, fitting, count, _BATCH_TOKENS)


def fitting_examples(dataset: FairseqDataset, model: DeepModel) -> np.ndarray:
    return dataset.filter_indices_by_size(np.arange(len(dataset)), model.max_positions())[0]


def spaced_batches(
    dataset: FairseqDataset, among: np.ndarray, count: int, batch_tokens: int
) -> list[Batch]:
    """Collate `count` evenly spaced examples from `among`, with repeats if it has fewer."""
    chosen = among[np.arange(count) * len(among) // count]
    lengths = dataset.num_tokens_vec(chosen)
    by_length = chosen[np.argsort(lengths, kind="stable")]
    groups = dataset.batch_by_size(by_length, max(batch_tokens, int(lengths.max())))
    return [dataset.collater([dataset[int(index)] for index in group]) for group in groups]


@torch.no_grad()
def rank_greedily(model: DeepModel, name: str, batches: Sequence[Batch], least: int) -> list[int]:
    """List the layers of the stack `name`, the most missed first, for all pairs together.

    The search stops when `least` layers are left, so those come from the lowest up.
    """
    kept, removed = list(range(len(stacks_of(model)[name].layers))), []
    predicted = sum(int((batch["target"] != _PADDING).sum()) for batch in batches)
    with _evaluating(model, name):
        while len(kept) > least:
            losses = torch.stack([_losses_without_each(model, name, kept, b) for b in batches])
            loss, place = (losses.sum(0) / predicted).nan_to_num(torch.inf).min(0)
            removed.append(kept.pop(int(place)))
            listed = ",".join(map(str, kept))
            logger.info("%s layers %s: validation loss %.3f nats a token", name, listed, loss)
    return kept + removed[::-1]


@contextmanager
def _evaluating(model: DeepModel, name: str) -> Iterator[None]:
    """Dropout is off, and the stack `name` is without the gates that training may have given it."""
    stack, was_training = stacks_of(model)[name], model.training
    gates, stack.gates = stack.gates, None
    model.eval()
    try:
        yield
    finally:
        stack.gates = gates
        model.train(was_training)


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


def _losses_without_each(model: DeepModel, name: str, kept: list[int], batch: Batch) -> Tensor:
    """Return the batch's loss without each of the `kept` layers.

    The layers below the missing one run only once for all, which halves the work.
    """
    stacks = stacks_of(model)
    batch = utils.apply_to_sample(lambda each: each.to(next(model.parameters()).device), batch)
    whole = {side: stack.layers for side, stack in stacks.items()}
    layers = [whole[name][index] for index in kept]
    remembered, losses = list(map(_Once, layers)), []
    try:
        if name == "decoder" and "encoder" in stacks and _runs_whole(stacks["encoder"]):
            stacks["encoder"].layers = nn.ModuleList(map(_Once, whole["encoder"]))
        for place in range(len(kept)):
            below = remembered if _runs_whole(stacks[name]) else layers
            stacks[name].layers = nn.ModuleList([*below[:place], *layers[place + 1 :]])
            losses.append(_loss(model, batch))
    finally:
        for side, stack in stacks.items():
            stack.layers = whole[side]
    return torch.stack(losses)


def _runs_whole(stack: Stack) -> bool:
    """Tell whether a batch calls each layer exactly once."""
    return stack.gates is None and stack.rows_of_weights is None


def _loss(model: DeepModel, batch: Batch) -> Tensor:
    target, inputs = batch["target"], dict(batch["net_input"])
    if isinstance(model, DeepMaskedModel):
        masked = target != _PADDING
        target, inputs = target[masked], inputs | {"masked_tokens": masked}
    log_probs = model.get_normalized_probs(model(**inputs), log_probs=True)
    return nn.functional.nll_loss(
        log_probs.flatten(0, -2), target.flatten(), ignore_index=_PADDING, reduction="sum"
    )
