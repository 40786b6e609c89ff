"""Marks that still differ in greyscale: a symbol for each series, and shades that only darken."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING

from fairseq_ext.analysis.charts import drawing
from fairseq_ext.analysis.charts.drawing import Row

if TYPE_CHECKING:
    import altair

# Neighbours differ in lightness too.
_COLOURS = (
    drawing.BLUE,
    drawing.RED,
    "#222222",
    "#58b09a",
    "#7b3f8c",
    "#d6a421",
    "#8c4a2f",
    "#6fa8dc",
)
_SHAPES = (
    *("circle", "square", "triangle-up", "diamond"),
    *("cross", "triangle-down", "triangle-left", "triangle-right"),
)
MOST_SERIES = 2 * len(_SHAPES)
"""Each shape comes filled and hollow."""

_SYMBOLS = 7  # along a line
_SHORTENED = {".layers.": ".", "_layer_norm": "_norm"}


def short(name: str) -> str:
    """Shorten the name of a part of the model, so that it leaves room for the plot."""
    for long, brief in _SHORTENED.items():
        name = name.replace(long, brief)
    return name


def symbols(base: altair.Chart, names: Sequence[str], title: str | None = None) -> altair.Chart:
    """Draw each row with the symbol of its ``series``, which is one of `names`."""
    alt = drawing.import_altair()
    colours = _repeated(_COLOURS, names)
    rounds = (divmod(index, len(_SHAPES)) for index in range(len(names)))
    fills = ["white" if (turn + place) % 2 else _COLOURS[place] for turn, place in rounds]
    columns = max(1, int((drawing.COLUMN - 30) // (drawing.label_width(names) + 22)))
    legend = alt.Legend(title=title, columns=columns) if any(names) else None
    channels = (alt.Shape, _repeated(_SHAPES, names)), (alt.Stroke, colours), (alt.Fill, fills)
    return base.mark_point(size=42, opacity=1, strokeWidth=1.2).encode(
        *(
            channel("series:N", legend=legend).scale(domain=list(names), range=values)
            for channel, values in channels
        )
    )


def lines(rows: Sequence[Row], x: altair.X, y: altair.Y, names: Sequence[str]) -> altair.LayerChart:
    """Draw a line through the rows of each ``series``, with its symbol at a few of them.

    Rows with ``low`` and ``high`` get a band. Names after the first `MOST_SERIES` are left grey.
    """
    alt, layers, spots = drawing.import_altair(), [], []
    for index, name in reversed(list(enumerate(names))):
        own = [row for row in rows if row["series"] == name]
        colour = _COLOURS[index % len(_COLOURS)] if index < MOST_SERIES else "#cccccc"
        base = drawing.chart(own).encode(x)
        if any(row.get("low") is not None for row in own):
            band = base.mark_area(color=colour, opacity=0.18)
            layers.append(band.encode(_on_field(y, "low"), alt.Y2("high:Q")))
        layers.append(base.mark_line(color=colour, strokeWidth=1.4).encode(y))
        # Staggered, so that the symbols of lines that lie close do not hide each other.
        step = -(-len(own) // _SYMBOLS) or 1
        if index < MOST_SERIES and (name or step == 1):
            spots += own[index % step :: step]
    return alt.layer(*layers, symbols(drawing.chart(spots).encode(x, y), names[:MOST_SERIES]))


def shades(field: str, title: str | None, most: float | None = 1) -> altair.Color:
    """Colour a figure from 0, which is nearly white, up to `most` or else to the greatest."""
    limits = {"zero": True} if most is None else {"domain": [0, most]}
    colour = drawing.import_altair().Color(field, title=title)
    return colour.scale(range=["#f4f8fc", "#6fa8dc", "#123a6b"], **limits)


def flags(base: altair.Chart, meaning: str, shape: str, diameter: float) -> altair.Chart:
    """Put a symbol on the cells of a heat map, which shows on any shade and has a legend."""
    alt = drawing.import_altair()
    legend = alt.Legend(title=None, symbolSize=50, symbolStrokeWidth=0.8)
    return (
        base.transform_calculate(flag=repr(meaning))
        .mark_point(size=diameter**2, fill="white", stroke="black", opacity=1)
        .encode(
            alt.Shape("flag:N", legend=legend).scale(domain=[meaning], range=[shape]),
            strokeWidth=alt.value(min(0.8, diameter / 7)),
        )
    )


def _on_field(axis: altair.Y, field: str) -> altair.Y:
    other = axis.copy()
    other.shorthand = f"{field}:Q"
    return other


def _repeated(values: Sequence[str], names: Sequence[str]) -> list[str]:
    return list(islice(cycle(values), len(names)))
