"""Charts of what ``--log-gradient-stats`` recorded."""

from __future__ import annotations

import math
from typing import TypedDict

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.drawing import Drawing
from fairseq_ext.formats.journal import Record
from fairseq_ext.methods.naming import natural_order

_MOMENTS = 4


class _Dot(TypedDict):
    name: str
    value: float
    series: str


def by_layer(records: list[Record]) -> Drawing | None:
    points: list[_Dot] = [
        {"name": name, "value": norm, "series": f"{record['update']:,}"}
        for record in drawing.thinned(records, _MOMENTS)
        for name, norm in record["layers"].items()
    ]
    return _dots(points, "gradient norm", "update")


def across_norms(records: list[Record], figure: str) -> Drawing | None:
    """Draw the gradient's ``mean`` or ``variance`` at each norm, from the last record."""
    points: list[_Dot] = [
        {"name": name, "value": abs(figures.get(f"{side}_{figure}", 0)), "series": label}
        for record in records[-1:]
        for name, figures in record["norms"].items()
        for side, label in (("output", "arriving"), ("input", "leaving"))
    ]
    title = "size of the gradient's mean" if figure == "mean" else "variance of the gradient"
    return _dots(points, title)


def _dots(points: list[_Dot], title: str, legend: str | None = None) -> Drawing | None:
    """Draw on a log scale, which has no place for the zero of a skipped layer."""
    alt = drawing.import_altair()
    points = [point for point in points if 0 < point["value"] < math.inf]
    names = sorted({point["name"] for point in points}, key=natural_order)
    if not names:
        return None
    rows = [{**point, "name": marks.short(point["name"])} for point in points]
    base = drawing.chart(rows, height=min(13 * len(names), 700)).encode(
        alt.X("value:Q", title=title).scale(type="log").axis(format=".0e", tickCount=5),
        alt.Y("name:N", sort=list(map(marks.short, names)), title=None),
    )
    return marks.symbols(base, list(dict.fromkeys(point["series"] for point in points)), legend)
