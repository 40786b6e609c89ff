"""Charts, drawn by Altair and written without a browser."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import replacing_file

BLUE, RED = "#3b6ea8", "#c8503c"

_POINTS = 150  # along a curve
Item = TypeVar("Item")


def import_altair() -> Any:
    try:
        import altair
        import vl_convert  # noqa: F401
    except ImportError:
        raise UserError(
            "charts need their extra: pip install '.[charts]' in the checkout"
        ) from None
    return altair


def chart(rows: list[dict[str, Any]], width: Any = 380, height: Any = 220) -> Any:
    return import_altair().Chart({"values": rows}, width=width, height=height)


def palette(count: int) -> str:
    return "tableau10" if count <= 10 else "tableau20"


def thinned(items: Sequence[Item], limit: int = _POINTS) -> list[Item]:
    """At most `limit` of them, evenly spaced, with the first and the last."""
    if len(items) <= limit:
        return list(items)
    return [items[index * (len(items) - 1) // (limit - 1)] for index in range(limit)]


def render(drawn: Any, kind: str) -> bytes:
    """As ``svg`` or ``png``."""
    import vl_convert

    spec = (
        drawn.configure_axisY(labelLimit=320)
        .configure_legend(labelLimit=320)
        .to_dict(validate=False)
    )
    if kind == "svg":
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    return vl_convert.vegalite_to_png(spec, scale=1.5, allowed_base_urls=[])


def save_chart(drawn: Any, path: Path) -> None:
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("svg", "png"):
        raise UserError(f"a chart is written as .svg or .png, which {path} is not")
    with replacing_file(path) as partial:
        partial.write_bytes(render(drawn, kind))
