"""Opens whatever MODEL a user names."""

from os import PathLike
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.exported import read_export
from fairseq_ext.serving.ctranslate2_engine import CTranslate2Engine
from fairseq_ext.serving.translator import Translator


def load_translator(
    model: str | PathLike[str], device: str | None = None, *data_bins: Path
) -> Translator:
    """`data_bins` may hold the dictionaries of a stock checkpoint, which stores none."""
    path = Path(model)
    if device not in (None, "cpu", "cuda"):
        raise UserError(f"the device is cpu or cuda, not '{device}'")
    manifest = read_export(path)
    if manifest is not None and manifest["format"] == "ctranslate2":
        return Translator(CTranslate2Engine(path, manifest, device))

    import torch

    from fairseq_ext.checkpoints.finding import open_model
    from fairseq_ext.serving.fairseq_engine import FairseqEngine

    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("torch finds no GPU here; use the device cpu")
    return Translator(FairseqEngine(open_model(path, *data_bins), device))
