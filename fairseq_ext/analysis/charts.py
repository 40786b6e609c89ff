"""Charts, drawn by Altair and written without a browser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from fairseq_ext.analysis import chart_files, rendering
from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import replacing_file

if TYPE_CHECKING:
    import altair

Drawing: TypeAlias = "altair.TopLevelMixin"

BLUE, RED = "#3b6ea8", "#c8503c"

_POINTS = 150  # along a curve
Item = TypeVar("Item")


def import_altair() -> ModuleType:
    try:
        import altair
        import vl_convert  # noqa: F401
    except ImportError:
        raise UserError(rendering.NEEDS_THE_EXTRA) from None
    return altair


def chart(
    rows: Sequence[Mapping[str, object]],
    width: float | altair.Step = 380,
    height: float | altair.Step = 220,
) -> altair.Chart:
    return import_altair().Chart({"values": rows}, width=width, height=height)


def palette(count: int) -> str:
    return "tableau10" if count <= 10 else "tableau20"


def thinned(items: Sequence[Item], limit: int = _POINTS) -> list[Item]:
    """Return at most `limit` evenly spaced items, among them the first and the last."""
    if len(items) <= limit:
        return list(items)
    return [items[index * (len(items) - 1) // (limit - 1)] for index in range(limit)]


def render(drawn: Drawing, kind: str) -> bytes:
    """Return the content of an ``svg`` or a ``png`` file."""
    spacious = drawn.configure_axisY(labelLimit=320).configure_legend(labelLimit=320)
    svg = chart_files.marked(rendering.to_svg(spacious.to_dict(validate=False)).encode())
    return svg if kind == "svg" else svg_to_png(svg)


def svg_to_png(svg: bytes) -> bytes:
    import vl_convert

    return chart_files.marked(vl_convert.svg_to_png(svg.decode(), scale=1.5))


def save_chart(drawn: Drawing, path: Path) -> None:
    """Write a chart, in the place of an earlier one of ours but of no other file."""
    image = render(drawn, chart_files.kind_of(path))
    with replacing_file(path, lambda old: chart_files.is_our_chart(old, image)) as partial:
        partial.write_bytes(image)
