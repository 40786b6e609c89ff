"""Charts of the gates. `stacks` is what `describe_layers` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.drawing import Drawing, Row
from fairseq_ext.analysis.views.layers import StackUse
from fairseq_ext.analysis.views.stability import ALL, StackStability

if TYPE_CHECKING:
    import altair

Stacks = dict[str, StackUse]

_COLUMNS = 40  # of a heat map over time
_MAX_ROWS = 12  # drawn over time
_MOST_NUMBERED = 16  # rows, up to which a cell has room for its distance
_GAP = 16  # pixels between two panels, whose labels must not read as one number
_CHANCE = "chance of running"


def _ticks(layers: int, step: float, room: float) -> list[int]:
    """Choose round numbers that are `room` pixels apart, where a layer takes `step`."""
    every = next((n for n in (1, 2, 5, 10, 20, 50, 100) if n * step >= room), layers)
    return list(range(0, layers, every))


def _grid(cells: Sequence[Row], stack: str, layers: int) -> tuple[altair.Chart, float]:
    """Lay out cells by their ``row`` and ``layer``, and return the width of one too."""
    alt = drawing.import_altair()
    step = min(40, drawing.room_beside(str(cell["row"]) for cell in cells) / layers)
    grid = drawing.chart(cells, step * layers, alt.Step(16)).encode(
        alt.X("layer:O", title=f"{stack} layer").axis(
            labelAngle=0, values=_ticks(layers, step, 18)
        ),
        alt.Y("row:N", title=None),
    )
    return grid, step


def heat_map(stacks: Stacks) -> Drawing | None:
    alt, drawn = drawing.import_altair(), []
    for name, stack in stacks.items():
        cells = [
            {"row": row, "layer": layer, "chance": chance, "kept": each["mask"][layer]}
            for row, each in stack["rows"].items()
            for layer, chance in enumerate(each["probabilities"])
        ]
        grid, step = _grid(cells, name, stack["layers"])
        dots = marks.flags(grid.transform_filter("datum.kept"), "kept", "circle", min(6, step))
        drawn.append(grid.mark_rect().encode(marks.shades("chance:Q", _CHANCE)) + dots)
    return alt.vconcat(*drawn) if drawn else None


def over_time(records: list[tuple[int, dict[str, dict[str, list[float]]]]]) -> Drawing | None:
    if not records:
        return None
    alt, drawn = drawing.import_altair(), []
    records = drawing.thinned(records, _COLUMNS)
    starts = [0, *(update for update, _ in records[:-1])]
    for stack, last in records[-1][1].items():
        shown = drawing.thinned(list(last), _MAX_ROWS)
        cells = [
            {"row": row, "layer": layer, "start": start, "stop": stop, "chance": chance}
            for start, (stop, gates) in zip(starts, records, strict=True)
            for row in shown
            for layer, chance in enumerate(gates.get(stack, {}).get(row, ()))
        ]
        layers, columns = len(last[shown[0]]), min(len(shown), 3 if len(shown) > 4 else 2)
        height = min(120, 12 * layers)
        drawn.append(
            drawing.chart(cells, (284 + _GAP) / columns - _GAP - 8, height)
            .mark_rect(x2Offset=0.5)  # or a pale seam shows between two cells
            .encode(
                alt.X("start:Q", title="update")
                .scale(nice=False)
                .axis(grid=False, tickCount=2, labelFlush=True, labelExpr=drawing.ABBREVIATED),
                alt.X2("stop:Q"),
                alt.Y("layer:O", title="layer").axis(values=_ticks(layers, height / layers, 12)),
                marks.shades("chance:Q", _CHANCE),
                alt.Facet(
                    "row:N", columns=columns, title=stack, spacing={"row": 8, "column": _GAP}
                ),
            )
        )
    return alt.vconcat(*drawn)


def distances(stacks: Stacks) -> Drawing | None:
    """Draw the Hamming distance between each two rows, summed over the stacks."""
    alt = drawing.import_altair()
    rows = next(iter(stacks.values()))["rows"] if stacks else {}
    if len(rows) < 2:
        return None
    apart = {
        (a, b): sum(stack["rows"][a]["hamming"][b] for stack in stacks.values())
        for a in rows
        for b in rows
    }
    cells = [{"row": a, "other": b, "layers": layers} for (a, b), layers in apart.items()]
    grid = drawing.chart(cells, height=alt.Step(16)).encode(
        alt.X("other:N", title=None), alt.Y("row:N", title=None)
    )
    domain = [0, max(1, *apart.values())]
    shades = (
        alt.Color("layers:Q", title="layers that only one of the two keeps")
        .legend(values=domain, format="d", titleLimit=drawing.COLUMN)
        .scale(domain=domain, range=["#ffffff", "#eda265"], interpolate="rgb")
    )
    if len(rows) > _MOST_NUMBERED:
        return grid.mark_rect().encode(shades)
    numbers = grid.mark_text().encode(text="layers:Q")
    return grid.mark_rect(stroke="#eee").encode(shades) + numbers


def stability(stacks: dict[str, StackStability]) -> Drawing:
    """Draw how many seeds keep each layer, and their distance beside that of random masks."""
    alt, drawn = drawing.import_altair(), []
    kinds = ["between seeds", "between random masks, with 95%"]
    for name, stack in stacks.items():
        cells = [
            {"row": row, "layer": layer, "share": share}
            for row, shares in stack.kept.items()
            for layer, share in enumerate(shares)
        ]
        grid, _ = _grid(cells, name, stack.layers)
        title = f"share of {stack.seeds} seeds that keep it"
        drawn.append(grid.mark_rect().encode(marks.shades("share:Q", title)))
        rows = stack.rows | ({ALL: stack.overall} if len(stack.rows) > 1 else {})
        points = [
            {"row": row, "series": kind, "layers": layers, "low": each.low, "high": each.high}
            for row, each in rows.items()
            for kind, layers in ((kinds[1], each.random), (kinds[0], each.distance))
        ]
        base = drawing.chart(points, drawing.room_beside(rows), alt.Step(16)).encode(
            alt.Y("row:N", title=None, sort=list(rows))
        )
        label = f"Hamming distance in the {name}"
        spread = base.mark_rule(color="#999999").encode(alt.X("low:Q", title=label), x2="high:Q")
        drawn.append(spread + marks.symbols(base.encode(alt.X("layers:Q", title=label)), kinds))
    independent = dict.fromkeys(("color", "fill", "stroke", "shape"), "independent")
    return alt.vconcat(*drawn).resolve_scale(**independent)
