from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.analysis.charts.files import kind_of
from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError

_GROUPINGS = ("layer", "sublayer", "task")


def sharing(
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or a folder that holds one.")],
    by: Annotated[str, Option(help="layer, sublayer, or task: a domain or a stack.")] = "layer",
    as_json: shared.AsJson = False,
    chart: shared.Chart = None,
) -> None:
    """Show which layers and tasks share MUiR's modules."""
    from fairseq_ext.serving.loading import require_model

    require_model(checkpoint)
    if by not in _GROUPINGS:
        raise UserError(f"--by is one of {', '.join(_GROUPINGS)}, not {by}")
    if chart is not None:
        kind_of(chart)

    from fairseq_ext.analysis.charts.drawing import save_chart
    from fairseq_ext.analysis.charts.sharing import sharing_chart
    from fairseq_ext.analysis.views.sharing import describe_sharing
    from fairseq_ext.callbacks.muir.sharing import pool_of
    from fairseq_ext.checkpoints.finding import open_model

    pool = pool_of(open_model(checkpoint).model)
    if pool is None:
        raise UserError(f"{checkpoint} has plain weights; this shows a model trained with --muir")
    found = describe_sharing(pool, by)
    if chart is not None:
        save_chart(sharing_chart(found), chart)
    if as_json:
        shared.print_json(found)
        return
    table = shared.new_table(by, "locations", "modules", *map(str, range(len(found["groups"]))))
    for index, (name, group) in enumerate(found["groups"].items()):
        shares = (f"{share:.0%}" for share in group["shares"].values())
        table.add_row(
            f"{index} {name}", f"{group['locations']:,}", f"{group['modules']:,}", *shares
        )
    shared.print_table(table)
    print(
        "\nA numbered column: the share of the row's locations whose module it uses too.\n"
        "{locations:,} locations use {modules:,} modules: {parameters:,} parameters, "
        "where plain weights have {plain_parameters:,}.".format(**found)
    )
