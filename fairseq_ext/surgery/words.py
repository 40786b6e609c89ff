"""Cuts words out of a model's tables. The words that stay keep their logits."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from fairseq_ext.errors import UserError


def keep_words(model: nn.Module, kept: Mapping[str, Sequence[int]]) -> None:
    """Leave each named stack the words of these numbers, in this order, in place.

    Stacks that share a table must keep the same words.
    """
    stacks = {name: getattr(model, name) for name in kept}
    if any(getattr(stack, "adaptive_softmax", None) is not None for stack in stacks.values()):
        raise UserError("the vocabulary of an adaptive softmax cannot be trimmed")
    tables: dict[Tensor, Sequence[int]] = {}
    for name, stack in stacks.items():
        stack.embed_tokens.num_embeddings = len(kept[name])
        tables[stack.embed_tokens.weight] = kept[name]
        if (output := getattr(stack, "output_projection", None)) is not None:
            output.out_features = len(kept[name])
            tables |= dict.fromkeys([*output.parameters(), *output.buffers()], kept[name])
    for table, rows in tables.items():
        table.data = table.data[torch.tensor(rows)]
