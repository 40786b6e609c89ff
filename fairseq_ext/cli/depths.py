from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import parse_pairs


def depths(
    model: shared.Model,
    data: Annotated[Path, Option(help="The data-bin.")],
    split: Annotated[str, Option(help="test or valid.")] = "test",
    lang_pairs: Annotated[str | None, Option(help="Default: all of the model's.")] = None,
    lengths: Annotated[
        str | None,
        Option(help="Where the groups of lengths end, in tokens, as in 10,20. Default: fifths."),
    ] = None,
    depth: shared.Depth = None,
    device: shared.Device = None,
    as_json: shared.AsJson = False,
) -> None:
    """Show the decoder's mean depth by source length, and the share that uses each layer."""
    from fairseq_ext.formats.databin import DataBin
    from fairseq_ext.serving.loading import load_translator, require_model

    bounds = shared.parse_numbers(lengths, "--lengths")
    if bounds and min(bounds) < 1:
        raise UserError("each of --lengths must be at least 1")
    require_model(model, device, depth)
    pairs, data_bin = parse_pairs(lang_pairs) if lang_pairs else None, DataBin(data)

    from fairseq_ext.analysis.views.depths import depths_by_length

    translator = load_translator(model, device, data, depth=depth)
    found = depths_by_length(translator, data_bin, split, pairs, bounds)
    if as_json:
        shared.print_json(found)
        return
    headings = "source tokens", "sentences", "mean depth", "masks", "% that use layer 0, 1, ..."
    table = shared.new_table("pair", *headings)
    for pair, own in found.items():
        for use in (*own["by_length"], own["all"]):
            table.add_row(
                pair,
                "all" if use is own["all"] else f"{use['shortest']} to {use['longest']}",
                f"{use['sentences']:,}",
                f"{use['mean_depth']:.2f}",
                str(use["masks"]),
                " ".join(f"{100 * share:3.0f}" for share in use["shares"]),
            )
    shared.print_table(table)
