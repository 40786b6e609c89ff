"""Writes the page. Charts are images inside it, so it needs no script and no network."""

import base64
import os
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from fairseq_ext.analysis import charts
from fairseq_ext.analysis.report.panels import LCA, SECTIONS, Panel
from fairseq_ext.analysis.report.run import Run
from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import replacing_file
from fairseq_ext.formats.scores import METRICS
from fairseq_ext.version import __version__


def write_report(
    paths: list[Path],
    out: Path,
    data: Path | None = None,
    chart_folder: Path | None = None,
    chart_format: str = "svg",
) -> None:
    """Also write each chart into `chart_folder`, if there is one."""
    if chart_format not in ("svg", "png"):
        raise UserError(f"--chart-format is svg or png, not {chart_format}")
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"the report is a web page, so --out must end in .html, unlike {out}")
    charts.import_altair()
    runs = {name: Run(path, data) for name, path in _names(paths).items()}

    def image(panel: Panel, name: str) -> str | None:
        drawn = panel.draw(runs[name])
        if drawn is None:
            return None
        svg = charts.render(drawn, "svg")
        if chart_folder is not None:
            stem = _slug(f"{name} {panel.title}" if len(runs) > 1 else panel.title)
            with replacing_file(chart_folder / f"{stem}.{chart_format}") as partial:
                partial.write_bytes(svg if chart_format == "svg" else charts.render(drawn, "png"))
        return base64.b64encode(svg).decode()

    sections = []
    for heading, panels in SECTIONS.items():
        drawn = [(panel, {name: image(panel, name) for name in runs}) for panel in panels]
        if shown := [(panel, images) for panel, images in drawn if any(images.values())]:
            notes = {name: _lca_errors(run) for name, run in runs.items()} if heading == LCA else {}
            sections.append({"heading": heading, "panels": shown, "notes": notes})
    page = _template().render(
        runs=runs,
        facts={name: run.facts() for name, run in runs.items()},
        samples={name: run.samples() for name, run in runs.items()},
        sections=sections,
        metrics=METRICS,
        version=__version__,
    )
    with replacing_file(out) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _names(paths: list[Path]) -> dict[str, Path]:
    """Each as short as tells it from the others."""
    whole = {path.resolve(): path for path in paths}
    common = os.path.commonpath([path.parent for path in whole])
    return {str(path.relative_to(common)): given for path, given in whole.items()}


def _slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-").lower()


def _lca_errors(run: Run) -> str:
    view = run.lca("layer")
    if view is None:
        return ""
    warnings = "".join(f" Warning: {warning}." for warning in view.errors.warnings())
    return f"Of the {view.loss} loss, in nats. {view.errors}{warnings}"


def _template() -> Any:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["slug"] = _slug
    return environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
