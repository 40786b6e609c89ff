"""Writes the page. Charts are images inside it, so it needs no script and no network."""

import base64
import os
import re
from importlib.resources import files
from pathlib import Path

import jinja2

from fairseq_ext.analysis.charts import drawing
from fairseq_ext.analysis.report.outputs import check_outputs
from fairseq_ext.analysis.report.panels import LCA, SECTIONS, Panel
from fairseq_ext.analysis.views.run import RunFolder
from fairseq_ext.formats.folders import output_file
from fairseq_ext.formats.ownership import require_ours
from fairseq_ext.formats.scores import METRICS
from fairseq_ext.version import __version__


def write_report(
    paths: list[Path],
    out: Path,
    data: Path | None = None,
    chart_folder: Path | None = None,
    chart_format: str = "svg",
) -> None:
    """Write the page to `out`, and each chart into `chart_folder` if there is one."""
    check_outputs(out, chart_format)
    drawing.import_altair()
    runs = {name: RunFolder(path, data) for name, path in _names(paths).items()}
    chart_files: dict[Path, bytes] = {}

    def image(panel: Panel, name: str) -> str | None:
        drawn = panel.draw(runs[name])
        if drawn is None:
            return None
        svg = drawing.render(drawn, "svg")
        if chart_folder is not None:
            stem = _slug(f"{name} {panel.title}" if len(runs) > 1 else panel.title)
            chart_files[chart_folder / f"{stem}.{chart_format}"] = drawing.convert(
                svg, chart_format
            )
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
    for path in chart_files:
        require_ours(path)
    for path, content in (chart_files | {out: page.encode(errors="replace")}).items():
        with output_file(path) as new:
            new.write_bytes(content)


def _names(paths: list[Path]) -> dict[str, Path]:
    """Name each run by as little of its path as tells it from the others."""
    whole = {path.resolve(): path for path in paths}
    common = os.path.commonpath([path.parent for path in whole])
    return {str(path.relative_to(common)): given for path, given in whole.items()}


def _slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-").lower()


def _lca_errors(run: RunFolder) -> str:
    view = run.lca("layer")
    if view is None:
        return ""
    warnings = "".join(f" Warning: {warning}." for warning in view.errors.warnings())
    return f"Of the {view.loss} loss, in nats. {view.errors}{warnings}"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["slug"] = _slug
    return environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
