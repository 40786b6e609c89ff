from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.cli import shared


def convert(
    checkpoint: Annotated[Path, Argument(help="A checkpoint of fairseq's latent-depth example.")],
    out: Annotated[Path, Option(help="The checkpoint to write.")],
    data: Annotated[Path | None, Option(help="Its data-bin, if that has moved.")] = None,
    subword_model: shared.SubwordModel = None,
) -> None:
    """Convert a checkpoint of fairseq's latent-depth example."""
    from fairseq_ext.formats.databin import DataBin
    from fairseq_ext.formats.subword_files import find_subword_file
    from fairseq_ext.serving.loading import require_model

    require_model(checkpoint)
    data = data and DataBin(data).folder
    subword_model = subword_model and find_subword_file(subword_model)

    from fairseq_ext.checkpoints.conversion import convert  # loads torch

    convert(checkpoint, out, data, subword_model)
    print(f"Wrote {out}.")
