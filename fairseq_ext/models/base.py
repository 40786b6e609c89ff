"""What our translation model and our language models have in common."""

from argparse import Namespace
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.models import BaseFairseqModel, FairseqDecoder, FairseqEncoder
from fairseq.models.transformer import TransformerConfig as StockConfig
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn

from fairseq_ext.errors import UserError
from fairseq_ext.models.config import STACKS, STOCK_DUPLICATES, MethodConfig
from fairseq_ext.models.flags import Section, read_flags, values_of
from fairseq_ext.models.reading import read_config
from fairseq_ext.models.stacks import DecoderAdapter, EncoderAdapter, retain_dropout
from fairseq_ext.nn.attention import Attention
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.nn.layer import Layer
from fairseq_ext.nn.positions import Sinusoids
from fairseq_ext.nn.transformer import Transformer


class DeepModel(Transformer, BaseFairseqModel):
    """Its ``forward`` takes `pairs`, each sentence's pair as in ``en-es``, and perhaps a `head`.

    `head(features, output matrix)` takes the place of the output layer. It runs inside the
    forward pass because DistributedDataParallel counts only the parameters that this reaches.
    For the same reason it takes several nested `depths` at once, and then returns a list.
    """

    encoder: EncoderAdapter
    decoder: DecoderAdapter

    if TYPE_CHECKING:  # the rest comes from fairseq's classes, which have no types

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, args: Namespace, dictionaries: Mapping[str, Dictionary]) -> None:
        """The model has a stack for each of the `dictionaries`, which are keyed by its name."""
        BaseFairseqModel.__init__(self)
        self.args, self._dictionaries = args, dictionaries
        self._stock = StockConfig.from_namespace(args)
        config = read_config(self._stock, read_flags(MethodConfig, args), dictionaries)
        Transformer.__init__(self, config)
        for name, stack in self.stacks().items():
            if path := getattr(self._stock, name).embed_path:
                vectors = utils.parse_embedding(path)
                utils.load_embedding(vectors, dictionaries[name], stack.embed_tokens)
            if stack.config.residual == "deepnorm" and stack.layers:
                # Kept with the flags, so that it outlives a pruning of the layers.
                setattr(args, f"{name}_deepnorm_alpha", stack.each_layer()[0].residual_scale)

    def _make_encoder(self, config: StackConfig, table: nn.Embedding) -> EncoderAdapter:
        return EncoderAdapter(config, table, self._dictionaries["encoder"])

    def _make_decoder(self, config: StackConfig, table: nn.Embedding) -> DecoderAdapter:
        return DecoderAdapter(config, table, self._dictionaries["decoder"], self._stock)

    def output_matrix(self) -> Tensor | None:
        """Return the output layer's [vocabulary, width] matrix; an adaptive softmax has none."""
        *_, last = self.stacks().values()
        return None if last.output_projection is None else last.output_projection.weight

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        """Bring the weights of a stock Transformer of any age into our layout, in place."""
        if any(key.startswith("models.") for key in state_dict):
            raise UserError("this is a checkpoint of fairseq's example: run fairseq-ext convert")
        super().upgrade_state_dict(state_dict)
        for name, module in self.named_modules():
            if isinstance(module, Attention):
                MultiheadAttention.upgrade_state_dict_named(module, state_dict, name)
            elif isinstance(module, Layer):
                for duplicate in STOCK_DUPLICATES:
                    state_dict.pop(f"{name}.{duplicate}", None)
            elif isinstance(module, Sinusoids):
                state_dict.pop(f"{name}.weights", None)
                # fairseq stores uninitialised memory here, and a model from elsewhere nothing.
                state_dict[f"{name}._float_tensor"] = torch.zeros(1)

    def make_generation_fast_(
        self, retain_dropout_modules: Collection[str] | None = None, **options: object
    ) -> None:
        super().make_generation_fast_(retain_dropout_modules=retain_dropout_modules, **options)
        for name, stack in self.stacks().items() if options.get("retain_dropout") else ():
            retain_dropout(name, stack, retain_dropout_modules)

    def set_num_updates(self, num_updates: int) -> None:
        # The stock method searches every submodule several times an update.
        for gates in gates_of(self).values():
            gates.set_num_updates(num_updates)


def stacks_of(model: nn.Module) -> dict[str, FairseqEncoder | FairseqDecoder]:
    return {name: getattr(model, name) for name in STACKS if hasattr(model, name)}


def gates_by(model: BaseFairseqModel) -> str | None:
    """Return what a model's gates belong to, if it has any: a --gates-by, or ``language``."""
    if not gates_of(model):
        return None
    return "language" if model.args.gates_from == "language" else model.args.gates_by


def skips_layers(model: nn.Module, args: Section) -> bool:
    """Can an update leave some of the model's parameters unused?"""
    return bool(gates_of(model)) or any(values_of(args).get(f"{s}_layerdrop") for s in STACKS)
