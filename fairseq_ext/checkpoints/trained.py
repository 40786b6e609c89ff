"""A trained model, rebuilt from its checkpoint alone."""

from argparse import Namespace
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_DATACLASS_REGISTRY, BaseFairseqModel
from fairseq.models.transformer import TransformerModel
from fairseq.tasks import TASK_DATACLASS_REGISTRY, TASK_REGISTRY, FairseqTask
from omegaconf import OmegaConf

from fairseq_ext.callbacks.base import CALLBACKS
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.models.config import UNSUPPORTED
from fairseq_ext.models.flags import Section, values_of
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.nn.loading import WithoutInitialValues, share_weights
from fairseq_ext.text.languages import Pair

StateDict = dict[str, torch.Tensor]


@dataclass
class TrainedModel:
    task: FairseqTask
    model: BaseFairseqModel
    args: Namespace

    @property
    def description(self) -> Description:
        return self.task.description

    @property
    def flags(self) -> dict[str, object]:
        """The model's flags by name. What is written here is saved with it."""
        return vars(self.args)

    @property
    def gates(self) -> dict[str, Gates]:
        """The gates of each stack that has them, by the stack's name."""
        return gates_of(self.model)

    def expand(self, pair: Pair | None = None) -> "TrainedModel":
        """Trade any generated weights for plain ones: those of `pair`."""
        for kind in CALLBACKS.values():
            kind.make_plain(self.model, self.description, pair)
        return self

    def restate_flags(self, flags: dict[str, object], used: Mapping[str, set[int]] | None) -> None:
        """Have each method correct the `flags` of a cut copy. See `Callback.restate_flags`."""
        for kind in CALLBACKS.values():
            kind.restate_flags(flags, self.model, used)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, *data_bins: Path, keep_stock: bool = False
    ) -> "TrainedModel":
        """Rebuild the model of `checkpoint`.

        A stock Transformer is built as ours, which decodes faster, unless `keep_stock`.
        `data_bins` may hold the dictionaries of a stock checkpoint, which stores none.
        """
        description = checkpoint.description(*data_bins)
        if description is None:
            raise UserError(
                f"{checkpoint.path} does not describe its languages. fairseq-ext opens checkpoints "
                "of --task ext_translation, and those of --task translation whose "
                "dict.<language>.txt files lie beside them or in their data-bin. Any other "
                "Transformer, such as a multilingual one, needs fairseq-ext convert first"
            )
        flags = checkpoint.flags("model")
        is_stock = ARCH_MODEL_REGISTRY.get(flags.get("arch")) is TransformerModel
        if is_stock and not keep_stock and not any(map(flags.get, UNSUPPORTED)):
            flags.update(arch=MODEL_NAME, _name=MODEL_NAME)
        try:
            with torch.random.fork_rng(devices=[]):  # initial values would use the caller's numbers
                return cls.build(description, flags, checkpoint.weights)
        except RuntimeError as error:
            raise UserError(f"{checkpoint.path} does not fit its own settings: {error}") from None

    @classmethod
    def build(
        cls,
        description: Description,
        flags: Section,
        weights: StateDict | None = None,
        shares_memory: bool = False,
    ) -> "TrainedModel":
        """Build a model in eval mode from its training flags.

        With `shares_memory` it holds the very tensors of `weights`, and not copies in fp32.
        """
        args = Namespace(**values_of(flags))
        args.arch = getattr(args, "_name", None) or args.arch
        if args.arch not in ARCH_MODEL_REGISTRY:
            raise UserError(f"the architecture {args.arch} is not known; import its plugin first")
        cfg = TASK_DATACLASS_REGISTRY[description.task]()
        for name in vars(cfg).keys() & {"max_source_positions", "max_target_positions"}:
            setattr(cfg, name, getattr(args, name, None) or getattr(cfg, name))
        for name in ("encoder_embed_path", "decoder_embed_path"):
            setattr(args, name, None)  # the weights are about to be replaced
        if weights is not None:
            args.stack_flags = []  # stored flags are complete, and none of them was mistyped
        task = TASK_REGISTRY[description.task](cfg, description)
        is_configured = args.arch in MODEL_DATACLASS_REGISTRY  # by a dataclass, and not by flags
        given = (
            OmegaConf.create({k: v for k, v in vars(args).items() if v is not None and k != "arch"})
            if is_configured
            else args
        )
        is_known = weights is not None and description.muir is None
        with WithoutInitialValues() if is_known else nullcontext():
            model = task.build_model(given, from_checkpoint=True)
        if weights is not None:
            if shares_memory:
                share_weights(model, weights)
            model.load_state_dict(dict(weights))
        return cls(task=task, model=model.eval(), args=args)
