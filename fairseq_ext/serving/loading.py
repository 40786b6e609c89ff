"""Opens whatever MODEL a user names."""

from os import PathLike
from pathlib import Path

import torch

from fairseq_ext.errors import UserError
from fairseq_ext.serving.engine import FairseqEngine
from fairseq_ext.serving.models import TrainedModel
from fairseq_ext.serving.translator import Translator


def load_translator(
    model: str | PathLike[str], device: str | None = None, *data_bins: Path
) -> Translator:
    """`data_bins` may hold the dictionaries of a stock checkpoint, which stores none."""
    has_gpu = torch.cuda.is_available()
    device = device or ("cuda" if has_gpu else "cpu")
    if device != "cpu" and not (device == "cuda" and has_gpu):
        raise UserError(f"there is no device '{device}' here; use cpu, or cuda with a GPU")
    return Translator(FairseqEngine(TrainedModel.open(Path(model), *data_bins), device))
