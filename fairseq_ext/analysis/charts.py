"""Charts, drawn by Altair and written without a browser."""

from pathlib import Path
from typing import Any

from fairseq_ext.errors import UserError


def import_altair() -> Any:
    try:
        import altair
        import vl_convert  # noqa: F401
    except ImportError:
        raise UserError(
            "charts need their extra: pip install '.[charts]' in the checkout"
        ) from None
    return altair


def save_chart(chart: Any, path: Path) -> None:
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("svg", "png"):
        raise UserError(f"a chart is written as .svg or .png, which {path} is not")
    path.parent.mkdir(parents=True, exist_ok=True)
    chart.save(str(path), format=kind, scale_factor=1.5 if kind == "png" else 1)
