"""Charts of LCA views."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.drawing import Drawing
from fairseq_ext.analysis.lca import OTHER, View

if TYPE_CHECKING:
    import altair

_COLUMNS = 30  # of a heat map over time
NATS = "nats a token (negative helped)"
_SCIENTIFIC = "datum.value ? format(datum.value, '.1~e') : '0'"
_VISIBLE = 0.1  # of the darkest shade


def _heat_map(
    grid: altair.Chart,
    field: str,
    title: str,
    limit: float,
    centre: altair.X | None = None,
    typical: float | None = None,
) -> Drawing:
    """Blue helped and red hurt, on one scale from ``-limit`` to `limit`, so that white is 0.

    Both are equally dark in greyscale, so a cross marks the cells that are visibly red. It lies
    at `centre` if the cells have no place of their own on an axis. If a `typical` cell would be
    too pale to see, the shade of ``x`` is ``log(1 + |x| / typical)``, and the legend says so.
    """
    alt, limit = drawing.import_altair(), float(limit) or 1.0
    scale = alt.Scale(scheme="redblue", reverse=True, domain=[-limit, limit])
    visible, legend = _VISIBLE * limit, alt.Legend(labelExpr=_SCIENTIFIC, values=[-limit, 0, limit])
    if typical and typical < visible:
        visible, halfway = (
            typical * ((1 + limit / typical) ** part - 1) for part in (_VISIBLE, 0.5)
        )
        scale.type, scale.constant = "symlog", typical
        legend.values, legend.gradientLength = [-limit, 0, halfway, limit], 220
        title += ", on a log scale"
    colour = alt.Color(f"{field}:Q", title=title, scale=scale, legend=legend)
    hurt = grid.transform_filter(alt.datum[field] > visible)
    cells = grid.mark_rect(x2Offset=0.5).encode(colour)
    if centre is not None:
        hurt, cells = hurt.encode(centre), cells.encode(x2="stop:Q")
    return cells + marks.flags(hurt, "raised the loss", "cross", 6.5)


def totals(view: View) -> altair.Chart:
    alt = drawing.import_altair()
    sums = zip(view.groups, view.sums.tolist(), strict=True)
    rows = [{"group": marks.short(group), "sum": total} for group, total in sums if group != OTHER]
    return (
        drawing.chart(rows, drawing.room_beside(map(marks.short, view.groups)), alt.Step(13))
        .mark_bar()
        .encode(
            alt.X("sum:Q", title=NATS).axis(titleAnchor="end"),
            alt.Y("group:N", sort=None, title=None),
            color=alt.condition("datum.sum < 0", alt.value(drawing.BLUE), alt.value(drawing.RED)),
        )
    )


def over_time(view: View) -> Drawing:
    """Neighbouring windows are merged, and each cell is a mean for one update."""
    alt = drawing.import_altair()
    edges = np.unique(np.linspace(0, len(view.updates), _COLUMNS + 1).astype(int))
    stops = view.updates[edges[1:] - 1]
    starts = np.append(view.start, stops[:-1])
    rates = np.add.reduceat(view.by_window, edges[:-1]) / (stops - starts)[:, None]
    cells = [
        {"start": int(start), "stop": int(stop), "group": marks.short(group), "rate": rate}
        for start, stop, row in zip(starts, stops, rates.tolist(), strict=True)
        for group, rate in zip(view.groups, row, strict=True)
        if group != OTHER
    ]
    sizes = np.abs([cell["rate"] for cell in cells])
    axis = alt.X("start:Q", title="update").scale(nice=False).axis(grid=False, tickCount=4)
    grid = (
        drawing.chart(cells, height=alt.Step(13))
        .transform_calculate(middle="(datum.start + datum.stop) / 2")
        .encode(axis, alt.Y("group:N", sort=None, title=None))
    )
    # The first windows are far larger than the rest, and would leave those white.
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else None
    centre = alt.X("middle:Q", title="update")
    return _heat_map(grid, "rate", "nats an update", sizes.max(), centre, typical)


def cumulative(view: View) -> altair.LayerChart:
    """Where there are too many groups to name, those that changed the loss most are named."""
    alt = drawing.import_altair()
    sums, groups = view.cumulative, [marks.short(group) for group in view.groups if group != OTHER]
    points = [
        {"update": int(view.updates[window]), "series": group, "sum": sums[window, index]}
        for window in drawing.thinned(range(len(sums)))
        for index, group in enumerate(groups)
    ]
    if len(groups) > marks.MOST_SERIES:
        groups = [groups[index] for index in np.argsort(-np.abs(sums[-1, : len(groups)]))]
    x = alt.X("update:Q").axis(tickCount=4)
    return marks.lines(points, x, alt.Y("sum:Q", title=NATS), groups)


def heads(view: View) -> Drawing:
    alt = drawing.import_altair()
    cells = [
        {"attention": marks.short(attention), "head": int(head), "sum": total}
        for group, total in zip(view.groups, view.sums.tolist(), strict=True)
        if group != OTHER
        for attention, _, head in [group.rpartition(".")]
    ]
    grid = drawing.chart(cells, height=alt.Step(13)).encode(
        alt.X("head:O").axis(labelAngle=0, labelSeparation=3),
        alt.Y("attention:N", sort=None, title=None),
    )
    return _heat_map(grid, "sum", "nats", max(abs(cell["sum"]) for cell in cells))


def frequency(view: View) -> Drawing:
    alt = drawing.import_altair()
    points = [
        {"series": table, "count": int(counts.partition("-")[0]), "mean": row["per_parameter"]}
        for row in view.rows()
        if row["group"] != OTHER
        for table, _, counts in [str(row["group"]).rpartition(" ")]
    ]
    x = alt.X("count:Q", title="times the word was counted, at least").scale(type="symlog")
    return marks.lines(
        points,
        x.axis(values=[0, *(10**power for power in range(10))], labelExpr=drawing.ABBREVIATED),
        alt.Y("mean:Q", title="nats a parameter").axis(labelExpr=_SCIENTIFIC),
        list(dict.fromkeys(str(point["series"]) for point in points)),
    )


def by_pair(views: dict[str, View]) -> Drawing:
    alt = drawing.import_altair()
    cells = [
        {"pair": pair, "group": marks.short(group), "sum": total}
        for pair, view in views.items()
        for group, total in zip(view.groups, view.sums.tolist(), strict=True)
    ]
    grid = drawing.chart(cells, height=alt.Step(13)).encode(
        alt.X("pair:N", title=None), alt.Y("group:N", sort=None, title=None)
    )
    return _heat_map(grid, "sum", "nats", max(np.abs(view.sums).max() for view in views.values()))


def overview(view: View, by: str, windows: bool, only_curves: bool = False) -> Drawing:
    """Draw the chart for ``fairseq-ext lca --chart``, with the view's errors under its title."""
    drawn: Drawing
    if only_curves:
        drawn = cumulative(view)
    elif windows:
        drawn = over_time(view)
    elif by in ("head", "frequency"):
        drawn = heads(view) if by == "head" else frequency(view)
    else:
        bars = totals(view)
        drawn = bars & cumulative(view).properties(width=bars.width)
    errors = textwrap.wrap(str(view.errors), 58)
    title = {"text": f"LCA of the {view.loss} loss, by {by}", "subtitle": errors}
    return drawn.properties(title={**title, "frame": "bounds"})
