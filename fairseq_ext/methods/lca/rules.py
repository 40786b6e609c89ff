"""Ways of averaging the gradient along a straight path, from t = 0 to t = 1."""

import logging
import math
from collections.abc import Callable, Mapping
from itertools import product

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

Values = Mapping[str, Tensor]
Backward = Callable[[Values, float], Tensor | float]
"""Adds a multiple of the loss's gradient at these values to their ``.grad``; returns the loss."""
AddUp = Callable[[Tensor], Tensor]
"""Sums a tensor over the workers that share the probes."""

TOLERANCE = 1e-3
MAX_INTERVALS = 32
RESIDUAL_INTERVAL = 16
_GAUSS_POINTS = 0.5 - math.sqrt(3) / 6, 0.5 + math.sqrt(3) / 6


class Path:
    """Holds two copies of the weights: a point, and the weighted sum of the gradients so far.

    There is one of the `backwards` for each probe. Losses and gradients are this worker's part
    of the whole, which is enough until the end, as every rule is linear in them.
    """

    def __init__(
        self, start: Values, end: Values, *backwards: Backward, add_up: AddUp | None = None
    ) -> None:
        self.start, self.end, self.backwards, self.add_up = start, end, backwards, add_up
        self.point = {name: torch.empty_like(each).requires_grad_() for name, each in start.items()}

    def visit(self, t: float, weight: float, probe: int | None = None) -> Tensor | float:
        """Add `weight` times the gradient at t, and return the loss: of one `probe`, or of all."""
        with torch.no_grad():
            for name, point in self.point.items():
                torch.lerp(self.start[name], self.end[name].to(point.dtype), t, out=point)
        chosen = self.backwards if probe is None else [self.backwards[probe]]
        return sum(each(self.point, weight / len(chosen)) for each in chosen) / len(chosen)

    def gradient(self, name: str) -> Tensor:
        point = self.point[name]
        if point.grad is None:  # the loss never reached it
            point.grad = torch.zeros_like(point)
        return point.grad

    def allocation(self, name: str) -> Tensor:
        """Return each scalar's movement times its summed gradient."""
        return (self.end[name] - self.start[name]).mul_(self.gradient(name))

    def residual(self, change: Tensor | float) -> float:
        """Return the real `change` of the loss less the allocated one, over all workers."""
        sums = [self.allocation(name).sum(dtype=torch.float64) for name in self.point]
        own = change - torch.stack(sums).sum()
        return float(own if self.add_up is None else self.add_up(own))

    def gather(self) -> None:
        """Make this worker's gradients those of the whole probe."""
        if self.add_up is not None:
            for name, point in self.point.items():
                point.grad = self.add_up(self.gradient(name).contiguous())


def first_order(path: Path) -> None:
    path.visit(0, 1)


def midpoint(path: Path) -> None:
    path.visit(0.5, 1)


def simpson(path: Path) -> float:
    """Sum (g(0) + 4 g(1/2) + g(1)) / 6, and return the real change less the allocated one."""
    before, _, after = path.visit(0, 1 / 6), path.visit(0.5, 4 / 6), path.visit(1, 1 / 6)
    return path.residual(after - before)


def gauss(path: Path) -> None:
    """Average the gradients at the two Gauss-Legendre points, which is exact for a cubic.

    Each point has its own probe, so that their sampling errors partly cancel.
    """
    for probe, t in enumerate(_GAUSS_POINTS):
        path.visit(t, 1 / 2, probe)


def gauss_with_residual(path: Path, intervals: int = 1) -> float:
    """Take both probes to both points of each interval, and measure their loss at the ends."""
    for index, t in product(range(intervals), _GAUSS_POINTS):
        path.visit((index + t) / intervals, 1 / 2 / intervals)
    return path.residual(path.visit(1, 0) - path.visit(0, 0))


def gauss_in(window: int, path: Path) -> float | None:
    """Apply the rule to a run's window of this number, from 1 up.

    The loss bends most at the start. So the first window is taken in two halves, and the residual
    is measured in windows 1, 2, 4 and 8, and then in every 16th.
    """
    if window % RESIDUAL_INTERVAL == 0 or RESIDUAL_INTERVAL % window == 0:
        return gauss_with_residual(path, intervals=2 if window == 1 else 1)
    gauss(path)
    return None


def adaptive_simpson(path: Path, tolerance: float = TOLERANCE) -> float:
    """Apply Simpson's rule on 2, 4, ... 32 intervals, until the residual is within `tolerance`.

    With T(n) the trapezoid rule and M(n) the midpoint rule on n intervals, Simpson on 2n is
    (T + 2M) / 3 and T(2n) is (T + M) / 2, so no point is visited twice.
    """
    change = -path.visit(0, 0.5) + path.visit(1, 0.5)
    trapezoid = {name: path.gradient(name).clone() for name in path.point}
    intervals = 1
    while True:
        for point in path.point.values():
            point.grad = None
        for index in range(intervals):
            path.visit((index + 0.5) / intervals, 1 / intervals)
        intervals *= 2
        for name, coarse in trapezoid.items():
            middles = path.gradient(name)
            trapezoid[name] = torch.lerp(coarse, middles, 1 / 2)
            middles.lerp_(coarse, 1 / 3)
        residual = path.residual(change)
        if abs(residual) <= tolerance:
            return residual
        if intervals == MAX_INTERVALS:
            logger.warning("LCA: %d intervals leave a residual of %.2g", intervals, residual)
            return residual


RULES: dict[str, Callable[[Path], float | None]] = {
    "gauss": gauss,
    "window": simpson,
    "midpoint": midpoint,
    "first_order": first_order,
    "exact": adaptive_simpson,
}
ACROSS_A_WINDOW = ("gauss", "window")
"""The other rules run at every update."""
