"""The chart of quality against speed."""

from __future__ import annotations

from dataclasses import asdict

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.drawing import Drawing
from fairseq_ext.formats.tradeoff import ENGINES, Tradeoff


def tradeoff_chart(tradeoff: Tradeoff) -> Drawing:
    """Draw a line for each engine through its depths, with the mean over the pairs."""
    alt = drawing.import_altair()
    points = [
        asdict(each) | {"series": each.engine + ", depth never trained" * (not each.trained)}
        for each in tradeoff.means()
    ]
    kinds = (engine + ending for ending in ("", ", depth never trained") for engine in ENGINES)
    names = [kind for kind in kinds if any(point["series"] == kind for point in points)]
    speed = f"sentences a second ({tradeoff.device}, beam {tradeoff.beam})"
    base = drawing.chart(points).encode(
        alt.X("sentences_per_second:Q", title=speed).scale(zero=True).axis(tickCount=5),
        alt.Y("bleu:Q", title=f"BLEU on {tradeoff.split}").scale(zero=False, padding=16),
    )
    return alt.layer(
        base.mark_line(strokeWidth=1, color="#999999").encode(order="depth:Q", detail="engine:N"),
        marks.symbols(base, names),
        base.mark_text(dx=8, dy=-8).encode(text="depth:Q"),
    )
