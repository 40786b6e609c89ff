from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairseq_ext.analysis.charts.files import kind_of
from fairseq_ext.analysis.tables import Cell, to_csv
from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError

if TYPE_CHECKING:
    from fairseq_ext.analysis.lca import View

logger = logging.getLogger(__name__)

_GROUPINGS = ("layer", "sublayer", "tensor", "kind", "head", "frequency", "pair")
_FORMATS = {
    "sum": "+.4f",
    "cumulative": "+.4f",
    "share": ".1%",
    "per_parameter": "+.2e",
    "per_token": "+.2e",
    "parameters": ",",
    "helping": ".1%",
    "reversing": ".1%",
    "settled_by": ",.0f",
    "rank_correlation": ".2f",
}


def lca(
    run: Annotated[Path, Argument(help="A run folder, or its lca.sqlite.")],
    by: Annotated[str, Option(help=", ".join(_GROUPINGS) + ".")] = "layer",
    loss: Annotated[str | None, Option(help="train, valid, or a pair's: train/en-es.")] = None,
    windows: Annotated[bool, Option("--windows", help="Window by window, and cumulative.")] = False,
    as_json: shared.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    chart: shared.Chart = None,
) -> None:
    """Show which layers, heads and words lowered the loss, and when."""
    if as_json and as_csv:
        raise UserError("give --json or --csv, not both")
    if by not in _GROUPINGS:
        raise UserError(f"--by is one of {', '.join(_GROUPINGS[:-1])} and pair, not {by}")
    if chart is not None:
        kind_of(chart)

    from fairseq_ext.analysis import lca
    from fairseq_ext.analysis.charts import lca as lca_charts
    from fairseq_ext.analysis.charts.drawing import save_chart

    views = lca.views_by_pair(run, loss) if by == "pair" else {"": lca.view(run, by, loss)}
    if by != "pair" and views[""].groups == [lca.OTHER]:
        raise UserError(f"this model has nothing to show --by {by}")
    if chart is not None:
        pairs = by == "pair"
        drawn = lca_charts.by_pair(views) if pairs else lca_charts.overview(views[""], by, windows)
        save_chart(drawn, chart)
    if as_json:
        content = {name: view.to_json() for name, view in views.items()}
        shared.print_json({"by": by, **({"pairs": content} if by == "pair" else content[""])})
    elif as_csv:
        print(to_csv([row for view in views.values() for row in _csv_rows(view, windows)]), end="")
    else:
        for view in views.values():
            _print_view(view, windows)
    for view in views.values():
        for warning in view.errors.warnings():
            logger.warning("%s: %s", view.loss, warning)


def _csv_rows(view: View, windows: bool) -> list[dict[str, Cell]]:
    errors = {"integration_error": view.errors.integration, "total_error": view.errors.total}
    rows = view.window_rows() if windows else view.rows()
    return [{"loss": view.loss, **row, **errors} for row in rows]


def _print_view(view: View, windows: bool) -> None:
    rows = view.window_rows() if windows else view.rows()
    table = shared.new_table(*(name.replace("_", " ") for name in rows[0]))
    for row in rows:
        table.add_row(
            *("" if v is None else format(v, _FORMATS.get(k, "")) for k, v in row.items())
        )
    print(f"The {view.loss} loss up to update {view.updates[-1]}, in nats; negative helped.\n")
    shared.print_table(table)
    print(f"\nAllocated: {view.errors.allocated:.4f}. {view.errors}")
    if view.ranking_settled is not None:
        print(f"The ranking has been close to the final one since update {view.ranking_settled}.\n")
