"""Gates whose logits rank the layers, so that depth K is the first K of the ranking."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.methods.depth.gates import Gates, Gating
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.scores import ScoreTable
from fairseq_ext.methods.depth.selection import (
    rank_layers,
    rank_softly,
    sample_ranking,
    select_layers,
)
from fairseq_ext.methods.host import Mirror


def evenly_spaced(layers: int) -> list[int]:
    """Rank layer 0 first, and then always the layer that halves the widest gap."""
    ranking = [0]
    while len(ranking) < layers:
        edges = sorted(ranking)
        gaps = zip(edges, [*edges[1:], layers], strict=True)
        ranking.append(sum(max(gaps, key=lambda gap: gap[1] - gap[0])) // 2)
    return ranking


FIXED_RANKINGS: dict[str, Callable[[int], Sequence[int]]] = {
    "lowest": range,
    "spaced": evenly_spaced,
}


class NestedGates(Gates):
    """Each smaller network lies inside each larger one, and all `trained_depths` are trained.

    Until the schedule's `soft_update` the whole stack trains. From then to the commit, each
    sentence ranks the layers by its row's logits plus noise, which teaches the logits. `depth`,
    by default the greatest, is the depth that runs when no other is asked for.

    A model's depth is its last stack's. An earlier stack whose depths differ `follows` each of
    those with one of its own.
    """

    def __init__(
        self,
        rows: Iterable[str],
        layers: int,
        schedule: Schedule,
        trained_depths: Iterable[int],
        *,
        follows: Mapping[int, int] | None = None,
        depth: int | None = None,
        tau: float = 1.0,
        lr_scale: float = 20.0,
        fixed_ranking: Sequence[int] | None = None,
        scores: type[ScoreTable] = ScoreTable,
    ) -> None:
        super().__init__(rows, layers, schedule, tau=tau, lr_scale=lr_scale, scores=scores)
        self.layers = layers
        self.trained_depths = tuple(sorted(trained_depths))
        self.depth = depth or self.trained_depths[-1]
        self.follows = dict(follows or {})
        self.asked_depth: int | None = None
        self._ranks: Mirror[np.ndarray] = Mirror()
        self.has_fixed_ranking = fixed_ranking is not None
        if fixed_ranking is not None:
            logits = (layers - 1) / 2 - torch.tensor(fixed_ranking).argsort()
            for stored in self.rows.parameters():
                stored.data.copy_(logits / lr_scale)

    @property
    def is_learning(self) -> bool:
        has_choice = not self.has_fixed_ranking and self.trained_depths[0] < self.layers
        return has_choice and not self.is_committed and self.update >= self.schedule.soft_update

    def own_depth(self, depth: int) -> int:
        """Between two trained depths, a following stack keeps the layers of the greater."""
        if not self.follows:
            return depth
        above = (own for leading, own in self.follows.items() if leading >= depth)
        return next(above, self.trained_depths[-1])

    def depths_to_train(self) -> tuple[int, ...]:
        """Return this update's depths: the greatest, and the others in turn.

        They depend on the update's number alone, so workers and resumed runs agree on them.
        """
        *others, greatest = self.trained_depths
        if not others or self.update < self.schedule.soft_update:
            return (greatest,)
        return greatest, others[self.update % len(others)]

    def ranks(self) -> np.ndarray:
        """Return each layer's place in its row's ranking, from 0, as [rows, layers] on the host."""

        def read() -> np.ndarray:
            return rank_layers(self.logits()).argsort().cpu().numpy()

        if self.committed.is_cpu or not (self.is_committed or self.has_fixed_ranking):
            return read()
        # The logits rest now, and loading others writes `committed` too.
        return self._ranks.get(read, self.committed)

    def layers_in_use(self) -> list[bool]:
        return [bool(ranks.min() < self.trained_depths[-1]) for ranks in self.ranks().T]

    def usage(self) -> Tensor:
        """Return the share of the trained depths that use each layer, as [rows, layers]."""
        masks = [select_layers(self.logits(), depth) for depth in self.trained_depths]
        return torch.stack(masks).float().mean(0)

    def forward(self, names: Sequence[str]) -> Gating:
        depth = self.own_depth(self.asked_depth) if self.asked_depth else self.depth
        assert depth is not None
        if self.is_committed and self.asked_depth is None:
            return super().forward(names)
        if depth >= self.layers or (self.training and self.update < self.schedule.soft_update):
            return self._masking(np.ones((len(self.names), self.layers), dtype=bool), names)
        is_settled = self.has_fixed_ranking or self.is_committed
        if is_settled or not (self.training or self.at_probabilities):
            return self._masking(self.ranks() < depth, names)
        logits = self.logits()[self.row_indices(names)]
        if self.training:
            values = sample_ranking(logits, depth, self.tau, self.gate_type)
            return Gating(values, is_mask=False, is_hard=True)
        return Gating(rank_softly(logits, depth, self.tau, self.gate_type), is_mask=False)

    def extra_repr(self) -> str:
        return f"trained_depths={self.trained_depths}, {super().extra_repr()}"
