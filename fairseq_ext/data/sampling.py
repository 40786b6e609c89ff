"""Temperature sampling: which sentences of each pair an epoch sees."""

from collections.abc import Sequence

import numpy as np


def quotas(sizes: Sequence[int], temperature: float, total: int) -> list[int]:
    """Share `total` in proportion to size^(1/T): by size at T = 1, more evenly as T grows."""
    shares = np.asarray(sizes, dtype=np.float64) / max(sizes)
    weights = np.where(shares > 0, shares ** (1 / temperature), 0)
    return [max(round(total * weight), int(weight > 0)) for weight in weights / weights.sum()]


def epoch_sample(size: int, quota: int, epoch: int, seed: Sequence[int]) -> np.ndarray:
    """Take the next `quota` of `size` indices from an endless round, which leaves none out."""
    order = np.random.default_rng(seed).permutation(size)
    return order[np.arange((epoch - 1) * quota, epoch * quota) % max(size, 1)]
