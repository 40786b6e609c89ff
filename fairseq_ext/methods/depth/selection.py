"""The rules that turn logits a [rows, layers] into gates: by chance, or by rank."""

import torch
from torch import Tensor

from fairseq_ext.methods.depth.gate_types import LOGISTIC, GateType

_TIE = 1e-3  # logits that are closer than this may differ by rounding alone


def sample_gates(logits: Tensor, tau: float, hard: bool, kind: GateType = LOGISTIC) -> Tensor:
    """Draw y = relax(a + noise); if `hard`, give [a + noise > 0] with y's gradient."""
    noisy = kind.perturb(logits)
    soft = kind.relax(noisy, tau)
    return (noisy > 0).to(soft.dtype) + (soft - soft.detach()) if hard else soft


def select_layers(logits: Tensor, depth: int | None) -> Tensor:
    """Return a mask of each row's `depth` highest logits, with the lower layer winning a tie.

    Without a depth, the mask holds the logits at or above 0.
    """
    if depth is None:
        return logits >= 0
    kept = rank_layers(logits)[..., :depth]
    return torch.zeros_like(logits, dtype=torch.bool).scatter(-1, kept, True)


def select_above(logits: Tensor, cut: Tensor | float) -> Tensor:
    """Return a mask of the logits at or above `cut`, and of each row's highest in any case."""
    return (logits >= cut) | select_layers(logits, 1)


def find_cut(logits: Tensor, depth: int) -> Tensor:
    """Map logits [..., N, layers] to the cuts [...] at which N sentences keep `depth` on average.

    A cut lies midway between two logits, so that rounding moves none of them across it, and it
    keeps all that tie.
    """
    values = logits.masked_fill(select_layers(logits, 1), torch.inf).flatten(-2)
    last_kept = values.topk(depth * logits.size(-2), sorted=False).values.amin(-1, keepdim=True)
    first_dropped = values.masked_fill(values >= last_kept - _TIE, -torch.inf).amax(-1)
    return (last_kept[..., 0] + first_dropped) / 2


def rank_layers(logits: Tensor) -> Tensor:
    """Return the numbers of each row's layers, from the highest logit to the lowest."""
    return logits.argsort(dim=-1, descending=True, stable=True)


def rank_softly(logits: Tensor, depth: int, tau: float, kind: GateType = LOGISTIC) -> Tensor:
    """Return relax(a - cut), where the cut lies midway below the `depth` highest."""
    cut = logits.topk(depth + 1).values[..., -2:].mean(-1, keepdim=True)
    return kind.relax(logits - cut, tau)


def sample_ranking(logits: Tensor, depth: int, tau: float, kind: GateType = LOGISTIC) -> Tensor:
    """Open the `depth` highest of a + noise, with the gradient of `rank_softly`."""
    noisy = kind.perturb(logits)
    soft = rank_softly(noisy, depth, tau, kind)
    return select_layers(noisy, depth).to(soft.dtype) + (soft - soft.detach())
