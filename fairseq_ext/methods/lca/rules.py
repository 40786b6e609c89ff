"""Ways of averaging the gradient along a straight path, from t = 0 to t = 1."""

import logging
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

Values = Mapping[str, Tensor]
Backward = Callable[[Values, float], float]
"""Adds a multiple of the loss's gradient at these values to their ``.grad``; returns the loss."""

TOLERANCE = 1e-3
MAX_INTERVALS = 32


class Path:
    """Holds two copies of the weights: a point, and the weighted sum of the gradients so far."""

    def __init__(self, start: Values, end: Values, backward: Backward) -> None:
        self.start, self.end, self.backward = start, end, backward
        self.point = {name: torch.empty_like(each).requires_grad_() for name, each in start.items()}

    def visit(self, t: float, weight: float) -> float:
        """Add `weight` times the gradient at t; return the loss there."""
        with torch.no_grad():
            for name, point in self.point.items():
                torch.lerp(self.start[name], self.end[name].to(point.dtype), t, out=point)
        return self.backward(self.point, weight)

    def gradient(self, name: str) -> Tensor:
        point = self.point[name]
        if point.grad is None:  # the loss never reached it
            point.grad = torch.zeros_like(point)
        return point.grad

    def allocation(self, name: str) -> Tensor:
        """Return each scalar's movement times its summed gradient."""
        return (self.end[name] - self.start[name]).mul_(self.gradient(name))

    def total(self) -> float:
        return float(sum(self.allocation(name).sum(dtype=torch.float64) for name in self.point))


def first_order(path: Path) -> None:
    path.visit(0, 1)


def midpoint(path: Path) -> None:
    path.visit(0.5, 1)


def simpson(path: Path) -> float:
    """Sum (g(0) + 4 g(1/2) + g(1)) / 6, and return the real change less the allocated one."""
    before, _, after = path.visit(0, 1 / 6), path.visit(0.5, 4 / 6), path.visit(1, 1 / 6)
    return after - before - path.total()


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
        residual = change - path.total()
        if abs(residual) <= tolerance:
            return residual
        if intervals == MAX_INTERVALS:
            logger.warning("LCA: %d intervals leave a residual of %.2g", intervals, residual)
            return residual


RULES: dict[str, Callable[[Path], float | None]] = {
    "window": simpson,  # across a whole window; the others run at every update
    "midpoint": midpoint,
    "first_order": first_order,
    "exact": adaptive_simpson,
}
