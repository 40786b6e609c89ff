"""The regularisers of the gates. Each takes logits a [rows, layers], where pi = sigmoid(a).

They work in log space, so they stay finite where pi rounds to 0 or 1.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def aggregated_prior(logits: Tensor) -> Tensor:
    """The logit of rho = the detached mean of pi over rows. -> [layers]"""
    logits = logits.detach()
    return logsigmoid(logits).logsumexp(0) - logsigmoid(-logits).logsumexp(0)


def beta_prior(a: float, b: float) -> float:
    """The logit of rho = a / (a + b)."""
    return math.log(a / b)


def kl_divergence(logits: Tensor, prior_logit: Tensor | float = 0.0) -> Tensor:
    """Mean over layers of pi log(pi / rho) + (1 - pi) log((1 - pi) / (1 - rho)). -> [rows]"""
    prior = torch.as_tensor(prior_logit).to(logits)
    when_open = torch.sigmoid(logits) * (logsigmoid(logits) - logsigmoid(prior))
    when_closed = torch.sigmoid(-logits) * (logsigmoid(-logits) - logsigmoid(-prior))
    return (when_open + when_closed).mean(-1)


def entropy(logits: Tensor) -> Tensor:
    """Mean over layers of the entropy of pi, in nats: log 2 when undecided. -> [rows]"""
    when_open = torch.sigmoid(logits) * logsigmoid(logits)
    when_closed = torch.sigmoid(-logits) * logsigmoid(-logits)
    return -(when_open + when_closed).mean(-1)


def expected_depth(logits: Tensor) -> Tensor:
    """Sum over layers of pi. -> [rows]"""
    return torch.sigmoid(logits).sum(-1)


def depth_error(logits: Tensor, depth: int) -> Tensor:
    """(sum over layers of pi - K)^2. -> [rows]"""
    return (expected_depth(logits) - depth).square()


def disagreement(logits: Tensor) -> Tensor:
    """Mean over layers of the variance of pi across rows. -> []"""
    return torch.sigmoid(logits).var(0, correction=0).mean()
