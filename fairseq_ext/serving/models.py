"""A trained model, rebuilt from its checkpoint alone."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.models import ARCH_MODEL_REGISTRY

import fairseq_ext.plugin  # noqa: F401
from fairseq_ext.data.checkpoints import Checkpoint
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.tasks.translation import ExtTranslationTask
from fairseq_ext.tasks.translation_config import ExtTranslationConfig

_IN_A_FOLDER = ("model.pt", "checkpoint_best.pt", "checkpoint_last.pt")


def find_checkpoint(path: Path) -> Path:
    """The file itself, or an exported folder's model, or a run folder's best checkpoint."""
    if not path.is_dir():
        return path
    for name in _IN_A_FOLDER:
        if (path / name).is_file():
            return path / name
    raise UserError(f"{path} holds no model: it has none of {', '.join(_IN_A_FOLDER)}")


@dataclass
class TrainedModel:
    task: ExtTranslationTask
    model: Any

    @property
    def description(self) -> Description:
        return self.task.description

    @classmethod
    def open(cls, path: Path, *data_bins: Path) -> "TrainedModel":
        """`data_bins` may hold the dictionaries of a stock checkpoint, which stores none."""
        checkpoint = Checkpoint(find_checkpoint(path))
        description = checkpoint.description(*data_bins)
        if description is None:
            raise UserError(
                f"{checkpoint.path} does not describe its languages. fairseq-ext opens checkpoints "
                "of --task ext_translation, and those of --task translation whose "
                "dict.<language>.txt files lie beside them or in their data-bin"
            )
        args = checkpoint.settings("model")
        try:
            return cls.build(description, args, checkpoint.weights)
        except RuntimeError as error:
            raise UserError(f"{checkpoint.path} does not fit its own settings: {error}") from None

    @classmethod
    def build(
        cls, description: Description, args: Namespace, weights: dict[str, Any] | None = None
    ) -> "TrainedModel":
        """A model in eval mode, from its training flags."""
        arch = getattr(args, "_name", None) or args.arch
        if arch not in ARCH_MODEL_REGISTRY:
            raise UserError(f"the architecture {arch} is not known; import the plugin that has it")
        cfg = ExtTranslationConfig()
        for name in ("max_source_positions", "max_target_positions"):
            setattr(cfg, name, getattr(args, name, None) or getattr(cfg, name))
        for name in ("encoder_embed_path", "decoder_embed_path"):
            setattr(args, name, None)  # the weights are about to be replaced
        task = ExtTranslationTask(cfg, description)
        model = task.build_model(args, from_checkpoint=True)
        if weights is not None:
            model.load_state_dict(dict(weights))
        return cls(task, model.eval())
