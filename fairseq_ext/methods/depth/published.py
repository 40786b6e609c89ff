"""The objective of the code that Li et al. (2020) released, which is fairseq's example.

Its terms are functions of sampled gates z [rows, layers], and not of their probabilities. Each row
draws one sample for a whole batch. Below, u is the mean of z over the rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_ext.methods.depth.gates import Gates, Gating
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.selection import sample_gates

_EPSILON = 1e-7  # it sets the gradient of a closed gate, so it is part of the objective


def sparsity(samples: Tensor, is_aggregated: bool = False) -> Tensor:
    """Return each row's mean of z log(z / rho), which is one half of a KL divergence.

    The prior rho is 1/2. If it `is_aggregated`, it is u / sum(u), without a gradient.
    """
    prior = torch.full_like(samples[0], 0.5)
    if is_aggregated:
        total = samples.detach().sum(0)
        prior = total / total.sum().clamp(min=_EPSILON) + _EPSILON
    return (samples * ((samples + _EPSILON) / prior).log()).mean(-1)


def sharing(samples: Tensor) -> Tensor:
    """Return the sum over layers of -u log u. The logarithm passes no gradient."""
    usage = samples.mean(0)
    return -(usage * usage.detach().masked_fill(usage <= 0, 1).log()).sum()


def depth_error(samples: Tensor, depth: int) -> Tensor:
    """Return (sum over layers of u - K)^2, which holds the mean row to K layers, and no one row."""
    return (samples.mean(0).sum() - depth).square()


def sparsity_ramp(schedule: Schedule, update: int) -> float:
    """Return min((update - soft_update) / anneal_updates, 1), which starts below 0."""
    if not schedule.anneal_updates:
        return schedule.ramp(update)
    return min((update - schedule.soft_update) / schedule.anneal_updates, 1.0)


def sharing_ramp(schedule: Schedule, update: int, weight: float) -> float:
    """Return the factor on the `weight` of sharing and depth, once sparsity has ramped up.

    It rises from 0 to `weight` over a second stretch of `anneal_updates`, and then jumps to 1.
    """
    elapsed = update - schedule.soft_update - schedule.anneal_updates
    if elapsed <= 0:
        return 0.0
    return weight * elapsed / schedule.anneal_updates if elapsed < schedule.anneal_updates else 1.0


class PublishedGates(Gates):
    """All sentences of a row share one sample, which is still soft at update `soft_update`."""

    _latest: Tensor | None = None

    def forward(self, names: Sequence[str]) -> Gating:
        if self.is_committed or not self.training:
            return super().forward(names)
        hard = not self.soft_select and self.update > self.schedule.soft_update
        self._latest = sample_gates(self.logits(), self.tau, hard, self.gate_type)
        return Gating(self._latest[self.row_indices(names)], is_mask=False, is_hard=hard)

    def take_samples(self) -> Tensor | None:
        """Return the last batch's z, if it drew any, and let go of its graph."""
        latest, self._latest = self._latest, None
        return latest
