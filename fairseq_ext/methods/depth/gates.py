"""The gates of one stack: a row of logits for each pair or language, a column for each layer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.methods.depth.gate_types import LOGISTIC
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.scores import GateRow, ScoreTable
from fairseq_ext.methods.depth.selection import sample_gates, select_layers
from fairseq_ext.methods.host import Mirror, upload
from fairseq_ext.methods.labels import Labels


class Gating(NamedTuple):
    """The gates of a batch."""

    values: Tensor
    """Each sentence has a factor for each layer, so the shape is [sentences, layers]."""
    is_mask: bool
    """The values are constant zeros and ones, so a closed layer need not be computed."""
    kept: np.ndarray | None = None
    """A mask's values are also here, as booleans on the host, unless that would mean a wait."""
    is_hard: bool = False
    """The values are zeros and ones that have a gradient, so no gradient enters a closed layer."""

    def select(self, sentences: np.ndarray) -> "Gating":
        values = self.values.index_select(0, upload(sentences, self.values.device))
        return self._replace(
            values=values, kept=self.kept[sentences] if self.kept is not None else None
        )


class Gates(nn.Module):
    """Row n uses layer l with probability sigmoid(a[n, l]).

    It joins three things that are defined apart: the scores a, the rule that selects layers from
    them, and the schedule that says which rule applies at an update. The phase and a committed
    mask are mirrored on the host, so that no batch waits for the device to tell them.
    """

    phases: Tensor
    committed: Tensor
    gate_type = LOGISTIC
    trained_depths: tuple[int, ...] = ()
    by_sentence = False
    """If set, the sentences of one row may use different layers."""

    def __init__(
        self,
        rows: Iterable[str],
        layers: int,
        schedule: Schedule,
        *,
        depth: int | None = None,
        tau: float = 1.0,
        lr_scale: float = 20.0,
        initial_logit: float = 0.0,
        soft_select: bool = False,
        scores: type[ScoreTable] = ScoreTable,
    ) -> None:
        super().__init__()
        self.names = sorted(set(rows))
        self.rows = scores(self.names, layers, initial_logit, lr_scale)
        self.depth = depth
        self.tau = tau
        self.lr_scale = lr_scale
        self.soft_select = soft_select
        self.update = 0
        self.at_probabilities = False
        """While this is set, uncommitted gates in eval mode are sigmoid(a), which is smooth."""
        self.register_buffer("phases", torch.tensor(schedule))
        self.register_buffer("committed", torch.tensor(0))
        self._schedule: Mirror[Schedule] = Mirror()
        self._is_committed: Mirror[bool] = Mirror()
        self._kept: Mirror[np.ndarray] = Mirror()

    @property
    def schedule(self) -> Schedule:
        return self._schedule.get(lambda: Schedule(*self.phases.tolist()), self.phases)

    @property
    def is_committed(self) -> bool:
        return self._is_committed.get(lambda: bool(self.committed), self.committed)

    @property
    def is_learning(self) -> bool:
        """Do the logits get a gradient from the model's output at this update?"""
        return not self.is_committed

    def set_num_updates(self, update: int) -> None:
        self.update = update

    def own_depth(self, depth: int) -> int:
        """Return how many layers this stack keeps when the model runs at `depth`."""
        return depth

    def row(self, name: str) -> GateRow:
        return self.rows.row(name)

    def row_indices(self, names: Sequence[str]) -> Tensor:
        return upload(Labels.of(names).positions_in(self.names), self.phases.device)

    def logits(self) -> Tensor:
        """Return the scores a, of shape [rows, layers], in fp32."""
        return self.rows()

    def mask(self) -> Tensor:
        """Return the committed [rows, layers] mask, or the one that a commit would fix now."""
        if self.is_committed:
            return torch.stack([self.row(name).mask for name in self.names]) >= 0.5
        return select_layers(self.logits(), self.depth)

    def kept(self) -> np.ndarray:
        """Return `mask` on the host. Only before the commit is it read from the device anew."""
        if not self.is_committed:
            return self.mask().cpu().numpy()
        masks = (self.row(name).mask for name in self.names)
        return self._kept.get(lambda: self.mask().cpu().numpy(), *masks)

    def layers_in_use(self) -> list[bool]:
        """Tell for each layer whether any row trains it, once the gates are committed."""
        return [bool(users.any()) for users in self.kept().T]

    def usage(self) -> Tensor:
        """Return how likely training is to use each layer, as [rows, layers]."""
        return self.mask().float() if self.is_committed else self.logits().sigmoid()

    def inference_values(self) -> Tensor:
        """Return the gates without noise, of shape [rows, layers]."""
        if self.soft_select and not self.is_committed:
            return self.gate_type.relax(self.logits(), self.tau)
        return self.mask().float()

    @torch.no_grad()
    def commit(self, mask: Tensor | None = None) -> None:
        """Fix `mask` [rows, layers], by default the present one, for good."""
        for name, kept in zip(self.names, self.mask() if mask is None else mask, strict=True):
            self.row(name).mask.copy_(kept)
        self.committed.fill_(1)

    def forward(self, names: Sequence[str]) -> Gating:
        """Return the gates of a batch, given the name of each sentence's row."""
        if self.is_committed or not (self.training or self.soft_select or self.at_probabilities):
            return self._masking(self.kept(), names)
        rows = self.row_indices(names)
        if self.training:
            hard = not self.soft_select and self.schedule.is_hard(self.update)
            values = sample_gates(self.logits()[rows], self.tau, hard, self.gate_type)
            return Gating(values, is_mask=False, is_hard=hard)
        values = self.inference_values() if self.soft_select else self.logits().sigmoid()
        return Gating(values[rows], is_mask=False)

    def _masking(self, mask: np.ndarray, names: Sequence[str]) -> Gating:
        """Give each sentence its row of the `mask` [rows, layers]."""
        labels, known = Labels.of(names), self.names
        if unseen := [name for name in labels.names if name not in self.rows]:
            mask = np.vstack([mask, *(self.rows.mask_of_unseen(name, mask) for name in unseen)])
            known = known + unseen
        kept = mask[labels.positions_in(known)]
        return Gating(upload(kept, self.phases.device, torch.float32), is_mask=True, kept=kept)

    def extra_repr(self) -> str:
        return f"depth={self.depth}, tau={self.tau}, lr_scale={self.lr_scale}"
