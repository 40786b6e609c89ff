"""Charts of what ``--log-gradient-stats`` recorded."""

import math
from typing import Any

from fairseq_ext.analysis import charts
from fairseq_ext.formats.journal import Record
from fairseq_ext.methods.naming import natural_order

_MOMENTS = 4


def by_layer(records: list[Record]) -> Any:
    alt = charts.import_altair()
    points = [
        {"name": name, "value": norm, "update": record["update"]}
        for record in charts.thinned(records, _MOMENTS)
        for name, norm in record["layers"].items()
    ]
    return _dots(points, "gradient norm", alt.Color("update:O").scale(scheme="viridis"))


def across_norms(records: list[Record], figure: str) -> Any:
    """The ``mean`` or the ``variance``, at the last record."""
    alt = charts.import_altair()
    points = [
        {"name": name, "value": abs(figures.get(f"{side}_{figure}", 0)), "side": label}
        for record in records[-1:]
        for name, figures in record["norms"].items()
        for side, label in (("output", "arriving"), ("input", "leaving"))
    ]
    title = "size of the gradient's mean" if figure == "mean" else "variance of the gradient"
    return _dots(points, title, alt.Color("side:N", title=None))


def _dots(points: list[dict[str, Any]], title: str, colour: Any) -> Any:
    """On a log scale, which has no place for the zero of a skipped layer."""
    alt = charts.import_altair()
    points = [point for point in points if 0 < point["value"] < math.inf]
    names = sorted({point["name"] for point in points}, key=natural_order)
    if not names:
        return None
    return (
        charts.chart(points, 300, min(13 * len(names), 700))
        .mark_circle(size=40, opacity=0.85)
        .encode(
            alt.X("value:Q", title=title).scale(type="log").axis(format=".0e", tickCount=5),
            alt.Y("name:N", sort=names, title=None).axis(labelOverlap=True),
            colour,
        )
    )
