"""Charts of LCA views."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairseq_ext.analysis import charts
from fairseq_ext.analysis.charts import Drawing
from fairseq_ext.analysis.lca import OTHER, View

if TYPE_CHECKING:
    import altair

_COLUMNS = 60  # of a heat map over time
_NATS = "nats a token (negative helped)"


def _colour(field: str, title: str, limit: float) -> altair.Color:
    """Blue helped and red hurt, on one scale, so that white is 0."""
    domain = [-limit, limit] if limit else [-1, 1]
    colour = charts.import_altair().Color(field, title=title)
    return colour.scale(scheme="redblue", reverse=True, domain=domain, clamp=True)


def totals(view: View) -> altair.Chart:
    alt = charts.import_altair()
    rows = [row for row in view.rows() if row["group"] != OTHER]
    return (
        charts.chart(rows, height=alt.Step(13))
        .mark_bar()
        .encode(
            alt.X("sum:Q", title=_NATS),
            alt.Y("group:N", sort=None, title=None),
            color=alt.condition("datum.sum < 0", alt.value(charts.BLUE), alt.value(charts.RED)),
        )
    )


def over_time(view: View) -> Drawing:
    """Neighbouring windows are merged, and each cell is a mean for one update."""
    alt = charts.import_altair()
    edges = np.unique(np.linspace(0, len(view.updates), _COLUMNS + 1).astype(int))
    stops = view.updates[edges[1:] - 1]
    first = max(0, 2 * view.updates[0] - view.updates[1]) if len(view.updates) > 1 else 0
    starts = np.append(first, stops[:-1])
    rates = np.add.reduceat(view.by_window, edges[:-1]) / (stops - starts)[:, None]
    cells = [
        {"start": int(start), "stop": int(stop), "group": group, "rate": rate}
        for start, stop, row in zip(starts, stops, rates.tolist(), strict=True)
        for group, rate in zip(view.groups, row, strict=True)
        if group != OTHER
    ]
    # The first windows are far larger than the rest, and would leave those white.
    limit = float(np.quantile(np.abs([cell["rate"] for cell in cells]), 0.9))
    return (
        charts.chart(cells, height=alt.Step(13))
        .mark_rect()
        .encode(
            alt.X("start:Q", title="update").scale(nice=False).axis(grid=False),
            alt.X2("stop:Q"),
            alt.Y("group:N", sort=None, title=None),
            _colour("rate:Q", "nats an update", limit).legend(format=".0e"),
        )
    )


def cumulative(view: View) -> altair.Chart:
    alt = charts.import_altair()
    sums, groups = view.cumulative, [group for group in view.groups if group != OTHER]
    points = [
        {"update": int(view.updates[window]), "group": group, "sum": sums[window, index]}
        for window in charts.thinned(range(len(sums)))
        for index, group in enumerate(groups)
    ]
    colour = alt.Color("group:N", sort=groups, title=None).scale(scheme="tableau20")
    return (
        charts.chart(points, height=260)
        .mark_line(point=len(sums) == 1)
        .encode(alt.X("update:Q"), alt.Y("sum:Q", title=_NATS), colour)
    )


def heads(view: View) -> Drawing:
    alt = charts.import_altair()
    cells = [
        {"attention": attention, "head": int(head), "sum": total}
        for group, total in zip(view.groups, view.sums.tolist(), strict=True)
        if group != OTHER
        for attention, _, head in [group.rpartition(".")]
    ]
    return (
        charts.chart(cells, width=alt.Step(30), height=alt.Step(13))
        .mark_rect()
        .encode(
            alt.X("head:O").axis(labelAngle=0),
            alt.Y("attention:N", sort=None, title=None),
            _colour("sum:Q", "nats", max(abs(cell["sum"]) for cell in cells)),
        )
    )


def frequency(view: View) -> Drawing:
    alt = charts.import_altair()
    points = [
        {"table": table, "count": int(counts.partition("-")[0]), "mean": row["per_parameter"]}
        for row in view.rows()
        if row["group"] != OTHER
        for table, _, counts in [str(row["group"]).rpartition(" ")]
    ]
    ticks = [0, *(4**power for power in range(10))]
    return (
        charts.chart(points)
        .mark_line(point=True)
        .encode(
            alt.X("count:Q", title="times the word was counted, at least")
            .scale(type="symlog")
            .axis(values=ticks),
            alt.Y("mean:Q", title="nats a parameter").axis(format=".1e"),
            alt.Color("table:N", title=None),
        )
    )


def by_pair(views: dict[str, View]) -> Drawing:
    alt = charts.import_altair()
    cells = [{"pair": pair, **row} for pair, view in views.items() for row in view.rows()]
    return (
        charts.chart(cells, width=alt.Step(36), height=alt.Step(13))
        .mark_rect()
        .encode(
            alt.X("pair:N", title=None),
            alt.Y("group:N", sort=None, title=None),
            _colour("sum:Q", "nats", max(np.abs(view.sums).max() for view in views.values())),
        )
    )


def overview(view: View, by: str, windows: bool) -> Drawing:
    """Draw the chart for ``fairseq-ext lca --chart``, with the view's errors under its title."""
    if windows:
        drawn = over_time(view)
    elif by in ("head", "frequency"):
        drawn = heads(view) if by == "head" else frequency(view)
    else:
        drawn = (totals(view) | cumulative(view)).resolve_scale(color="independent")
    title = {"text": f"LCA of the {view.loss} loss, by {by}", "subtitle": str(view.errors)}
    return drawn.properties(title={**title, "anchor": "start"})
