from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def convert(
    checkpoint: Annotated[Path, Argument(help="A checkpoint of fairseq's latent-depth example.")],
    out: Annotated[Path, Option(help="The checkpoint to write.")],
    data: Annotated[Path | None, Option(help="Its data-bin, if that has moved.")] = None,
) -> None:
    """Convert a checkpoint of fairseq's latent-depth example."""
    from fairseq_ext.checkpoints.conversion import convert

    convert(checkpoint, out, data)
    print(f"Wrote {out}.")
