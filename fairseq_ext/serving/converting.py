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
from fairseq_ext.pretrained.from_fairseq import from_fairseq
from fairseq_ext.pretrained.from_transformers import from_transformers
from fairseq_ext.pretrained.own_exports import CONFIG, require_one_model
from fairseq_ext.pretrained.precision import narrowed
from fairseq_ext.serving.engine import Engine
from fairseq_ext.serving.export.card import conversion_card
from fairseq_ext.serving.export.options import ExportOptions
from fairseq_ext.serving.export.writing import new_manifest
from fairseq_ext.serving.fairseq_engine import FairseqEngine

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
        flags = model_flags(trained.args, MODEL_NAME)
        weights = narrowed(trained.model.state_dict(), conversion.dtype)
        save_checkpoint(folder / exported.CHECKPOINT, description, flags, weights, updates=0)
        text = conversion_card(manifest, description)
        (folder / exported.CARD).write_text(text, encoding="utf-8")
        exported.write_export_manifest(folder, manifest)
    return manifest


def _read(source: str, data: Path | None, subword_model: Path | None) -> Conversion:
    path = Path(source)
    require_one_model(path)
    if not path.exists() or (path / CONFIG).is_file():  # what is not on disk is a name on the Hub
        if data or subword_model:
            raise UserError(
                "a Hugging Face model brings its own vocabulary: drop --data and --subword-model"
            )
        return from_transformers(source)
    checkpoint = Checkpoint(find_checkpoint(path))
    if Description.from_state(checkpoint.state.get("task_state")) is not None:
        raise UserError(f"{checkpoint.path} is a model of fairseq-ext, so it needs no converting")
    return from_fairseq(checkpoint, data, subword_model)


def open_hugging_face_export(folder: Path, manifest: ExportManifest, device: str | None) -> Engine:
    """Convert the export back, in memory."""
    require_one_model(folder)
    return FairseqEngine(from_transformers(str(folder)).trained, device)
