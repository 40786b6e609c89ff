"""Which tokens may continue N hypotheses, given their log-probabilities [N, V]."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

_PAD = 1  # in every fairseq dictionary, and never generated


def block_repeats(log_probs: Tensor, written: Tensor, size: int) -> None:
    """Forbid each token that would repeat an n-gram of `size` tokens in `written` [N, T]."""
    if 0 < size <= written.size(1):
        ngrams = written.unfold(1, size, 1)
        ending = written[:, None, written.size(1) - size + 1 :]
        matches = (ngrams[..., :-1] == ending).all(-1)
        log_probs.scatter_(1, ngrams[..., -1].masked_fill(~matches, _PAD), -torch.inf)


class RepeatBlocker(nn.Module):
    """``--no-repeat-ngram-size`` in fairseq's search, whose own blocker looks at the padding."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.no_repeat_ngram_size = size

    def forward(self, tokens: Tensor, log_probs: Tensor, _: int, __: int, step: int) -> Tensor:
        block_repeats(log_probs, tokens[:, 1 : step + 1], self.no_repeat_ngram_size)
        return log_probs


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
