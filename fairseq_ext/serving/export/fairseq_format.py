"""The format ``fairseq``: a checkpoint without the optimiser."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.saving import save_checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.exported import CHECKPOINT, ExportManifest
from fairseq_ext.serving.engine import Engine
from fairseq_ext.serving.export.precision import rounded
from fairseq_ext.serving.export.record import PlainModel
from fairseq_ext.serving.export.snippets import fairseq_program
from fairseq_ext.serving.fairseq_engine import FairseqEngine


def obstacles(trained: TrainedModel) -> Iterator[str]:
    """Yield nothing: what the stock Transformer cannot express, ours can."""
    yield from ()


def write_model(model: PlainModel, folder: Path, manifest: ExportManifest) -> None:
    updates = max(each["updates"] for each in manifest["origin"])
    weights = rounded(model.weights, manifest.get("dtype"))
    save_checkpoint(folder / CHECKPOINT, model.description, model.flags, weights, updates)
    manifest["stock"] = model.is_stock


def snippet(model: PlainModel, manifest: ExportManifest) -> str | None:
    return fairseq_program(model, manifest) if model.is_stock else None


def open_as_fairseq_does(folder: Path, device: str | None) -> Engine:
    """A stock export gets fairseq's own modules here, so that the check covers those."""
    checkpoint = Checkpoint(folder / CHECKPOINT)
    return FairseqEngine(TrainedModel.from_checkpoint(checkpoint, keep_stock=True), device)
