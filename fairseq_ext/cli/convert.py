import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.pt)")
_WEIGHT_FILES = (".safetensors", ".json")


def convert(
    checkpoint: Annotated[
        Path,
        Argument(
            metavar="SOURCE",
            help="A Hugging Face folder or name, or a checkpoint of a fairseq Transformer.",
        ),
    ],
    out: Annotated[
        Path, Option(help="The folder to write; for fairseq's latent-depth example, a checkpoint.")
    ],
    data: Annotated[
        Path | None, Option(help="The folder of a checkpoint's dictionaries, if that has moved.")
    ] = None,
    subword_model: shared.SubwordModel = None,
) -> None:
    """Make a model of ours from M2M-100, NLLB, mBART-50, Marian, T5, BART, RoBERTa or fairseq."""
    from fairseq_ext.formats.exported import megabytes
    from fairseq_ext.formats.subword_files import find_subword_file

    if not checkpoint.exists() and not _HUB_NAME.fullmatch(checkpoint.as_posix()):
        raise UserError(f"there is no checkpoint at {checkpoint}")
    if checkpoint.suffix in _WEIGHT_FILES or checkpoint.name.startswith("pytorch_model"):
        raise UserError(
            f"{checkpoint} is one file of a model; name its folder, {checkpoint.parent}"
        )
    if data is not None and not data.is_dir():
        raise UserError(f"there is no data-bin at {data}")
    subword_model = subword_model and find_subword_file(subword_model)

    from fairseq_ext.checkpoints.conversion import convert, is_of_the_example  # loads torch
    from fairseq_ext.serving.converting import convert_model

    if is_of_the_example(checkpoint):
        convert(checkpoint, out, data, subword_model)
        print(f"Wrote {out}.")
        return
    gap = convert_model(checkpoint.as_posix(), out, data, subword_model).get("gap_to_original")
    parity = "" if gap is None else f" Its gap to the original is {gap:.1e} nats a token."
    print(f"Wrote {out}, {megabytes(out):.1f} MB.{parity}")
