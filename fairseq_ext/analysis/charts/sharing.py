"""The chart of who shares the modules of a MUiR pool."""

from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts.drawing import Drawing
from fairseq_ext.analysis.views.sharing import PoolUse


def sharing_chart(description: PoolUse) -> Drawing:
    alt = drawing.import_altair()
    cells = [
        {"group": marks.short(group), "other": marks.short(other), "share": share}
        for group, each in description["groups"].items()
        for other, share in each["shares"].items()
    ]
    return (
        drawing.chart(cells, height=alt.Step(14))
        .mark_rect()
        .encode(
            alt.X("other:N", sort=None, title="share a module with"),
            alt.Y("group:N", sort=None, title="locations of"),
            marks.shades("share:Q", None, most=None).legend(format=".0%"),
        )
    )
