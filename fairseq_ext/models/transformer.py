"""The one Transformer. With every method off it computes what fairseq's does."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import register_model
from fairseq.models.transformer import TransformerConfig, TransformerModel
from torch import Tensor, nn

from fairseq_ext.errors import UserError, refuse
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models import config
from fairseq_ext.models.decoder import Decoder
from fairseq_ext.models.encoder import Encoder
from fairseq_ext.models.stack import row_name

MODEL_NAME = "deep_transformer"


@register_model(MODEL_NAME)
class DeepTransformer(TransformerModel):
    @classmethod
    def hub_models(cls) -> dict[str, str]:
        return {}

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        gen_parser_from_dataclass(parser, config.MethodConfig(), delete_default=True)

    @classmethod
    def conflicts(cls, args: Namespace, task: Any) -> Iterator[str]:
        yield from config.model_conflicts(args)
        if config.gated_stacks(args) and not hasattr(task, "description"):
            yield "gates need a task that runs their schedule: use --task ext_translation"
        if args.share_all_embeddings and task.source_dictionary != task.target_dictionary:
            yield "--share-all-embeddings needs a data-bin with one dictionary for both sides"

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> "DeepTransformer":
        refuse("cannot build this model", cls.conflicts(args, task))
        model = super().build_model(args, task)
        _clear_placeholders(model.state_dict())
        for name in config.gated_stacks(args):
            stack = getattr(model, name)
            stack.gates = Gates(
                [row_name(str(pair), args.gates_by) for pair in task.description.pairs],
                len(stack.layers),
                config.gate_schedule(args, Schedule()),
                depth=config.target_depth(args, name),
                tau=args.sampling_tau,
                lr_scale=args.gate_lr_scale,
                initial_logit=args.gate_init,
                soft_select=args.soft_select,
            )
        return model

    @classmethod
    def build_encoder(cls, args: Any, src_dict: Any, embed_tokens: nn.Module) -> Encoder:
        return Encoder(TransformerConfig.from_namespace(args), src_dict, embed_tokens)

    @classmethod
    def build_decoder(cls, args: Any, tgt_dict: Any, embed_tokens: nn.Module) -> Decoder:
        return Decoder(TransformerConfig.from_namespace(args), tgt_dict, embed_tokens)

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        if any(key.startswith("models.") for key in state_dict):
            raise UserError(
                "this is a checkpoint of fairseq's example: run fairseq-ext convert on it"
            )
        super().upgrade_state_dict(state_dict)
        _clear_placeholders(state_dict)

    def set_num_updates(self, num_updates: int) -> None:
        # The stock method searches every submodule several times an update.
        for gates in gates_of(self).values():
            gates.set_num_updates(num_updates)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        pairs: Sequence[str] | None = None,
        return_all_hiddens: bool = False,
        head: Callable[[Tensor, Tensor], Any] | None = None,
        **decoder_options: Any,
    ) -> tuple[Any, dict[str, Any]]:
        """Logits [B, T, vocabulary]. `pairs` names each sentence's pair, as in ``en-es``.

        `head(features, output matrix)` takes the place of the output layer. It runs in here
        because DistributedDataParallel counts only the parameters that a forward pass reaches.
        """
        encoded = self.encoder(src_tokens, src_lengths, return_all_hiddens, pairs=pairs)
        if head is None:
            return self.decoder(prev_output_tokens, encoded, **decoder_options)
        features, extra = self.decoder(prev_output_tokens, encoded, features_only=True)
        return head(features, self.decoder.output_projection.weight), extra


def _clear_placeholders(state: dict[str, Tensor]) -> None:
    """fairseq stores a number of uninitialised memory, so equal runs would give unequal files."""
    for key, tensor in state.items():
        if key.endswith("_float_tensor"):
            tensor.zero_()


def gates_of(model: nn.Module) -> dict[str, Gates]:
    """The gates of each gated stack of any model, by the stack's name."""
    found = {name: getattr(getattr(model, name, None), "gates", None) for name in config.STACKS}
    return {name: gates for name, gates in found.items() if isinstance(gates, Gates)}


def gates_by(model: Any) -> str | None:
    """What the rows of a model's gates belong to, if it has gates."""
    return model.args.gates_by if gates_of(model) else None
