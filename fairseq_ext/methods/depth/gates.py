"""The gates of one stack: a row of logits for each pair or language, a column for each layer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_ext.methods.depth.schedule import Schedule


def sample_gates(logits: Tensor, tau: float, hard: bool) -> Tensor:
    """y = sigmoid((a + logistic noise) / tau); if `hard`, [y > 1/2] with the gradient of y."""
    noise = torch.logit(torch.rand_like(logits), eps=1e-7)
    soft = torch.sigmoid((logits + noise) / tau)
    return (soft > 0.5).to(soft.dtype) + (soft - soft.detach()) if hard else soft


def select_layers(logits: Tensor, depth: int | None) -> Tensor:
    """Keep each row's `depth` highest logits, the lower layer on a tie; or those at or above 0.

    [rows, layers] -> [rows, layers] bool
    """
    if depth is None:
        return logits >= 0
    ranking = logits.argsort(dim=-1, descending=True, stable=True)
    return torch.zeros_like(logits, dtype=torch.bool).scatter(-1, ranking[..., :depth], True)


class Gating(NamedTuple):
    """The gates of a batch."""

    values: Tensor
    """[sentences, layers]"""
    is_mask: bool
    """The values are constant zeros and ones, so a closed layer need not be computed."""


class GateRow(nn.Module):
    """One row, as a module so that a checkpoint stores it under its name."""

    mask: Tensor

    def __init__(self, layers: int, start: float) -> None:
        super().__init__()
        self.scaled_logits = nn.Parameter(torch.full((layers,), start))
        # A float, because checkpoint averaging floor-divides integers.
        self.register_buffer("mask", torch.zeros(layers))


class Gates(nn.Module):
    """Row n uses layer l with probability sigmoid(a[n, l]).

    The parameter is a / `lr_scale`: Adam moves a parameter by about its rate an update, too
    little for a logit, and fairseq gives all parameters one rate.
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
        self.rows = nn.ModuleDict(
            {name: GateRow(layers, initial_logit / lr_scale) for name in self.names}
        )
        self.depth = depth
        self.tau = tau
        self.lr_scale = lr_scale
        self.soft_select = soft_select
        self.update = 0
        self.at_probabilities = False
        """Until the commit, eval mode then uses sigmoid(a), which is smooth, for the mask."""
        self.register_buffer("phases", torch.tensor(schedule))
        self.register_buffer("committed", torch.tensor(0))

    @property
    def schedule(self) -> Schedule:
        return Schedule(*self.phases.tolist())

    def set_num_updates(self, update: int) -> None:
        self.update = update

    def row(self, name: str) -> GateRow:
        row = self.rows[name]
        assert isinstance(row, GateRow)
        return row

    def row_indices(self, names: Sequence[str]) -> Tensor:
        index = {name: position for position, name in enumerate(self.names)}
        return torch.tensor([index[name] for name in names], device=self.phases.device)

    def logits(self) -> Tensor:
        """a, [rows, layers], in fp32."""
        scaled = torch.stack([self.row(name).scaled_logits for name in self.names])
        return scaled.float() * self.lr_scale

    def mask(self) -> Tensor:
        """The committed mask, or the one that a commit would fix now. [rows, layers] bool"""
        if self.committed:
            return torch.stack([self.row(name).mask for name in self.names]) >= 0.5
        return select_layers(self.logits(), self.depth)

    def inference_values(self) -> Tensor:
        """The gates without noise. [rows, layers]"""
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
        """The gates of a batch, given the name of each sentence's row."""
        rows = self.row_indices(names)
        if self.training and not self.committed:
            hard = not self.soft_select and self.update >= self.schedule.soft_update
            return Gating(sample_gates(self.logits()[rows], self.tau, hard), is_mask=False)
        if self.at_probabilities and not (self.committed or self.soft_select):
            return Gating(self.logits().sigmoid()[rows], is_mask=False)
        is_mask = bool(self.committed) or not self.soft_select
        return Gating(self.inference_values()[rows], is_mask)

    def extra_repr(self) -> str:
        return f"depth={self.depth}, tau={self.tau}, lr_scale={self.lr_scale}"
