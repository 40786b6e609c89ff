"""The encoder."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerConfig, TransformerEncoderBase
from torch import Tensor, nn

from fairseq_ext.nn.attention import attention_bias
from fairseq_ext.nn.layer import Context, Layer
from fairseq_ext.nn.stack import Stack


class Encoder(TransformerEncoderBase, Stack):
    def __init__(
        self, cfg: TransformerConfig, dictionary: Dictionary, embed_tokens: nn.Module
    ) -> None:
        super().__init__(cfg, dictionary, embed_tokens)
        self.finish_stack(cfg.encoder)

    def build_encoder_layer(self, cfg: TransformerConfig) -> Layer:
        return Layer(cfg, "encoder")

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        return_all_hiddens: bool = False,
        token_embeddings: Tensor | None = None,
        pairs: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Map src_tokens [B, S] to fairseq's lists, such as ``encoder_out`` [S, B, C]."""
        padding = src_tokens == self.padding_idx
        x, embedded = self.forward_embedding(src_tokens, token_embeddings)
        x = x.masked_fill(padding[..., None], 0)
        context = Context(self_bias=attention_bias(padding[:, None, None], x.dtype))
        states = [x]
        for x in self.run_layers(states[0], context, pairs):
            if return_all_hiddens:
                states.append(x)
        if self.layer_norm is not None:
            x = self.layer_norm(x)
        return {
            "encoder_out": [x.transpose(0, 1)],
            "encoder_padding_mask": [padding],
            "encoder_embedding": [embedded],
            "encoder_states": [s.transpose(0, 1) for s in states] if return_all_hiddens else [],
            "pairs": pairs,
        }

    def reorder_encoder_out(self, encoder_out: dict[str, Any], new_order: Tensor) -> dict[str, Any]:
        """Move nothing: only note, as ``sentences``, which sentence each hypothesis belongs to."""
        earlier = encoder_out.get("sentences")
        sentences = torch.clone(new_order) if earlier is None else earlier[new_order]
        return {**encoder_out, "sentences": sentences}
