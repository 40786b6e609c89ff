"""The one Transformer. With every method off it computes what fairseq's does."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import ARCH_MODEL_REGISTRY, register_model
from fairseq.models.transformer import TransformerConfig, TransformerModel
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig
from torch import Tensor

from fairseq_ext.errors import refuse
from fairseq_ext.models.base import DeepModel
from fairseq_ext.models.config import MODEL_FLAGS, STACKS
from fairseq_ext.models.conflicts import model_conflicts
from fairseq_ext.models.flags import Section, flag, values_of
from fairseq_ext.models.stacks import EncoderOut
from fairseq_ext.nn.gating import at_each_depth, nested_gates
from fairseq_ext.nn.output import Head

MODEL_NAME = "deep_transformer"


@register_model(MODEL_NAME)
class DeepTransformer(DeepModel, TransformerModel):
    supports_align_args = True

    @classmethod
    def hub_models(cls) -> dict[str, str]:
        return {}

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        TransformerModel.add_args(parser)
        activation = parser._option_string_actions["--activation-fn"]
        activation.choices = [*(activation.choices or ()), "swish"]
        for kind in MODEL_FLAGS:
            gen_parser_from_dataclass(parser, kind(), delete_default=True)

    @classmethod
    def conflicts(cls, args: Namespace, task: FairseqTask) -> Iterator[str]:
        yield from model_conflicts(args)
        is_gated = args.encoder_latent_layer or args.decoder_latent_layer
        if is_gated and not hasattr(task, "description"):
            yield "gates need a task that runs their schedule: use --task ext_translation"
        if args.gates_from != "table" and len(getattr(task, "stacks", STACKS)) == 1:
            yield f"--gates-from {args.gates_from} works only with translation"
        if args.masked_lm_head and getattr(task, "stacks", None) != ("encoder",):
            yield "--masked-lm-head needs --task ext_masked_lm"
        for name in ("share_all_embeddings", "share_input_embeddings"):
            if getattr(args, name) and task.source_dictionary != task.target_dictionary:
                yield f"{flag(name)} needs a data-bin with one dictionary for both sides"
        if args.share_all_embeddings and len(getattr(task, "stacks", STACKS)) == 2:
            if args.encoder_embed_dim != args.decoder_embed_dim:
                yield "--share-all-embeddings needs equal --encoder- and --decoder-embed-dim"
            if args.decoder_embed_path not in (None, args.encoder_embed_path):
                yield "--share-all-embeddings reads --encoder-embed-path: drop --decoder-embed-path"

    @classmethod
    def build_model(cls, args: Namespace, task: FairseqTask) -> DeepModel:
        refuse("cannot build this model", cls.conflicts(args, task))
        # Checkpoints store the flags, which must therefore say what others of them imply.
        for stack in STACKS:
            if kept := getattr(args, f"{stack}_layers_to_keep"):
                setattr(args, f"{stack}_layers", len(kept.split(",")))
        for name in ("max_source_positions", "max_target_positions"):
            setattr(args, name, getattr(args, name, None) or getattr(TransformerConfig, name))
        args.share_decoder_input_output_embed |= args.share_all_embeddings
        return cls(args, {"encoder": task.source_dictionary, "decoder": task.target_dictionary})

    def prepare_for_inference_(self, cfg: DictConfig) -> None:
        super().prepare_for_inference_(cfg)
        self.decoder.need_attn |= cfg.generation.replace_unk is not None  # it follows the alignment

    def forward(  # type: ignore[override]
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        pairs: Sequence[str] | None = None,
        return_all_hiddens: bool = False,
        head: Head | None = None,
        depths: Sequence[int] | None = None,
        **decoder_options: Any,
    ) -> Any:
        """Map a source [B, S] and a target [B, T] to logits [B, T, vocabulary] and extras."""

        def encode() -> EncoderOut:
            return self.encoder(src_tokens, src_lengths, return_all_hiddens, pairs=pairs)

        if depths is not None and "encoder" not in nested_gates(self):
            encode = cache(encode)

        def run() -> tuple[object, object]:
            if head is None:
                return self.decoder(prev_output_tokens, encode(), **decoder_options)
            features, extra = self.decoder(prev_output_tokens, encode(), features_only=True)
            return self.decoder.through(head, features), extra

        return run() if depths is None else at_each_depth(self, depths, run)


def architecture_of(args: Section) -> str | None:
    given = values_of(args)
    return given.get("_name") or given.get("arch")


def is_our_transformer(args: Section) -> bool:
    return ARCH_MODEL_REGISTRY.get(architecture_of(args)) is DeepTransformer


def flag_names(arch: str) -> list[str]:
    """List the flags that the architecture `arch` takes, by asking it."""
    parser = ArgumentParser()
    ARCH_MODEL_REGISTRY[arch].add_args(parser)
    return list(vars(parser.parse_args([])))
