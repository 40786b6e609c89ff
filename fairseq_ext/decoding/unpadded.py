"""Encodes a batch of unequal sentences without spending arithmetic on most of its padding."""

from typing import Any

import torch
from fairseq.sequence_generator import EnsembleModel
from torch import Tensor

_PAD = 1  # in every fairseq dictionary
_LEAST_TOKENS = 192  # a smaller matrix product does not fill a processor
_WORTH_A_SPLIT = 0.85  # of the length of a part's longest sentence


def encode_by_length(ensemble: EnsembleModel, net_input: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each model's ``encoder_out``, its mask and the pairs, for a batch of one pair.

    A sentence may lie elsewhere in its row than its tokens do, so alignments would be wrong.
    """
    tokens = net_input["src_tokens"]
    # On a GPU, a padded batch costs less than launching every kernel several times.
    parts = _parts(net_input["src_lengths"].tolist()) if tokens.is_cpu else []
    if len(parts) < 2:
        return ensemble.forward_encoder(net_input)
    outputs = []
    for rows in parts:
        used = (tokens[rows] != _PAD).any(0)
        part = {"src_tokens": tokens[rows][:, used], "src_lengths": net_input["src_lengths"][rows]}
        pairs = {"pairs": net_input["pairs"][: len(rows)]} if "pairs" in net_input else {}
        outputs.append(ensemble.forward_encoder(part | pairs))
    return [_joined(each, parts, len(tokens)) for each in zip(*outputs, strict=True)]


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


def _joined(
    outputs: tuple[dict[str, Any], ...], parts: list[list[int]], count: int
) -> dict[str, Any]:
    longest: Tensor = outputs[0]["encoder_out"][0]
    memory = longest.new_zeros(count, len(longest), longest.size(2))
    padding = torch.ones(count, len(longest), dtype=torch.bool)
    for output, rows in zip(outputs, parts, strict=True):
        (states,), (mask,) = output["encoder_out"], output["encoder_padding_mask"]
        memory[rows, : len(states)], padding[rows, : len(states)] = states.transpose(0, 1), mask
    pairs = outputs[0]["pairs"]
    return {
        "encoder_out": [memory.transpose(0, 1)],
        "encoder_padding_mask": [padding],
        "pairs": pairs and pairs[:1] * count,
    }
