"""Charts of the LCA of several runs. A bar or a band is one standard error over the seeds."""

from __future__ import annotations

from typing import cast

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.drawing import Drawing, Row
from fairseq_ext.analysis.charts.lca import NATS
from fairseq_ext.analysis.compare.allocations import Seeds, all_groups
from fairseq_ext.analysis.lca import OTHER


def _band(row: Row, field: str) -> dict[str, float]:
    mean, error = cast(float, row[field]), cast("float | None", row["standard_error"])
    return {"value": mean} | ({} if error is None else {"low": mean - error, "high": mean + error})


def _labels(groups: list[str]) -> list[str]:
    return [marks.short(group) for group in groups if group != OTHER]


def totals(systems: dict[str, Seeds]) -> Drawing:
    alt, labels = drawing.import_altair(), _labels(all_groups(systems))
    points = [
        {"series": name, "group": marks.short(str(row["group"])), **_band(row, "sum")}
        for name, each in systems.items()
        for row in each.rows()
        if row["group"] != OTHER
    ]
    base = drawing.chart(points, height=len(labels) * (6 + 7 * len(systems))).encode(
        alt.Y("group:N", title=None).scale(domain=labels).axis(grid=True, tickBand="extent"),
        alt.YOffset("series:N").scale(domain=list(systems)),
    )
    value, low = (alt.X(field, title=NATS).scale(zero=True) for field in ("value:Q", "low:Q"))
    bars = base.transform_filter("isValid(datum.low)").mark_rule().encode(low, x2="high:Q")
    return bars + marks.symbols(base.encode(value), list(systems))


def cumulative(systems: dict[str, Seeds]) -> Drawing:
    """Each system has a panel. They share their axes, and a group has one symbol in all."""
    alt, panels = drawing.import_altair(), []
    x, y = alt.X("update:Q").axis(tickCount=4), alt.Y("value:Q", title=NATS)
    sizes = {
        marks.short(str(row["group"])): abs(cast(float, row["sum"]))
        for each in systems.values()
        for row in each.rows()
    }
    labels = _labels(all_groups(systems))
    if len(labels) > marks.MOST_SERIES:  # only the first are named
        labels.sort(key=lambda label: -sizes[label])
    for name, each in systems.items():
        shown = set(drawing.thinned(each.updates.tolist()))
        points = [
            {"series": marks.short(str(row["group"])), "update": row["update"]}
            | _band(row, "cumulative")
            for row in each.window_rows()
            if row["update"] in shown
        ]
        panels.append(marks.lines(points, x, y, labels).properties(title=name))
    return cast(Drawing, alt.vconcat(*panels).resolve_scale(x="shared", y="shared"))
