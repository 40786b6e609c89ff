"""Finding the model that a user names, and saving one as a checkpoint."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import torch
from fairseq.checkpoint_utils import checkpoint_paths
from fairseq.criterions.cross_entropy import CrossEntropyCriterionConfig
from fairseq.dataclass.configs import FairseqConfig
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks.translation import TranslationConfig
from omegaconf import OmegaConf

from fairseq_ext.data.checkpoints import Checkpoint
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import TRANSLATION, Description
from fairseq_ext.formats.exported import CHECKPOINT, read_export
from fairseq_ext.formats.folders import replacing_file
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.tasks.trained import TrainedModel, Weights
from fairseq_ext.tasks.translation_config import ExtTranslationConfig

_IN_A_FOLDER = (CHECKPOINT, "checkpoint_best.pt", "checkpoint_last.pt")


def find_checkpoint(path: Path) -> Path:
    """The file itself, or an exported folder's model, or a run folder's best checkpoint."""
    if not path.is_dir():
        return path
    manifest = read_export(path)
    if manifest is not None and manifest["format"] != "fairseq":
        raise UserError(f"{path} is a {manifest['format']} export, which can only translate")
    for name in _IN_A_FOLDER:
        if (path / name).is_file():
            return path / name
    raise UserError(f"{path} holds no model: it has none of {', '.join(_IN_A_FOLDER)}")


def last_checkpoints(run: Path, count: int) -> list[Path]:
    """Of those saved every so many updates, or else by epoch; the very last is among them."""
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
    """`data_bins` may hold the dictionaries of a stock checkpoint, which stores none."""
    return TrainedModel.from_checkpoint(Checkpoint(find_checkpoint(path)), *data_bins)


def require_translation(trained: TrainedModel) -> None:
    if trained.description.task != TRANSLATION:
        raise UserError(
            f"this needs a translation model, not one of --task {trained.description.task}"
        )


def model_flags(args: Namespace, arch: str) -> Namespace:
    """Those of a run's flags that shape `arch`: no paths, and no optimiser."""
    parser = ArgumentParser()
    ARCH_MODEL_REGISTRY[arch].add_args(parser)
    names = vars(parser.parse_args([]))
    return Namespace(**{k: v for k, v in vars(args).items() if k in names}, arch=arch)


def save_checkpoint(
    path: Path, description: Description, args: Namespace, weights: Weights, updates: int
) -> None:
    """For inference and fine-tuning. A stock architecture gets the stock task."""
    cfg = OmegaConf.structured(FairseqConfig)
    cfg.criterion = CrossEntropyCriterionConfig(_name="cross_entropy")
    if args.arch == MODEL_NAME:
        cfg.common.user_dir = "fairseq_ext"
        pairs = ",".join(map(str, description.pairs))
        cfg.task = ExtTranslationConfig(_name=TRANSLATION, lang_pairs=pairs)
    else:
        source, target = description.pairs[0]
        cfg.task = TranslationConfig(_name="translation", source_lang=source, target_lang=target)
    sections: Any = OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)
    history = {"optimizer_name": "", "lr_scheduler_state": {}, "num_updates": updates}
    state = {
        "cfg": {**sections, "model": Namespace(**vars(args) | {"_name": args.arch})},
        "model": weights,
        "task_state": description.to_state(),
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"epoch": 1}},
    }
    write_state(path, state)


def write_state(path: Path, state: dict[str, Any]) -> None:
    try:
        with replacing_file(path) as partial, partial.open("wb") as file:
            torch.save(state, file)
    except RuntimeError as error:  # how torch reports a full disk
        raise UserError(f"cannot write {path}; is the disk full? ({error})") from None
