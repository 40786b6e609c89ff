"""A trained model, rebuilt from its checkpoint alone, and saved as one again."""

from argparse import ArgumentParser, Namespace
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq.criterions.cross_entropy import CrossEntropyCriterionConfig
from fairseq.dataclass.configs import FairseqConfig
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.transformer import TransformerModel
from fairseq.tasks.translation import TranslationConfig
from omegaconf import OmegaConf

import fairseq_ext.plugin  # noqa: F401
from fairseq_ext.data.checkpoints import Checkpoint
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.exported import CHECKPOINT, read_export
from fairseq_ext.models.config import UNSUPPORTED
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.tasks.translation import TASK_NAME, ExtTranslationTask
from fairseq_ext.tasks.translation_config import ExtTranslationConfig

Weights = dict[str, torch.Tensor]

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


@dataclass
class TrainedModel:
    task: ExtTranslationTask
    model: Any
    args: Namespace

    @property
    def description(self) -> Description:
        return self.task.description

    @classmethod
    def open(cls, path: Path, *data_bins: Path) -> "TrainedModel":
        """`data_bins` may hold the dictionaries of a stock checkpoint, which stores none."""
        return cls.from_checkpoint(Checkpoint(find_checkpoint(path)), *data_bins)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, *data_bins: Path, keep_stock: bool = False
    ) -> "TrainedModel":
        """A stock Transformer is built as ours, which decodes faster, unless `keep_stock`."""
        description = checkpoint.description(*data_bins)
        if description is None:
            raise UserError(
                f"{checkpoint.path} does not describe its languages. fairseq-ext opens checkpoints "
                "of --task ext_translation, and those of --task translation whose "
                "dict.<language>.txt files lie beside them or in their data-bin. One of fairseq's "
                "latent-depth example needs fairseq-ext convert first"
            )
        args = checkpoint.settings("model")
        is_stock = ARCH_MODEL_REGISTRY.get(getattr(args, "arch", None)) is TransformerModel
        if is_stock and not keep_stock and not any(vars(args).get(name) for name in UNSUPPORTED):
            args.arch = args._name = MODEL_NAME
        try:
            return cls.build(description, args, checkpoint.weights)
        except RuntimeError as error:
            raise UserError(f"{checkpoint.path} does not fit its own settings: {error}") from None

    @classmethod
    def build(
        cls, description: Description, args: Namespace, weights: Weights | None = None
    ) -> "TrainedModel":
        """A model in eval mode, from its training flags."""
        args = copy(args)
        args.arch = getattr(args, "_name", None) or args.arch
        if args.arch not in ARCH_MODEL_REGISTRY:
            raise UserError(f"the architecture {args.arch} is not known; import its plugin first")
        cfg = ExtTranslationConfig()
        for name in ("max_source_positions", "max_target_positions"):
            setattr(cfg, name, getattr(args, name, None) or getattr(cfg, name))
        for name in ("encoder_embed_path", "decoder_embed_path"):
            setattr(args, name, None)  # the weights are about to be replaced
        task = ExtTranslationTask(cfg, description)
        model = task.build_model(args, from_checkpoint=True)
        if weights is not None:
            model.load_state_dict(dict(weights))
        return cls(task, model.eval(), args)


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
        cfg.task = ExtTranslationConfig(_name=TASK_NAME, lang_pairs=pairs)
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
    partial = path.with_name(f".{path.name}.new")
    try:
        with partial.open("wb") as file:
            torch.save(state, file)
        partial.replace(path)
    except RuntimeError as error:  # how torch reports a full disk
        raise UserError(f"cannot write {path}; is the disk full? ({error})") from None
    finally:
        partial.unlink(missing_ok=True)
