"""Gates that choose each sentence's layers from a summary of its source.

There are B sentences in a batch, and N reference sentences for each row; C is the encoder's width.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from fairseq_ext.methods.depth.gates import Gates, Gating
from fairseq_ext.methods.depth.opening import taking_hold
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.selection import find_cut, sample_gates, select_above
from fairseq_ext.methods.rates import with_unscaled_gradient

REFERENCE_SENTENCES = 512
"""The rows share so many, unless that would leave each too few."""
_LEAST_FOR_A_ROW = 64
_HIDDEN = 32
_LEAST_DEVIATION = 1e-3


def summarise(states: Tensor, padding: Tensor) -> Tensor:
    """Map the encoder's `states` [B, S, C] to their mean outside `padding` [B, S], in fp32.

    It is detached, so that the gates' regularisers cannot bend the encoder.
    """
    total = states.detach().float().masked_fill(padding[..., None], 0).sum(1)
    return total / (~padding).sum(1, keepdim=True).clamp(min=1)


class Router(nn.Module):
    """It computes g(h) = V tanh(U h) / H over H hidden units, where V starts at 0.

    V is stored over `lr_scale`, so that g moves at most as fast as a row of the table.
    """

    def __init__(self, width: int, layers: int, lr_scale: float) -> None:
        super().__init__()
        self.lr_scale = lr_scale
        self.features = nn.Parameter(torch.empty(_HIDDEN, width).normal_(std=width**-0.5))
        self.scaled_votes = nn.Parameter(torch.zeros(layers, _HIDDEN))

    def forward(self, summaries: Tensor) -> Tensor:
        """Map [..., C] to [..., layers], in fp32: rounding could flip a gate."""
        votes = with_unscaled_gradient(self.scaled_votes, self.lr_scale) * self.lr_scale
        with torch.autocast(summaries.device.type, enabled=False):
            return linear(linear(summaries, self.features.float()).tanh(), votes) / _HIDDEN


class Routing(NamedTuple):
    """What the regularisers and the log need to know of a batch."""

    logits: Tensor
    """The batch's logits have the shape [B, layers]."""
    reference: Tensor
    """Those of the reference sentences are detached, and have the shape [rows, N, layers]."""
    usage: Tensor
    """The batch's probabilities, or its masks after the commit, have the shape [B, layers]."""


class InputGates(Gates):
    """A sentence of row n and summary h has the logits a[n] + g(h), and keeps those above a cut.

    Each row holds the summaries of N reference sentences from its training text. Those standardise
    h, and place the row's cut so that they keep `depth` layers on average. A batch could do
    neither: its sentences are of one length, and a sentence must get the same layers in any batch.

    The commit ends the noise and fixes a and g. With `starts_open` they act as `OpeningGates` do.
    """

    reference: Tensor
    by_sentence = True

    def __init__(
        self,
        rows: Iterable[str],
        layers: int,
        schedule: Schedule,
        width: int,
        *,
        depth: int | None = None,
        tau: float = 1.0,
        lr_scale: float = 20.0,
        initial_logit: float = 0.0,
        starts_open: bool = False,
    ) -> None:
        super().__init__(
            rows,
            layers,
            schedule,
            depth=depth,
            tau=tau,
            lr_scale=lr_scale,
            initial_logit=initial_logit,
        )
        self.layers, self.starts_open = layers, starts_open
        self.router = Router(width, layers, lr_scale)
        each = max(_LEAST_FOR_A_ROW, REFERENCE_SENTENCES // len(self.names))
        self.register_buffer("reference", torch.zeros(len(self.names), each, width))
        self._latest: Routing | None = None

    def _shifts(self, summaries: Tensor, rows: Tensor) -> Tensor:
        """Return g [..., layers] of `summaries` [..., C], each standardised by its row [...]."""
        deviation, mean = torch.std_mean(self.reference.float(), 1)
        return self.router((summaries - mean[rows]) / deviation.clamp(min=_LEAST_DEVIATION)[rows])

    @torch.no_grad()
    def _reference_logits(self) -> Tensor:
        rows = torch.arange(len(self.names), device=self.reference.device)[:, None]
        return self.logits()[:, None] + self._shifts(self.reference.float(), rows)

    def route(self, names: Sequence[str], summaries: Tensor) -> Gating:
        """Return the gates of a batch, given each sentence's row by name and its summary [B, C]."""
        rows, is_noisy = self.row_indices(names), self.training and not self.is_committed
        with torch.set_grad_enabled(is_noisy and torch.is_grad_enabled()):
            logits = self.logits().index_select(0, rows) + self._shifts(summaries, rows)
        reference = self._reference_logits()
        if is_noisy:
            self._latest = Routing(logits, reference, logits.detach().sigmoid())
            hard = self.schedule.is_hard(self.update)
            values = sample_gates(logits, self.tau, hard, self.gate_type)
            gating = Gating(values, is_mask=False, is_hard=hard)
            return taking_hold(gating, self.schedule, self.update) if self.starts_open else gating
        mask = select_above(logits, self._cuts(reference)[rows, None])
        self._latest = Routing(
            logits, reference, mask.float() if self.is_committed else logits.sigmoid()
        )
        # To skip a layer, training would have to wait for the device to tell who uses it.
        kept = mask.cpu().numpy() if mask.is_cpu or not self.training else None
        return Gating(mask.float(), is_mask=True, kept=kept)

    def take_latest(self) -> Routing:
        """Return the last batch's routing, and let go of its graph."""
        latest, self._latest = self._latest, None
        assert latest is not None, "the decoder has not run"
        return latest

    def _cuts(self, reference: Tensor) -> Tensor:
        """Map the reference's logits [rows, N, layers] to each row's cut."""
        if self.starts_open and not self.is_committed:
            return reference.new_full((len(reference),), -torch.inf)
        if self.depth is None:
            return reference.new_zeros(len(reference))
        return find_cut(reference, self.depth)

    @torch.no_grad()
    def usage(self) -> Tensor:
        """Return the mean gates of each row's reference sentences, as [rows, layers]."""
        reference = self._reference_logits()
        if not self.is_committed:
            return reference.sigmoid().mean(1)
        return select_above(reference, self._cuts(reference)[:, None, None]).float().mean(1)

    def mask(self) -> Tensor:
        """Return the layers that most sentences of each row use, as [rows, layers]."""
        return self.usage() >= 0.5

    def layers_in_use(self) -> list[bool]:
        return [True] * self.layers

    def forward(self, names: Sequence[str]) -> Gating:
        """Open every layer, since a sentence whose source is not known may need any."""
        return self._masking(np.ones((len(self.names), self.layers), dtype=bool), names)
