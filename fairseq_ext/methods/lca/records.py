"""What LCA keeps. A part is a tensor or a slice of one, and each array has a number for each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Split(NamedTuple):
    """Cuts a tensor into parts: index i along `dim` belongs to part `labels[i]`, from 0 up."""

    dim: int
    labels: Tensor
    parts: int | None = None
    """This counts the parts, if the last ones may be empty."""


@dataclass
class Allocation:
    """The allocation of one loss to every parameter group, over one window of updates."""

    sums: np.ndarray
    helped: np.ndarray
    """This counts the scalars with a negative allocation, at each step of the rule."""
    hurt: np.ndarray
    residual: float | None
    """This is the sum of the absolute residuals, or None if none was measured."""

    def __add__(self, other: "Allocation") -> "Allocation":
        residual = None if self.residual is None else self.residual + (other.residual or 0)
        counts = self.helped + other.helped, self.hurt + other.hurt
        return Allocation(self.sums + other.sums, *counts, residual)


@dataclass
class Window:
    """A window reaches from the weights after `start` updates to those after `end`."""

    start: int
    end: int
    rule: str
    losses: dict[str, Allocation]
    moved: np.ndarray
    """This counts the scalars that moved in both of the window's first two updates."""
    flipped: np.ndarray
    """This counts the moved scalars that reversed direction between those two updates."""
