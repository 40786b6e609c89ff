"""The regularisers of the gates. Each takes logits a [rows, layers], where pi = sigmoid(a).

They work in log space, so they stay finite where pi rounds to 0 or 1.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def aggregated_prior(logits: Tensor) -> Tensor:
    """Return the logit of rho, the detached mean of pi over the rows, of shape [layers]."""
    logits = logits.detach()
    return logsigmoid(logits).logsumexp(0) - logsigmoid(-logits).logsumexp(0)


def beta_prior(a: float, b: float) -> float:
    """Return the logit of rho = a / (a + b)."""
    return math.log(a / b)


def kl_divergence(logits: Tensor, prior_logit: Tensor | float = 0.0) -> Tensor:
    """Return each row's mean of pi log(pi / rho) + (1 - pi) log((1 - pi) / (1 - rho))."""
    prior = torch.as_tensor(prior_logit).to(logits, non_blocking=not logits.is_cpu)
    when_open = torch.sigmoid(logits) * (logsigmoid(logits) - logsigmoid(prior))
    when_closed = torch.sigmoid(-logits) * (logsigmoid(-logits) - logsigmoid(-prior))
    return (when_open + when_closed).mean(-1)


def entropy(logits: Tensor) -> Tensor:
    """Return each row's mean entropy of pi, in nats, which is log 2 when it is undecided."""
    when_open = torch.sigmoid(logits) * logsigmoid(logits)
    when_closed = torch.sigmoid(-logits) * logsigmoid(-logits)
    return -(when_open + when_closed).mean(-1)


def expected_depth(logits: Tensor) -> Tensor:
    """Return each row's sum of pi over the layers."""
    return torch.sigmoid(logits).sum(-1)


def depth_error(logits: Tensor, depth: int) -> Tensor:
    """Return each row's (sum over layers of pi - K)^2."""
    return (expected_depth(logits) - depth).square()


def mean_depth_error(logits: Tensor, mean: Tensor, depth: int) -> Tensor:
    """Return (m - K)^2 for each sentence, where m is the `mean` expected depth of its kind.

    The gradient is that of m through the sentence's own expected depth. So all pay one price for a
    layer, however deep each is.
    """
    own = expected_depth(logits)
    return (mean + (own - own.detach()) - depth).square()


def disagreement(logits: Tensor) -> Tensor:
    """Return the variance of pi across the rows, as one mean over the layers."""
    return torch.sigmoid(logits).var(0, correction=0).mean()
