"""Charts of the gates. `stacks` is what `describe_layers` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairseq_ext.analysis import charts
from fairseq_ext.analysis.charts import Drawing
from fairseq_ext.analysis.layers import StackUse

if TYPE_CHECKING:
    import altair

Stacks = dict[str, StackUse]

_COLUMNS = 40  # of a heat map over time
_MAX_ROWS = 12  # drawn over time
_WIDTH = 560


def _chance() -> altair.Color:
    alt = charts.import_altair()
    return alt.Color("chance:Q", title="chance").scale(scheme="blues", domain=[0, 1])


def heat_map(stacks: Stacks) -> Drawing | None:
    alt, drawn = charts.import_altair(), []
    for name, stack in stacks.items():
        cells = [
            {"row": row, "layer": layer, "chance": chance, "kept": each["mask"][layer]}
            for row, each in stack["rows"].items()
            for layer, chance in enumerate(each["probabilities"])
        ]
        grid = charts.chart(
            cells, alt.Step(min(30, _WIDTH / stack["layers"])), alt.Step(22)
        ).encode(
            alt.X("layer:O", title=f"{name} layer").axis(labelAngle=0, labelOverlap=True),
            alt.Y("row:N", title=None),
        )
        dots = grid.transform_filter("datum.kept").mark_circle(color="#f2a93b", size=28, opacity=1)
        drawn.append(grid.mark_rect().encode(_chance()) + dots)
    return alt.vconcat(*drawn) if drawn else None


def over_time(records: list[tuple[int, dict[str, dict[str, list[float]]]]]) -> Drawing | None:
    if not records:
        return None
    alt, drawn = charts.import_altair(), []
    records = charts.thinned(records, _COLUMNS)
    starts = [0, *(update for update, _ in records[:-1])]
    for stack, last in records[-1][1].items():
        shown = charts.thinned(list(last), _MAX_ROWS)
        cells = [
            {"row": row, "layer": layer, "start": start, "stop": stop, "chance": chance}
            for start, (stop, gates) in zip(starts, records, strict=True)
            for row in shown
            for layer, chance in enumerate(gates.get(stack, {}).get(row, ()))
        ]
        height = min(160, 12 * len(last[shown[0]]))
        drawn.append(
            charts.chart(cells, 130, height)
            .mark_rect()
            .encode(
                alt.X("start:Q", title="update").scale(nice=False).axis(grid=False, tickCount=3),
                alt.X2("stop:Q"),
                alt.Y("layer:O", title=f"{stack} layer").axis(labelOverlap=True),
                _chance(),
                alt.Facet("row:N", columns=4, title=None),
            )
        )
    return alt.vconcat(*drawn)


def distances(stacks: Stacks) -> Drawing | None:
    """Draw the Hamming distance between each two rows, summed over the stacks."""
    alt = charts.import_altair()
    rows = next(iter(stacks.values()))["rows"] if stacks else {}
    if len(rows) < 2:
        return None
    apart = {
        (a, b): sum(stack["rows"][a]["hamming"][b] for stack in stacks.values())
        for a in rows
        for b in rows
    }
    cells = [{"row": a, "other": b, "layers": layers} for (a, b), layers in apart.items()]
    grid = charts.chart(cells, alt.Step(30), alt.Step(22)).encode(
        alt.X("other:N", title=None), alt.Y("row:N", title=None)
    )
    domain = [0, max(1, *apart.values())]
    shades = alt.Color("layers:Q", legend=None).scale(domain=domain, range=["#ffffff", "#eda265"])
    return grid.mark_rect(stroke="#eee").encode(shades) + grid.mark_text().encode(text="layers:Q")
