"""Gives our encoder and decoder the interfaces of fairseq's, whose tensors are time first."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from fairseq.models.transformer import TransformerConfig as StockConfig
from fairseq.models.transformer import TransformerDecoderBase
from fairseq.modules import AdaptiveSoftmax
from torch import Tensor, nn

from fairseq_ext.nn.attention import Attention
from fairseq_ext.nn.cache import DecodingCache
from fairseq_ext.nn.config import OutputConfig, StackConfig
from fairseq_ext.nn.decoder import Decoder
from fairseq_ext.nn.dropout import Dropout
from fairseq_ext.nn.encoder import Encoded, Encoder
from fairseq_ext.nn.layer import Layer
from fairseq_ext.nn.stack import Stack

EncoderOut = dict[str, Any]
"""fairseq's lists of tensors, and beside them our ``pairs`` and ``sentences``."""
State = dict[str, object]
Output = tuple[Tensor, dict[str, list[Tensor | None]]]
"""The logits or the features, and beside them fairseq's ``attn`` and ``inner_states``."""


def as_encoded(encoder_out: EncoderOut) -> Encoded:
    (states,), (padding,) = encoder_out["encoder_out"], encoder_out["encoder_padding_mask"]
    return Encoded(states.transpose(0, 1), padding, encoder_out.get("pairs"))


class EncoderAdapter(Encoder, FairseqEncoder):
    def __init__(self, config: StackConfig, table: nn.Embedding, dictionary: Dictionary) -> None:
        FairseqEncoder.__init__(self, dictionary)
        Encoder.__init__(self, config, table)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        return_all_hiddens: bool = False,
        token_embeddings: Tensor | None = None,
        pairs: Sequence[str] | None = None,
    ) -> EncoderOut:
        encoded = self.encode(
            src_tokens, pairs, embeddings=token_embeddings, keeps_layers=return_all_hiddens
        )
        return {
            "encoder_out": [encoded.states.transpose(0, 1)],
            "encoder_padding_mask": [encoded.padding],
            "encoder_embedding": [encoded.embedded],
            "encoder_states": [each.transpose(0, 1) for each in encoded.layers],
            "pairs": pairs,
        }

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        """Move nothing: only note, as ``sentences``, which sentence each hypothesis belongs to."""
        earlier = encoder_out.get("sentences")
        sentences = torch.clone(new_order) if earlier is None else earlier[new_order]
        return {**encoder_out, "sentences": sentences}

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        version = state_dict.setdefault(f"{name}.version", torch.ones(1))
        if version < 2:  # so old that it has no final norm, whatever its flags say
            self.layer_norm = None


class DecoderAdapter(Decoder, FairseqIncrementalDecoder):
    adaptive_softmax: AdaptiveSoftmax | None

    if TYPE_CHECKING:  # the rest comes from fairseq's classes, which have no types

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self, config: StackConfig, table: nn.Embedding, dictionary: Dictionary, stock: StockConfig
    ) -> None:
        FairseqIncrementalDecoder.__init__(self, dictionary)
        self._stock = stock
        Decoder.__init__(self, config, table)
        self.need_attn = False

    def _add_output(self, output: OutputConfig) -> None:
        stock = self._stock
        # fairseq's upgrade of old checkpoints reads these two.
        self.share_input_output_embed, self.num_layers = output.is_tied, len(self.layers)
        if stock.adaptive_softmax_cutoff is None:
            return super()._add_output(output)
        self.adaptive_softmax = AdaptiveSoftmax(
            self.config.words,
            output.width,
            utils.eval_str_list(stock.adaptive_softmax_cutoff, int),
            stock.adaptive_softmax_dropout,
            stock.adaptive_softmax_factor,
        )

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut | None = None,
        incremental_state: State | None = None,
        features_only: bool = False,
        src_lengths: Tensor | None = None,
        return_all_hiddens: bool = False,
        **options: Any,
    ) -> Output:
        features, extra = self.extract_features(
            prev_output_tokens, encoder_out, incremental_state, **options
        )
        return features if features_only else self.output_layer(features), extra

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut | None = None,
        incremental_state: State | None = None,
        full_context_alignment: bool = False,
        alignment_layer: int | None = None,
        alignment_heads: int | None = None,
    ) -> Output:
        """Map tokens [B, T] to features [B, T, C], or with a state to the last position's only.

        Where alignments are asked for, ``attn`` [B, T, S] comes from the last layer that ran, or
        from the `alignment_layer`-th of those.
        """
        cache = None if incremental_state is None else self._cache(incremental_state)
        given = encoder_out or {}
        features, layers, alignment = self.decode(
            prev_output_tokens,
            as_encoded(given) if "encoder_out" in given else None,
            given.get("pairs"),
            owners=given.get("sentences"),
            cache=cache,
            align_at=-1 if self.need_attn and alignment_layer is None else alignment_layer,
            sees_future=full_context_alignment,
        )
        return features, {
            "attn": [None if alignment is None else alignment[:, :, :alignment_heads].mean(2)],
            "inner_states": [each.transpose(0, 1) for each in layers],
        }

    def output_layer(self, features: Tensor) -> Tensor:
        """fairseq leaves an adaptive softmax to whoever asks for the probabilities."""
        return self.logits(features) if self.adaptive_softmax is None else features

    def logits(self, features: Tensor) -> Tensor:
        if self.adaptive_softmax is None:
            return super().logits(features)
        rows = features.reshape(1, -1, features.size(-1))
        return self.adaptive_softmax.get_log_prob(rows, None).view(*features.shape[:-1], -1)

    def _cache(self, incremental_state: State) -> DecodingCache:
        if self.get_incremental_state(incremental_state, "cache") is None:
            self.set_incremental_state(incremental_state, "cache", DecodingCache())
        return self.get_incremental_state(incremental_state, "cache")

    def reorder_incremental_state(self, incremental_state: State, new_order: Tensor) -> None:
        self._cache(incremental_state).reorder(new_order.clone())

    # The stock method asks every submodule, at every step; all of our state is in one place.
    reorder_incremental_state_scripting = reorder_incremental_state

    def make_generation_fast_(self, need_attn: object = False, **others: object) -> None:
        self.need_attn = bool(need_attn)

    upgrade_state_dict_named = TransformerDecoderBase.upgrade_state_dict_named


def retain_dropout(name: str, stack: Stack, owners: Collection[str] | None) -> None:
    """Keep dropout on at inference: all of it, or that of the stock classes called `owners`."""
    stock = f"Transformer{name.title()}"
    stock_names = {type(stack): stock, Layer: f"{stock}LayerBase", Attention: "MultiheadAttention"}
    for owner in stack.modules():
        if owners is None or stock_names.get(type(owner)) in owners:
            for dropout in owner.children():
                if isinstance(dropout, Dropout):
                    dropout.apply_during_inference = True
