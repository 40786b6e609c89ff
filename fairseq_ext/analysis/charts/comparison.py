"""The chart of each table that ``compare`` prints. A band or a bar is one standard error."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.curves import over_updates
from fairseq_ext.analysis.charts.drawing import Drawing
from fairseq_ext.analysis.compare.comparison import MEAN, Comparison, Figure
from fairseq_ext.formats.scores import METRICS

if TYPE_CHECKING:
    from fairseq_ext.analysis.compare.by_length import ByLength
    from fairseq_ext.analysis.compare.progress import Point, Progress


def _with_error(figure: Figure | Point) -> dict[str, float]:
    mean, error = figure.mean, figure.standard_error
    return {"value": mean} | ({} if error is None else {"low": mean - error, "high": mean + error})


def against_cost(result: Comparison) -> Drawing:
    """Draw the mean score against the FLOPs, or against the parameters if a system has none."""
    alt, systems = drawing.import_altair(), result.systems
    has_flops = all(system.flops for system in systems)
    points = [
        {"series": each.name, "cost": each.flops if has_flops else each.parameters}
        | _with_error(each.scores[MEAN])
        for each in systems
    ]
    x = alt.X("cost:Q", title="FLOPs a sentence" if has_flops else "parameters")
    base = drawing.chart(points).encode(
        x.scale(zero=True).axis(labelExpr=drawing.ABBREVIATED, tickCount=5)
    )
    value, low = (
        alt.Y(field, title=METRICS[result.metric]).scale(zero=False, padding=10)
        for field in ("value:Q", "low:Q")
    )
    bars = base.transform_filter("isValid(datum.low)").mark_rule().encode(low, y2="high:Q")
    return bars + marks.symbols(base.encode(value), [system.name for system in systems])


def over_lengths(result: ByLength) -> Drawing:
    alt = drawing.import_altair()
    points = [
        {"series": name, "length": span, **_with_error(figure)}
        for name, figures in result.systems.items()
        for span, figure in figures.items()
    ]
    x = alt.X("length:O", title="source length").scale(domain=list(result.sentences))
    y = alt.Y("value:Q", title=METRICS[result.metric]).scale(zero=False)
    return marks.lines(points, x.axis(labelAngle=0, labelSeparation=4), y, list(result.systems))


def over_training(result: Progress) -> Drawing:
    points = [
        {"series": name, "update": point.update, **_with_error(point)}
        for name, series in result.systems.items()
        for point in drawing.thinned(series)
    ]
    return over_updates(points, list(result.systems), result.title(), zero=False)
