"""Gates for weights that were trained without any, and which must start as they were."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.methods.depth.gates import Gates, Gating
from fairseq_ext.methods.depth.nesting import NestedGates
from fairseq_ext.methods.depth.schedule import Schedule

_MARGIN = 2.0  # of the two layers beside the cut, which noise then swaps about one time in ten


class _WholeUntilCommitted(Gates):
    """Until the commit, validation and inference run all layers."""

    def inference_values(self) -> Tensor:
        values = super().inference_values()
        return values if self.is_committed else torch.ones_like(values)

    def forward(self, names: Sequence[str]) -> Gating:
        if self.training or self.is_committed or self.at_probabilities:
            return super().forward(names)
        return self._masking(np.ones(self.logits().shape, dtype=bool), names)


class OpeningGates(_WholeUntilCommitted):
    """They take hold gradually: training uses 1 + (z - 1) * update / soft_update for a gate z."""

    def forward(self, names: Sequence[str]) -> Gating:
        gating = super().forward(names)
        is_noisy = self.training and not gating.is_mask
        return taking_hold(gating, self.schedule, self.update) if is_noisy else gating


def taking_hold(gating: Gating, schedule: Schedule, update: int) -> Gating:
    """Move soft gates towards 1, wholly at the first update and ever less until they turn hard."""
    if schedule.is_hard(update):
        return gating
    return gating._replace(values=1 + update / schedule.soft_update * (gating.values - 1))


class OpeningNestedGates(_WholeUntilCommitted, NestedGates):
    """A depth that is asked for runs as it would in any nested model."""

    def forward(self, names: Sequence[str]) -> Gating:
        return NestedGates.forward(self, names) if self.asked_depth else super().forward(names)


def logits_of_ranking(ranking: Sequence[int], cuts: Sequence[int]) -> Tensor:
    """Return logits [layers] that fall along `ranking`, and fall further at each depth in `cuts`.

    The first cut lies at 0, so the layers before it are the ones that are likely to be open.
    """
    places = torch.tensor(ranking).argsort()
    beyond = (places[:, None] >= torch.tensor(cuts)).sum(1)
    return _MARGIN + (cuts[0] - 1 - places) - (2 * _MARGIN - 1) * beyond
