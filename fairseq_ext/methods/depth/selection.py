"""The rules that turn logits a [rows, layers] into gates: by chance, or by rank."""

import torch
from torch import Tensor


def sample_gates(logits: Tensor, tau: float, hard: bool) -> Tensor:
    """Draw y = sigmoid((a + logistic noise) / tau); if `hard`, give [y > 1/2] with y's gradient."""
    noise = torch.logit(torch.rand_like(logits), eps=1e-7)
    soft = torch.sigmoid((logits + noise) / tau)
    return (soft > 0.5).to(soft.dtype) + (soft - soft.detach()) if hard else soft


def select_layers(logits: Tensor, depth: int | None) -> Tensor:
    """Return a mask of each row's `depth` highest logits, with the lower layer winning a tie.

    Without a depth, the mask holds the logits at or above 0.
    """
    if depth is None:
        return logits >= 0
    ranking = logits.argsort(dim=-1, descending=True, stable=True)
    return torch.zeros_like(logits, dtype=torch.bool).scatter(-1, ranking[..., :depth], True)
