"""Draws a few evenly spaced examples of a dataset, the same ones every time."""

import numpy as np
from fairseq.data import FairseqDataset

from fairseq_ext.data.batch import Batch

Limits = int | tuple[int, int]
"""A model reads so many tokens, or so many of the source and of the target."""

RANKING_TOKENS = 4096
"""Layers are ranked on about so many tokens of text, since L layers cost L^2 / 2 passes."""
_BATCH_TOKENS = 512  # few, as each has a logit for every word


def sample_batches(
    dataset: FairseqDataset, limits: Limits, tokens: int = RANKING_TOKENS
) -> list[Batch]:
    """Collate evenly spaced examples. Any masking is done once, here, so that losses compare."""
    fitting = fitting_examples(dataset, limits)
    if not len(fitting):
        return []
    count = int(np.clip(tokens / dataset.num_tokens_vec(fitting).mean(), 1, len(fitting)))
    return spaced_batches(dataset, fitting, count, _BATCH_TOKENS)


def fitting_examples(dataset: FairseqDataset, limits: Limits) -> np.ndarray:
    return dataset.filter_indices_by_size(np.arange(len(dataset)), limits)[0]


def spaced_batches(
    dataset: FairseqDataset, among: np.ndarray, count: int, batch_tokens: int
) -> list[Batch]:
    """Collate `count` evenly spaced examples from `among`, with repeats if it has fewer."""
    chosen = among[np.arange(count) * len(among) // count]
    lengths = dataset.num_tokens_vec(chosen)
    by_length = chosen[np.argsort(lengths, kind="stable")]
    groups = dataset.batch_by_size(by_length, max(batch_tokens, int(lengths.max())))
    return [dataset.collater([dataset[int(index)] for index in group]) for group in groups]
