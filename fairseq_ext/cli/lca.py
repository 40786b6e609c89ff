from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairseq_ext.analysis.charts.files import kind_of
from fairseq_ext.analysis.tables import Cell, to_csv
from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError, refuse

if TYPE_CHECKING:
    from fairseq_ext.analysis.compare.allocations import Seeds
    from fairseq_ext.analysis.lca import View

logger = logging.getLogger(__name__)

_GROUPINGS = ("layer", "sublayer", "tensor", "kind", "head", "frequency", "pair")
_FORMATS = {
    "sum": "+.4f",
    "cumulative": "+.4f",
    "standard_error": ".4f",
    "share": ".1%",
    "per_parameter": "+.2e",
    "per_token": "+.2e",
    "parameters": ",",
    "helping": ".1%",
    "reversing": ".1%",
    "settled_by": ",.0f",
    "rank_correlation": ".2f",
}
_PATTERNS = "names or shell patterns, with commas between"


def lca(
    runs: Annotated[
        list[str],
        Argument(
            help="A run folder, or its lca.sqlite. Or systems, each with a run for each seed: "
            "static=runs/a,runs/b 'deep=runs/deep-*'."
        ),
    ],
    by: Annotated[str, Option(help=", ".join(_GROUPINGS) + ".")] = "layer",
    loss: Annotated[str | None, Option(help="train, valid, or a pair's: train/en-es.")] = None,
    only: Annotated[str | None, Option(help=f"Show only these groups: {_PATTERNS}.")] = None,
    without: Annotated[str | None, Option(help=f"Leave out these groups: {_PATTERNS}.")] = None,
    windows: Annotated[bool, Option("--windows", help="Window by window, and cumulative.")] = False,
    as_json: shared.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    chart: shared.Chart = None,
    cumulative: Annotated[
        bool, Option("--cumulative", help="Chart each group's running sum, and nothing else.")
    ] = False,
    title: Annotated[str | None, Option(help="The chart's title; '' for none.")] = None,
    width: Annotated[float | None, Option(min=4, max=100, help="Of the chart, in cm.")] = None,
    height: Annotated[float | None, Option(min=3, max=100, help="Of the chart, in cm.")] = None,
) -> None:
    """Show which layers, heads and words lowered the loss, and when."""
    if as_json and as_csv:
        raise UserError("give --json or --csv, not both")
    if by not in _GROUPINGS:
        raise UserError(f"--by is one of {', '.join(_GROUPINGS[:-1])} and pair, not {by}")
    if chart is not None:
        kind_of(chart)
    else:
        given = {"--cumulative": cumulative or None, "--title": title, "--width": width}
        named = (
            flag for flag, value in (given | {"--height": height}).items() if value is not None
        )
        refuse("without --chart FILE, these have no use", named)

    from fairseq_ext.analysis import lca
    from fairseq_ext.analysis.charts import allocations, drawing
    from fairseq_ext.analysis.charts import lca as lca_charts
    from fairseq_ext.analysis.compare.allocations import Seeds, common_loss
    from fairseq_ext.analysis.compare.systems import find_systems

    is_plain = len(runs) == 1 and not set(runs[0]) & set("=,*?[")  # its reader says what it lacks
    found = {runs[0]: [Path(runs[0])]} if is_plain else find_systems(runs)
    first, *others = (path for paths in found.values() for path in paths)
    if by == "pair" and (others or cumulative):
        asked = "several runs" if others else "--cumulative"
        raise UserError(f"for {asked}, choose one pair's loss, as with --loss train/en-es")

    if by == "pair":
        views = list((of_pairs := lca.views_by_pair(first, loss)).values())
    else:
        views = [lca.view(path, by, loss) for path in (first, *others)]
    if any(view.groups == [lca.OTHER] for view in views):
        raise UserError(f"this model has nothing to show --by {by}")
    views = lca.choose_groups(views, only, without)

    if others:
        rest = iter(views)
        systems = {name: Seeds({p: next(rest) for p in paths}) for name, paths in found.items()}
        loss = common_loss(systems)
        _print_systems(systems, by, loss, windows, as_json, as_csv)
    else:
        _print_views(views, by, windows, as_json, as_csv)
    for place, view in enumerate(views):
        for warning in view.errors.warnings():
            logger.warning("%s: %s", (first, *others)[place] if others else view.loss, warning)
    if chart is None:
        return
    if others:
        drawn = (allocations.cumulative if cumulative or windows else allocations.totals)(systems)
        drawn = drawn.properties(
            title={"text": f"LCA of the {loss} loss, by {by}", "frame": "bounds"}
        )
    elif by == "pair":
        drawn = lca_charts.by_pair(dict(zip(of_pairs, views, strict=True)))
    else:
        drawn = lca_charts.overview(views[0], by, windows, cumulative)
    drawing.save_chart(drawn, chart, drawing.Look(title, width, height))


