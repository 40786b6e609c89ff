from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from fairseq_ext.analysis.charts.files import kind_of
from fairseq_ext.cli.shared import AsJson, Chart, new_table, print_json, print_table
from fairseq_ext.errors import UserError

if TYPE_CHECKING:
    from fairseq_ext.analysis.views.layers import StackUse
    from fairseq_ext.analysis.views.stability import StackStability

_STATES = {
    "committed": "committed",
    "learning": "not committed yet, so this is what a commit would keep",
    "soft": "soft, so every layer runs; this is what a commit would keep",
}


def layers(
    checkpoint: Annotated[
        list[Path],
        Argument(help="A checkpoint, or a folder that holds one; several are compared as seeds."),
    ],
    as_json: AsJson = False,
    chart: Chart = None,
) -> None:
    """Show which pair uses which layer, or how stable that is across seeds."""
    from fairseq_ext.serving.loading import require_model

    for path in checkpoint:
        require_model(path)
    if chart is not None:
        kind_of(chart)

    from fairseq_ext.analysis.charts import gates as gate_charts
    from fairseq_ext.analysis.charts.drawing import save_chart
    from fairseq_ext.analysis.views.layers import describe_layers
    from fairseq_ext.checkpoints.finding import find_checkpoint, open_model

    if len({find_checkpoint(path).resolve() for path in checkpoint}) < len(checkpoint):
        raise UserError("a checkpoint is named twice, which would make the masks look stable")
    seeds = {str(path): describe_layers(open_model(path).model) for path in checkpoint}
    if len(seeds) > 1:
        _show_stability(seeds, as_json, chart)
        return
    (stacks,) = seeds.values()
    if chart is not None:
        if (drawn := gate_charts.heat_map(stacks)) is None:
            raise UserError(f"{checkpoint[0]} has no gates, so there is nothing to draw")
        save_chart(drawn, chart)
    if as_json:
        print_json(stacks)
    elif not stacks:
        print("This model has no gates: every pair uses every layer.")
    else:
        for name, stack in stacks.items():
            _print_stack(name, stack)


def _show_stability(
    seeds: dict[str, dict[str, StackUse]], as_json: bool, chart: Path | None
) -> None:
    from fairseq_ext.analysis.charts import gates as gate_charts
    from fairseq_ext.analysis.charts.drawing import save_chart
    from fairseq_ext.analysis.views.stability import describe_stability

    stacks = describe_stability(seeds)
    if chart is not None:
        save_chart(gate_charts.stability(stacks), chart)
    if as_json:
        print_json({name: asdict(stack) for name, stack in stacks.items()})
        return
    for name, stack in stacks.items():
        _print_stability(name, stack)
    print(
        "Distance: the layers that only one of two seeds keeps. Random: the same for random masks "
        "of those depths.\nAgreement is 1 for equal masks and 0 at chance; p is the share of "
        "random masks that are at least as close."
    )


def _print_stability(name: str, stack: StackStability) -> None:
    from fairseq_ext.analysis.views.stability import ALL

    depths = ", ".join(map(str, stack.trained_depths))
    note = f"; distances are sums over the depths {depths}" * bool(depths)
    print(f"{name}: {stack.layers} layers, {stack.seeds} seeds{note}\n")
    table = new_table("row", "distance", "random", "agreement", "p")
    for row, each in (stack.rows | ({ALL: stack.overall} if len(stack.rows) > 1 else {})).items():
        agreement = "" if each.agreement is None else f"{each.agreement:.2f}"
        figures = f"{each.distance:.2f}", f"{each.random:.2f}", agreement, f"{each.p_value:.4f}"
        table.add_row(row, *figures)
    print_table(table)
    print()


def _print_stack(name: str, stack: StackUse) -> None:
    rows = stack["rows"]
    if depths := ", ".join(map(str, stack["trained_depths"])):
        note = f"trained at depths {depths}, and depth K keeps the layers marked 1 to K"
    else:
        note = f"entropy {stack['entropy']:.3f} of its maximum"
    print(f"{name}: {_STATES[stack['state']]}; {note}\n")
    width = len(str(stack["layers"] if depths else stack["layers"] - 1))
    grid = new_table("layer", " ".join(f"{i:>{width}}" for i in range(stack["layers"])), "depth")
    for row_name, row in rows.items():
        places = [str(row["ranking"].index(layer) + 1) for layer in range(stack["layers"])]
        marks = places if depths else ["■" if kept else "·" for kept in row["mask"]]
        grid.add_row(row_name, " ".join(mark.rjust(width) for mark in marks), str(row["depth"]))
    print_table(grid)
    if len(rows) > 1:
        distances = new_table("Hamming", *rows)
        for row_name, row in rows.items():
            distances.add_row(row_name, *map(str, row["hamming"].values()))
        print()
        print_table(distances)
    print()
