"""Several systems' curves over the updates, each a mean over its seeds."""

import logging
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from fairseq_ext.analysis.compare.comparison import Figure
from fairseq_ext.analysis.tables import Cell
from fairseq_ext.analysis.views.run import RunFolder, Series
from fairseq_ext.errors import UserError, refuse

logger = logging.getLogger(__name__)

_HOW_TO_LOG = {
    "train-loss": "a line is written every --log-interval updates",
    "valid-loss": "it needs a validation",
    "valid-bleu": "train with --eval-bleu",
}


@dataclass
class Point:
    update: int
    mean: float
    standard_error: float | None

    def __str__(self) -> str:
        return str(Figure(self.mean, self.standard_error, None))


@dataclass
class Progress:
    curve: str
    unit: str
    seeds: dict[str, int]
    systems: dict[str, list[Point]]

    def table(self) -> tuple[list[str], list[list[str]]]:
        rows, choose = [], max if self.curve == "valid-bleu" else min
        for name, points in self.systems.items():
            best, last = choose(points, key=lambda point: point.mean), points[-1]
            figures = str(best), f"{best.update:,}", str(last), f"{last.update:,}"
            rows.append([name, str(self.seeds[name]), *figures])
        return ["system", "seeds", "best", "at update", "last", "at update"], rows

    def records(self) -> list[dict[str, Cell]]:
        return [
            {"system": name, **asdict(point)}
            for name, points in self.systems.items()
            for point in points
        ]

    def title(self) -> str:
        return f"{'training' if self.curve == 'train-loss' else 'validation'} {self.unit}"

    def caption(self) -> str:
        return f"The {self.title()}: mean ± standard error over seeds."


def compare_curves(runs: dict[str, list[Path]], curve: str) -> Progress:
    """Read the `curve` of each system's runs, which is a key of `_HOW_TO_LOG`."""
    read = {path: _read(path, curve) for paths in runs.values() for path in paths}
    (first, (_, unit)), *others = read.items()
    refuse(
        "cannot draw these on one axis",
        (
            f"{path} has the {own}, and {first} the {unit}"
            for path, (_, own) in others
            if own != unit
        ),
    )
    return Progress(
        curve=curve,
        unit=unit,
        seeds={name: len(paths) for name, paths in runs.items()},
        systems={name: _mean(name, [read[p][0] for p in paths]) for name, paths in runs.items()},
    )


def _read(path: Path, curve: str) -> tuple[Series, str]:
    run = RunFolder(path)
    if curve == "train-loss":
        series, unit = run.training_loss()
    else:
        key, unit = run.validation_loss() if curve == "valid-loss" else ("bleu", "BLEU")
        series = [(update, stats[key]) for update, stats in run.series("valid") if key in stats]
    # An update is validated twice where an epoch ends on it.
    finite = {update: value for update, value in series if math.isfinite(value)}
    if not finite:
        raise UserError(f"{run.folder} has no {curve} in its history; {_HOW_TO_LOG[curve]}")
    return sorted(finite.items()), unit


def _mean(name: str, seeds: list[Series]) -> list[Point]:
    """Average over the updates that all seeds span, with a straight line between two records."""
    start, ends = max(seed[0][0] for seed in seeds), [seed[-1][0] for seed in seeds]
    if start > min(ends):
        raise UserError(f"the seeds of {name} have no stretch of updates in common")
    if min(ends) < max(ends):
        logger.warning(
            "the curve of %s ends at update %d, as its shortest seed does", name, min(ends)
        )
    updates = sorted(
        {update for seed in seeds for update, _ in seed if start <= update <= min(ends)}
    )
    values = np.array([np.interp(updates, *np.array(seed).T) for seed in seeds])
    figures = map(Figure.of, values.T.tolist())
    return [Point(u, f.mean, f.standard_error) for u, f in zip(updates, figures, strict=True)]
