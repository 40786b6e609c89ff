"""The chart of quality against speed."""

from __future__ import annotations

from dataclasses import asdict

from fairseq_ext.analysis import charts
from fairseq_ext.analysis.charts import Drawing
from fairseq_ext.formats.tradeoff import ENGINES, Tradeoff

_DEPTH_KINDS = ["trained", "never trained"]


def tradeoff_chart(tradeoff: Tradeoff) -> Drawing:
    """Draw a line for each engine through its depths, with the mean over the pairs."""
    alt = charts.import_altair()
    points = [asdict(m) | {"kind": _DEPTH_KINDS[not m.trained]} for m in tradeoff.means()]
    engines = [engine for engine in ENGINES if any(p["engine"] == engine for p in points)]
    speed = f"sentences a second ({tradeoff.device}, beam {tradeoff.beam})"
    base = charts.chart(points).encode(
        alt.X("sentences_per_second:Q", title=speed).scale(zero=True),
        alt.Y("bleu:Q", title=f"BLEU on {tradeoff.split}").scale(zero=False),
        alt.Color("engine:N", title=None).scale(domain=engines, range=[charts.BLUE, charts.RED]),
    )
    shape = alt.Shape("kind:N", title="depth").scale(domain=_DEPTH_KINDS, range=["circle", "cross"])
    return alt.layer(
        base.mark_line(strokeWidth=1).encode(order="depth:Q"),
        base.mark_point(filled=True, size=70, opacity=1).encode(shape),
        base.mark_text(dx=9, dy=-8).encode(text="depth:Q"),
    )
