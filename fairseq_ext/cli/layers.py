from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from fairseq_ext.cli.shared import AsJson, new_table, print_json, print_table

if TYPE_CHECKING:
    from fairseq_ext.analysis.layers import StackUse

_STATES = {
    "committed": "committed",
    "learning": "not committed yet, so this is what a commit would keep",
    "soft": "soft, so every layer runs; this is what a commit would keep",
}


def layers(
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or a folder that holds one.")],
    as_json: AsJson = False,
) -> None:
    """Show which pair uses which layer."""
    from fairseq_ext.serving.loading import require_model

    require_model(checkpoint)

    from fairseq_ext.analysis.layers import describe_layers
    from fairseq_ext.checkpoints.finding import open_model

    stacks = describe_layers(open_model(checkpoint).model)
    if as_json:
        print_json(stacks)
    elif not stacks:
        print("This model has no gates: every pair uses every layer.")
    else:
        for name, stack in stacks.items():
            _print_stack(name, stack)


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
