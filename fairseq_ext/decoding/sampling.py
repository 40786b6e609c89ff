"""Draws the tokens that continue N hypotheses, given their log-probabilities [N, V]."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class TokenSampler:
    """Draws from softmax(log p / temperature), cut to the `topk` and then to the mass `topp`."""

    random: torch.Generator
    """It lives on the CPU, so a seed draws the same numbers for any device."""
    topk: int | None = None
    topp: float | None = None
    temperature: float = 1.0

    def draw(self, log_probs: Tensor, count: int) -> Tensor:
        """Return `count` tokens for each hypothesis, as [N, count]."""
        tokens = None
        if self.topk is not None or self.topp is not None:
            most = log_probs.size(1)
            log_probs, tokens = log_probs.topk(min(self.topk or most, most))
        peak = log_probs.amax(1, keepdim=True)  # lest a low temperature overflow
        weights = ((log_probs - peak) / self.temperature).softmax(1)
        if self.topp is not None:
            weights = weights.masked_fill(weights.cumsum(1) - weights >= self.topp, 0)
        bounds = weights.cumsum(1)
        shares = 1 - torch.rand(len(bounds), count, generator=self.random)  # in (0, 1]
        drawn = torch.searchsorted(bounds, shares.to(bounds, non_blocking=True) * bounds[:, -1:])
        drawn = drawn.clamp(max=bounds.size(1) - 1)  # for a row that is not numbers
        return drawn if tokens is None else tokens.gather(1, drawn)
