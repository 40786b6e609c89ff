"""The one Transformer. With every method off it computes what fairseq's does."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import register_model
from fairseq.models.transformer import TransformerConfig, TransformerModel
from torch import Tensor, nn

from fairseq_ext.errors import refuse
from fairseq_ext.models import config
from fairseq_ext.models.base import DeepModel
from fairseq_ext.models.conflicts import lone_stack_conflicts, model_conflicts
from fairseq_ext.models.decoder import Decoder
from fairseq_ext.models.encoder import Encoder
from fairseq_ext.models.language_models import DeepLanguageModel, DeepMaskedModel, Head

MODEL_NAME = "deep_transformer"

_MODELS_OF_ONE_STACK = {"decoder": DeepLanguageModel, "encoder": DeepMaskedModel}


@register_model(MODEL_NAME)
class DeepTransformer(DeepModel, TransformerModel):
    """A task with a `lone_stack` gets only that stack, from the same architectures."""

    @classmethod
    def hub_models(cls) -> dict[str, str]:
        return {}

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        TransformerModel.add_args(parser)
        gen_parser_from_dataclass(parser, config.MethodConfig(), delete_default=True)

    @classmethod
    def conflicts(cls, args: Namespace, task: Any) -> Iterator[str]:
        lone_stack = getattr(task, "lone_stack", None)
        if lone_stack is not None:
            yield from lone_stack_conflicts(args, lone_stack)
        yield from model_conflicts(args)
        if config.gated_stacks(args) and not hasattr(task, "description"):
            yield "gates need a task that runs their schedule: use --task ext_translation"
        if args.share_all_embeddings and task.source_dictionary != task.target_dictionary:
            yield "--share-all-embeddings needs a data-bin with one dictionary for both sides"

    @classmethod
    def adapt_to_task(cls, args: Namespace, task: Any) -> None:
        """A lone stack takes the gates that a preset gives the decoder, a row for each language."""
        lone_stack = getattr(task, "lone_stack", None)
        if lone_stack is not None:
            gated = bool(config.gated_stacks(args))
            for stack in config.STACKS:
                setattr(args, f"{stack}_latent_layer", gated and stack == lone_stack)
            args.gates_by = "target"
            positions = max(task.max_positions(), TransformerConfig.max_target_positions)
            for name in ("max_source_positions", "max_target_positions"):
                setattr(args, name, getattr(args, name, None) or positions)

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> DeepModel:
        cls.adapt_to_task(args, task)
        refuse("cannot build this model", cls.conflicts(args, task))
        if getattr(task, "lone_stack", None) is None:
            model = super().build_model(args, task)
        else:
            model = _MODELS_OF_ONE_STACK[task.lone_stack](args, task.target_dictionary)
        model.add_methods(task)
        return model

    @classmethod
    def build_encoder(cls, args: Any, src_dict: Any, embed_tokens: nn.Module) -> Encoder:
        return Encoder(TransformerConfig.from_namespace(args), src_dict, embed_tokens)

    @classmethod
    def build_decoder(cls, args: Any, tgt_dict: Any, embed_tokens: nn.Module) -> Decoder:
        return Decoder(TransformerConfig.from_namespace(args), tgt_dict, embed_tokens)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        pairs: Sequence[str] | None = None,
        return_all_hiddens: bool = False,
        head: Head | None = None,
        **decoder_options: Any,
    ) -> tuple[Any, dict[str, Any]]:
        """[B, S] and [B, T] -> logits [B, T, vocabulary]"""
        encoded = self.encoder(src_tokens, src_lengths, return_all_hiddens, pairs=pairs)
        if head is None:
            return self.decoder(prev_output_tokens, encoded, **decoder_options)
        features, extra = self.decoder(prev_output_tokens, encoded, features_only=True)
        return head(features, self.decoder.output_projection.weight), extra
