"""Charts of figures over the updates of a run."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.drawing import Drawing, Row

Curves = dict[str, list[tuple[int, float]]]


def curves(named: Curves, title: str, zero: bool = False) -> Drawing | None:
    """Draw a line for each name, or return None if there is no point to draw."""
    points = [
        {"series": name, "update": update, "value": value}
        for name, series in named.items()
        for update, value in drawing.thinned(series)
        if math.isfinite(value)
    ]
    return over_updates(points, list(named), title, zero) if points else None


def over_updates(points: Sequence[Row], names: list[str], title: str, zero: bool) -> Drawing:
    """Draw the ``value`` of each ``series`` by ``update``."""
    alt = drawing.import_altair()
    x = alt.X("update:Q").scale(zero=True).axis(tickMinStep=1, tickCount=5)
    return marks.lines(points, x, alt.Y("value:Q", title=title).scale(zero=zero), names)


def validation_curves(validations: list[tuple[int, dict[str, float]]], *metrics: str) -> Curves:
    """Return the first of `metrics` that was logged, for each pair or else for the whole."""
    for metric in metrics:
        by_name: Curves = {}
        for update, stats in validations:
            for key, value in stats.items():
                if key == metric or key.startswith(f"{metric}_"):
                    by_name.setdefault(key[len(metric) + 1 :], []).append((update, value))
        if by_name:
            return {name: series for name, series in by_name.items() if name} or by_name
    return {}
