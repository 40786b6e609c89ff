"""The gates of one stack: a row of logits for each pair or language, a column for each layer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.scores import GateRow, ScoreTable
from fairseq_ext.methods.depth.selection import sample_gates, select_layers


class Gating(NamedTuple):
    """The gates of a batch."""

    values: Tensor
    """Each sentence has a factor for each layer, so the shape is [sentences, layers]."""
    is_mask: bool
    """The values are constant zeros and ones, so a closed layer need not be computed."""


class Gates(nn.Module):
    """Row n uses layer l with probability sigmoid(a[n, l]).

    It joins three things that are defined apart: the scores a, the rule that selects layers from
    them, and the schedule that says which rule applies at an update.
    """

    phases: Tensor
    committed: Tensor
    trained_depths: tuple[int, ...] = ()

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
    ) -> None:
        super().__init__()
        self.names = sorted(set(rows))
        self.rows = ScoreTable(self.names, layers, initial_logit, lr_scale)
        self.depth = depth
        self.tau = tau
        self.lr_scale = lr_scale
        self.soft_select = soft_select
        self.update = 0
        self.at_probabilities = False
        """While this is set, uncommitted gates in eval mode are sigmoid(a), which is smooth."""
        self.register_buffer("phases", torch.tensor(schedule))
        self.register_buffer("committed", torch.tensor(0))

    @property
    def schedule(self) -> Schedule:
        return Schedule(*self.phases.tolist())

    @property
    def is_learning(self) -> bool:
        """Do the logits get a gradient from the model's output at this update?"""
        return not self.committed

    def set_num_updates(self, update: int) -> None:
        self.update = update

    def row(self, name: str) -> GateRow:
        return self.rows.row(name)

    def row_indices(self, names: Sequence[str]) -> Tensor:
        index = {name: position for position, name in enumerate(self.names)}
        return torch.tensor([index[name] for name in names], device=self.phases.device)

    def logits(self) -> Tensor:
        """Return the scores a, of shape [rows, layers], in fp32."""
        return self.rows()

    def mask(self) -> Tensor:
        """Return the committed [rows, layers] mask, or the one that a commit would fix now."""
        if self.committed:
            return torch.stack([self.row(name).mask for name in self.names]) >= 0.5
        return select_layers(self.logits(), self.depth)

    def usage(self) -> Tensor:
        """Return how likely training is to use each layer, as [rows, layers]."""
        return self.mask().float() if self.committed else self.logits().sigmoid()

    def inference_values(self) -> Tensor:
        """Return the gates without noise, of shape [rows, layers]."""
        if self.soft_select and not self.committed:
            return torch.sigmoid(self.logits() / self.tau)
        return self.mask().float()

    @torch.no_grad()
    def commit(self, mask: Tensor | None = None) -> None:
        """Fix `mask` [rows, layers], by default the present one, for good."""
        for name, kept in zip(self.names, self.mask() if mask is None else mask, strict=True):
            self.row(name).mask.copy_(kept)
        self.committed.fill_(1)

    def forward(self, names: Sequence[str]) -> Gating:
        """Return the gates of a batch, given the name of each sentence's row."""
        rows = self.row_indices(names)
        if self.training and not self.committed:
            hard = not self.soft_select and self.schedule.is_hard(self.update)
            return Gating(sample_gates(self.logits()[rows], self.tau, hard), is_mask=False)
        if self.at_probabilities and not (self.committed or self.soft_select):
            return Gating(self.logits().sigmoid()[rows], is_mask=False)
        is_mask = bool(self.committed) or not self.soft_select
        return Gating(self.inference_values()[rows], is_mask)

    def extra_repr(self) -> str:
        return f"depth={self.depth}, tau={self.tau}, lr_scale={self.lr_scale}"
