"""Writes the page of a result. Its chart is an image inside it, so it needs no script."""

import base64
from importlib.resources import files
from pathlib import Path

import jinja2

from fairseq_ext.analysis.charts import drawing
from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import output_file
from fairseq_ext.formats.shrunk import Shrunk
from fairseq_ext.shrinking import wording


def write_report(result: Shrunk, path: Path) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    try:
        chart = base64.b64encode(drawing.render(_chart(result), "svg")).decode()
    except UserError:  # the extra is not installed, and the tables hold the same figures
        chart = None
    page = environment.from_string(template).render(result=result, wording=wording, chart=chart)
    with output_file(path) as new:
        new.write_bytes(page.encode(errors="replace"))


def _chart(result: Shrunk) -> drawing.Drawing:
    """Draw quality against speed, with a line for each held-out file through the models."""
    alt, has_bleu = drawing.import_altair(), any(each.bleu for each in result.tests)
    points = [
        {"text": f"{each.name} ({each.pair})", "model": name, "speed": result.speedup(name), "y": y}
        for each in result.tests
        for name, y in (each.bleu if has_bleu else each.agreement).items()
    ]
    quality = "BLEU" if has_bleu else "chrF against the original's output"
    base = drawing.chart(points).encode(
        alt.X("speed:Q", title="times as fast as the original").scale(zero=True, padding=16),
        alt.Y("y:Q", title=quality).scale(zero=False, padding=16),
        alt.Color("text:N", title=None).legend(columns=1),
    )
    marks = base.mark_point(filled=True, size=70, opacity=1)
    return alt.layer(base.mark_line(strokeWidth=1), marks.encode(alt.Shape("model:N", title=None)))
