"""Checks where a report is to go, before any of the work."""

from pathlib import Path

from fairseq_ext.analysis.charts.files import KINDS
from fairseq_ext.errors import UserError
from fairseq_ext.formats.ownership import require_ours


def check_outputs(out: Path, chart_format: str) -> None:
    if chart_format not in KINDS:
        raise UserError(f"--chart-format is svg, png or pdf, not {chart_format}")
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"the report is a web page, so --out must end in .html, unlike {out}")
    require_ours(out)
