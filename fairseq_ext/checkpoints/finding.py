"""Finds and opens the model that a user names."""

from pathlib import Path

from fairseq.checkpoint_utils import checkpoint_paths

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.formats.exported import CHECKPOINT, read_export

_IN_A_FOLDER = (CHECKPOINT, "checkpoint_best.pt", "checkpoint_last.pt")


def find_checkpoint(path: Path) -> Path:
    """Return the file itself, an exported folder's model, or a run folder's best checkpoint."""
    if not path.is_dir():
        return path
    manifest = read_export(path)
    if manifest is not None and manifest["format"] not in ("fairseq", "huggingface"):
        raise UserError(f"{path} is a {manifest['format']} export, which can only translate")
    if (path / "config.json").is_file() and not any((path / n).is_file() for n in _IN_A_FOLDER):
        raise UserError(f"{path} is a Hugging Face model: run fairseq-ext convert on it first")
    for name in _IN_A_FOLDER:
        if (path / name).is_file():
            return path / name
    raise UserError(f"{path} holds no model: it has none of {', '.join(_IN_A_FOLDER)}")


def last_checkpoints(run: Path, count: int) -> list[Path]:
    """Find the latest checkpoints saved by update, or else by epoch, the very last among them."""
    if not run.is_dir():
        raise UserError(f"--last takes a run folder, which {run} is not")
    for pattern in (r"checkpoint_\d+_(\d+)\.pt", r"checkpoint(\d+)\.pt"):
        if found := [Path(path) for path in reversed(checkpoint_paths(str(run), pattern))]:
            last = run / "checkpoint_last.pt"
            if last.is_file() and Checkpoint(last).updates > Checkpoint(found[-1]).updates:
                found.append(last)
            return found[-count:]
    return [find_checkpoint(run)]


def open_model(path: Path, *data_bins: Path) -> TrainedModel:
    """Open the model at `path`. A stock checkpoint finds its dictionaries in `data_bins`."""
    return TrainedModel.from_checkpoint(Checkpoint(find_checkpoint(path)), *data_bins)


def require_translation(trained: TrainedModel) -> None:
    if trained.description.task != TRANSLATION:
        raise UserError(
            f"this needs a translation model, not one of --task {trained.description.task}"
        )
