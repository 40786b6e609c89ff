"""Writes someone's model as a model folder of ours."""

from pathlib import Path

from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.saving import model_flags, save_checkpoint
from fairseq_ext.errors import UserError
from fairseq_ext.formats import exported
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.formats.folders import replacing
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.pretrained.conversion import Conversion
from fairseq_ext.pretrained.families import FAMILIES
from fairseq_ext.pretrained.from_fairseq import from_fairseq
from fairseq_ext.pretrained.from_transformers import from_transformers
from fairseq_ext.serving.engine import Engine
from fairseq_ext.serving.export.card import conversion_card
from fairseq_ext.serving.export.options import ExportOptions
from fairseq_ext.serving.export.writing import new_manifest
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.text.languages import Pair

__all__ = ["convert_model"]


def convert_model(
    source: str | Path, out: Path, data: Path | None = None, subword_model: Path | None = None
) -> ExportManifest:
    """Convert a Hugging Face folder or name, or a stock checkpoint, and return the manifest."""
    inputs = [path for path in (Path(source), data, subword_model) if path and path.exists()]
    with replacing(out, exported.MANIFEST, exported.VERSION, inputs) as folder:
        conversion = _read(str(source), data, subword_model)
        trained, description = conversion.trained, conversion.trained.description
        manifest = new_manifest(trained, [], ExportOptions())
        manifest["origin"], manifest["task"] = [conversion.origin], description.task
        if conversion.gap is not None:
            manifest["gap_to_original"] = conversion.gap
        exported.write_vocabulary(folder, description)
        flags, weights = model_flags(trained.args, MODEL_NAME), trained.model.state_dict()
        save_checkpoint(folder / exported.CHECKPOINT, description, flags, weights, updates=0)
        text = conversion_card(manifest, description)
        (folder / exported.CARD).write_text(text, encoding="utf-8")
        exported.write_export_manifest(folder, manifest)
    return manifest


def is_hugging_face(source: Path) -> bool:
    """What is not on disk is taken for a name on the Hub."""
    return not source.exists() or (source / "config.json").is_file()


def _read(source: str, data: Path | None, subword_model: Path | None) -> Conversion:
    if is_hugging_face(Path(source)):
        if data or subword_model:
            raise UserError(
                "a Hugging Face model brings its own vocabulary: drop --data and --subword-model"
            )
        return from_transformers(source)
    checkpoint = Checkpoint(find_checkpoint(Path(source)))
    if Description.from_state(checkpoint.state.get("task_state")) is not None:
        raise UserError(f"{checkpoint.path} is a model of fairseq-ext, so it needs no converting")
    return from_fairseq(checkpoint, data, subword_model)


def open_hugging_face_export(folder: Path, manifest: ExportManifest, device: str | None) -> Engine:
    """A model that went back to its family is converted again, in memory."""
    framing = manifest.get("framing")
    if framing is None or framing["family"] not in FAMILIES or not is_hugging_face(folder):
        raise UserError(
            f"{folder} is for transformers, as its {exported.CARD} shows; to translate with "
            "fairseq-ext, export to the format fairseq or ctranslate2"
        )
    trained = from_transformers(str(folder)).trained
    trained.description.pairs = list(map(Pair.parse, manifest["pairs"]))
    trained.description.framing = framing
    trained.model.float()
    return FairseqEngine(trained, device)
