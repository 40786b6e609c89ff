"""Charts of figures over the updates of a run."""

from __future__ import annotations

import math

from fairseq_ext.analysis import charts
from fairseq_ext.analysis.charts import Drawing

Curves = dict[str, list[tuple[int, float]]]


def curves(named: Curves, title: str, zero: bool = False) -> Drawing | None:
    """Draw a line for each name, or return None if there is no point to draw."""
    alt = charts.import_altair()
    points = [
        {"name": name, "update": update, "value": value}
        for name, series in named.items()
        for update, value in charts.thinned(series)
        if math.isfinite(value)
    ]
    if not points:
        return None
    colour = alt.Color("name:N", title=None, sort=list(named)).scale(
        scheme=charts.palette(len(named))
    )
    return (
        charts.chart(points)
        .mark_line(point=max(map(len, named.values())) < 20)
        .encode(
            alt.X("update:Q").scale(zero=True).axis(tickMinStep=1),
            alt.Y("value:Q", title=title).scale(zero=zero),
            colour if len(named) > 1 else alt.ColorValue(charts.BLUE),
        )
    )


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
