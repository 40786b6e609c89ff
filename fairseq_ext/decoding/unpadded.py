"""Encodes a batch of unequal sentences without spending arithmetic on most of its padding."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_ext.nn.encoder import Encoded, Encoder

_LEAST_TOKENS = 192  # a smaller matrix product does not fill a processor
_WORTH_A_SPLIT = 0.85  # of the length of a part's longest sentence


def encode_by_length(encoder: Encoder, tokens: Tensor, pairs: Sequence[str] | None) -> Encoded:
    """Encode the `tokens` [B, S] of a batch of one pair.

    A sentence may lie elsewhere in its row than its tokens do, so alignments would be wrong.
    """
    if not tokens.is_cpu:  # there a padded batch costs less than launching every kernel again
        return encoder.encode(tokens, pairs)
    is_token = tokens != encoder.padding_idx
    parts = _parts(is_token.sum(1).tolist())
    if len(parts) < 2:
        return encoder.encode(tokens, pairs)
    outputs = [
        encoder.encode(tokens[rows][:, is_token[rows].any(0)], pairs and pairs[: len(rows)])
        for rows in parts
    ]
    longest = outputs[0].states
    states = longest.new_zeros(len(tokens), *longest.shape[1:])
    padding = torch.ones(states.shape[:2], dtype=torch.bool)
    for part, rows in zip(outputs, parts, strict=True):
        width = part.states.size(1)
        states[rows, :width], padding[rows, :width] = part.states, part.padding
    return Encoded(states, padding, pairs)


def _parts(lengths: list[int]) -> list[list[int]]:
    """Group the rows by length, the longest first."""
    parts: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        width = lengths[parts[-1][0]] if parts else 0
        is_full = bool(parts) and len(parts[-1]) * width >= _LEAST_TOKENS
        if not parts or (is_full and lengths[row] < _WORTH_A_SPLIT * width):
            parts.append([])
        parts[-1].append(row)
    return parts
