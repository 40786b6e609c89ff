"""Other ways of training deep stacks: DLCL, Fixup and DeepNorm."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

RESIDUALS = ("plain", "dlcl", "fixup", "deepnorm")


class LayerHistory(nn.Module):
    """DLCL (Wang et al., 2019). With y0 the embedding and yj the output of layer j, the next layer
    reads W[i, 0] y0 + sum over j = 1..i of W[i, j] norm_j(yj). Row i of W starts at 1 / (i + 1).
    """

    def __init__(self, layers: int, make_norm: Callable[[], nn.Module]) -> None:
        super().__init__()
        rows = [torch.full((row + 1,), 1 / (row + 1)) for row in range(layers + 1)]
        self.weights = nn.Parameter(torch.cat(rows))  # W's lower triangle, row after row
        self.norms = nn.ModuleList(make_norm() for _ in range(layers))

    def forward(self, history: list[Tensor], newest: Tensor) -> Tensor:
        """Add `newest` to `history`, which starts empty; return their combination."""
        row = len(history)
        history.append(self.norms[row - 1](newest) if row else newest)
        start = row * (row + 1) // 2
        # Term by term: stacking would keep a copy of the whole history for each layer.
        first, *others = self.weights[start : start + row + 1].unbind()
        combined = first * history[0]
        for weight, output in zip(others, history[1:], strict=True):
            combined = torch.addcmul(combined, output, weight)
        return combined


class Shift(nn.Module):
    """Fixup's learned scalar bias (Zhang et al., 2019), which starts at 0."""

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.shift


class FixupGains(NamedTuple):
    """These are Xavier gains. The last matrix of each branch starts at 0."""

    attention: float
    feed_forward: float

    @classmethod
    def for_branches(cls, branches: int) -> "FixupGains":
        return cls(2**-0.5 * branches ** (-1 / 6), branches**-0.5)


class DeepNorm(NamedTuple):
    """A branch gives norm(alpha x + f(x)); f's matrices start times beta (Wang et al., 2022)."""

    alpha: float
    beta: float

    @classmethod
    def for_stack(cls, stack: str, encoder_layers: int, decoder_layers: int) -> "DeepNorm":
        """A model of one stack has 0 layers in the other."""
        if not (encoder_layers and decoder_layers):
            layers = encoder_layers + decoder_layers
            return cls((2 * layers) ** 0.25, (8 * layers) ** -0.25)
        if stack == "decoder":
            return cls((3 * decoder_layers) ** 0.25, (12 * decoder_layers) ** -0.25)
        depth = (encoder_layers**4 * decoder_layers) ** (1 / 16)
        return cls(0.81 * depth, 0.87 / depth)
