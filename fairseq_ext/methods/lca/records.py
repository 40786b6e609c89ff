"""What LCA keeps. A part is a tensor or a slice of one, and each array has a number for each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Split(NamedTuple):
    """Cuts a tensor into parts: index i along `dim` belongs to part `labels[i]`, from 0 up."""

    dim: int
    labels: Tensor


@dataclass
class Allocation:
    """Of one loss, over one window."""

    sums: np.ndarray
    helped: np.ndarray
    """Scalars with a negative allocation, counted at each step of the rule."""
    hurt: np.ndarray
    residual: float | None
    """The sum of the absolute residuals, where the rule has them."""

    def __add__(self, other: "Allocation") -> "Allocation":
        residual = None if self.residual is None else self.residual + (other.residual or 0)
        counts = self.helped + other.helped, self.hurt + other.hurt
        return Allocation(self.sums + other.sums, *counts, residual)


@dataclass
class Window:
    """From the weights after `start` updates to those after `end`."""

    start: int
    end: int
    rule: str
    losses: dict[str, Allocation]
    moved: np.ndarray
    """Scalars that moved in both of the window's first two updates."""
    flipped: np.ndarray
    """Those of them that turned round."""
