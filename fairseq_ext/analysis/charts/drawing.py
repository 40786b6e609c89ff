"""Charts, drawn by Altair and written without a browser, each for one column of a paper."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from fairseq_ext.analysis.charts.files import kind_of
from fairseq_ext.analysis.charts.rendering import NEEDS_THE_EXTRA, to_svg
from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import output_file

if TYPE_CHECKING:
    import altair

Drawing: TypeAlias = "altair.TopLevelMixin"
Row = Mapping[str, object]

BLUE, RED = "#2b5c94", "#e0704f"
COLUMN = 340
"""A chart is so many pixels wide at most, with its labels."""
ABBREVIATED = "format(datum.value, '~s')"
"""This expression labels a tick as 500 or 2k. An axis's own format gives all ticks one prefix."""

_COLUMN_IN_POINTS = 219  # 7.7 cm, the ACL's column, where the text then has 7 points
_FONT = 11
_LONGEST_LABEL = 190  # pixels
_POINTS = 150  # along a curve
_TEXT = {"labelFontSize": _FONT, "titleFontSize": _FONT, "titleFontWeight": "normal"}
_STYLE = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",  # which are equally wide
    "axis": _TEXT | {"labelLimit": _LONGEST_LABEL, "labelOverlap": True, "gridColor": "#e6e6e6"},
    "axisXQuantitative": {"labelFlush": False, "labelSeparation": 6},
    "header": _TEXT | {"labelPadding": 2},
    "legend": _TEXT
    | {
        "orient": "bottom",
        "layout": {"bottom": {"anchor": "end", "offset": 8}},  # so it can reach under the labels
        "labelLimit": COLUMN - 60,
        "gradientLength": 130,
        "gradientThickness": 9,
    },
    "title": {"fontSize": _FONT + 1, "subtitleFontSize": _FONT, "anchor": "start"},
}
_PIXELS_IN_A_CM = COLUMN / _COLUMN_IN_POINTS * 72 / 2.54
_SIZE = r' (width|height)="([\d.]+)"'
_LEAST_PLOT = 30  # pixels
Item = TypeVar("Item")


class Look(NamedTuple):
    """A user's changes to a chart. Sizes are of the whole PDF in cm, and the text keeps its own."""

    title: str | None = None
    width: float | None = None
    height: float | None = None


_AS_DRAWN = Look()


def import_altair() -> ModuleType:
    try:
        import altair
        import vl_convert  # noqa: F401
    except ImportError:
        raise UserError(NEEDS_THE_EXTRA) from None
    return altair


def chart(
    rows: Sequence[Row], width: float = 270, height: float | altair.Step = 190
) -> altair.Chart:
    """Start a chart. `width` holds for a part of a larger one; one that stands alone is fitted."""
    return import_altair().Chart({"values": rows}, width=width, height=height)


def label_width(labels: Iterable[str]) -> float:
    """Estimate the pixels that the longest of `labels` takes, on the safe side."""
    return 0.58 * _FONT * max(map(len, labels), default=0)


def room_beside(labels: Iterable[str]) -> float:
    """Return the width that a plot may have, with `labels` on its left."""
    return COLUMN - 30 - min(label_width(labels), _LONGEST_LABEL)


def thinned(items: Sequence[Item], limit: int = _POINTS) -> list[Item]:
    """Return at most `limit` evenly spaced items, among them the first and the last."""
    if len(items) <= limit:
        return list(items)
    return [items[index * (len(items) - 1) // (limit - 1)] for index in range(limit)]


def render(drawn: Drawing, kind: str, look: Look = _AS_DRAWN) -> bytes:
    """Return the content of a file of that kind: svg, png or pdf."""
    spec = drawn.to_dict(validate=False)
    spec["config"] = spec.get("config", {}) | _STYLE
    if "width" in spec and "facet" not in spec.get("encoding", ()):  # Vega fits only a lone plot
        spec |= {"width": COLUMN, "autosize": {"type": "fit-x", "contains": "padding"}}
        spec["padding"] = {"left": 5, "top": 5, "bottom": 5, "right": 12}  # for the last label
    if look.title is not None:
        spec["title"] = {"text": look.title, "frame": "bounds"}
        if not look.title:
            del spec["title"]
    for side, centimetres in (("width", look.width), ("height", look.height)):
        if centimetres is not None:
            _fit(spec, side, centimetres)
    return convert(to_svg(spec).encode(), kind)


def _fit(spec: dict[str, Any], side: str, centimetres: float) -> None:
    """Size the plots, which may be stacked. Only a first drawing shows what their labels take."""
    plots, wanted = spec.get("vconcat", [spec]), round(centimetres * _PIXELS_IN_A_CM)
    trial = max(wanted, COLUMN)
    for plot in plots:
        plot[side] = trial
    drawn = float(dict(re.findall(_SIZE, to_svg(spec))[:2])[side])
    size = trial - (drawn - wanted) / (len(plots) if side == "height" else 1)
    if size < _LEAST_PLOT:
        raise UserError(f"--{side} {centimetres:g} leaves no room beside the chart's labels")
    for plot in plots:
        plot[side] = size


def convert(svg: bytes, kind: str) -> bytes:
    """Turn an SVG of `render` into a file of that kind."""
    import vl_convert

    if kind == "png":
        return vl_convert.svg_to_png(svg.decode(), scale=2)
    if kind == "pdf":
        return vl_convert.svg_to_pdf(_in_points(svg.decode()))
    return svg


def _in_points(svg: str) -> str:
    """Scale the picture, since each of its pixels becomes a point of the PDF's page."""
    factor = _COLUMN_IN_POINTS / COLUMN
    return re.sub(_SIZE, lambda each: f' {each[1]}="{float(each[2]) * factor:.2f}"', svg, count=2)


def save_chart(drawn: Drawing, path: Path, look: Look = _AS_DRAWN) -> None:
    """Write a chart, in the place of an earlier one of ours but of no other file."""
    with output_file(path) as partial:
        partial.write_bytes(render(drawn, kind_of(path), look))