def _print_views(views: list[View], by: str, windows: bool, as_json: bool, as_csv: bool) -> None:
    if as_json:
        pairs = {view.loss.partition("/")[2]: view.to_json() for view in views}
        shared.print_json({"by": by, **({"pairs": pairs} if by == "pair" else views[0].to_json())})
    elif as_csv:
        print(to_csv([row for view in views for row in _csv_rows(view, windows)]), end="")
    else:
        for view in views:
            _print_view(view, windows)


def _csv_rows(view: View, windows: bool) -> list[dict[str, Cell]]:
    errors = {"integration_error": view.errors.integration, "total_error": view.errors.total}
    rows = view.window_rows() if windows else view.rows()
    return [{"loss": view.loss, **row, **errors} for row in rows]


def _print_view(view: View, windows: bool) -> None:
    print(f"The {view.loss} loss up to update {view.updates[-1]}, in nats; negative helped.\n")
    _print_rows(view.window_rows() if windows else view.rows())
    print(f"\nAllocated: {view.errors.allocated:.4f}. {view.errors}")
    if view.ranking_settled is not None:
        print(f"The ranking has been close to the final one since update {view.ranking_settled}.\n")


def _print_systems(
    systems: dict[str, Seeds], by: str, loss: str, windows: bool, as_json: bool, as_csv: bool
) -> None:
    from fairseq_ext.analysis.compare.allocations import all_groups

    if as_json:
        content = {name: each.to_json() for name, each in systems.items()}
        return shared.print_json({"by": by, "loss": loss, "systems": content})
    rows: list[dict[str, Cell]] = [
        {"system": name, **row}
        for name, each in systems.items()
        for row in (each.window_rows() if windows else each.rows())
    ]
    if as_csv:
        return print(to_csv([{"loss": loss, **row} for row in rows]), end="")
    print(f"The {loss} loss, in nats; negative helped. Means over seeds, with standard errors.\n")
    if windows:
        _print_rows(rows)
    else:
        cells = {(row["system"], row["group"]): _with_error(row) for row in rows}
        table = shared.new_table("group", *systems)
        for group in all_groups(systems):
            table.add_row(group, *(cells.get((name, group), "") for name in systems))
        shared.print_table(table)
    print()
    for path, view in (run for each in systems.values() for run in each.views.items()):
        print(f"{path}, up to update {view.updates[-1]}. {view.errors}")


def _with_error(row: dict[str, Cell]) -> str:
    error = row["standard_error"]
    return f"{row['sum']:+.4f}" + ("" if error is None else f" ± {error:.4f}")


def _print_rows(rows: list[dict[str, Cell]]) -> None:
    table = shared.new_table(*(name.replace("_", " ") for name in rows[0]))
    for row in rows:
        table.add_row(
            *("" if v is None else format(v, _FORMATS.get(k, "")) for k, v in row.items())
        )
    shared.print_table(table)
