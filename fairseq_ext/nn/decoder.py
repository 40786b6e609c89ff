"""The decoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerConfig, TransformerDecoderBase
from torch import Tensor, nn

from fairseq_ext.methods.depth.gates import Gating
from fairseq_ext.methods.depth.routing import InputGates, summarise
from fairseq_ext.methods.host import upload
from fairseq_ext.nn.attention import attention_bias
from fairseq_ext.nn.beam_cache import BeamCache
from fairseq_ext.nn.cache import DecodingCache
from fairseq_ext.nn.layer import Context, Layer
from fairseq_ext.nn.stack import Stack


def source_summaries(encoder_out: dict[str, Any]) -> Tensor:
    """Return the mean of each sentence's encoder states, as [sentences, C]."""
    states, padding = encoder_out["encoder_out"][0], encoder_out["encoder_padding_mask"][0]
    return summarise(states.transpose(0, 1), padding)


class Decoder(TransformerDecoderBase, Stack):
    def __init__(
        self, cfg: TransformerConfig, dictionary: Dictionary, embed_tokens: nn.Module
    ) -> None:
        super().__init__(cfg, dictionary, embed_tokens, no_encoder_attn=cfg.no_cross_attention)
        self.finish_stack(cfg.decoder)
        self.need_attn = False

    def build_decoder_layer(self, cfg: TransformerConfig, no_encoder_attn: bool = False) -> Layer:
        return Layer(cfg, "decoder", cross_attention=not no_encoder_attn)

    def make_generation_fast_(self, need_attn: Any = False, **kwargs: Any) -> None:
        self.need_attn = bool(need_attn)

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: dict[str, Any] | None = None,
        incremental_state: dict[str, Any] | None = None,
        full_context_alignment: bool = False,
        alignment_layer: int | None = None,
        alignment_heads: int | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """Map tokens [B, T] to features [B, T, C], or with a state to the last position's only.

        Where alignments are asked for, ``attn`` [B, T, S] comes from the last layer that ran, or
        from the `alignment_layer`-th of those.
        """
        x = self._embed(prev_output_tokens, incremental_state)
        cache = None if incremental_state is None else self._cache(incremental_state)
        if isinstance(cache, BeamCache):
            assert encoder_out is not None
            return self._step_beams(x, encoder_out, cache), {"attn": [None]}
        is_aligning = self.need_attn or alignment_layer is not None
        context = Context(cache=cache, alignments=[] if is_aligning else None)
        blocked = (prev_output_tokens == self.padding_idx)[:, None, None]
        if cache is None and not full_context_alignment:
            blocked = blocked | blocked.new_ones(x.size(1), x.size(1)).triu(1)
        # Asking whether anything is blocked would wait for the device.
        context.self_bias = attention_bias(blocked, x.dtype)
        pairs, gating = (encoder_out or {}).get("pairs"), None
        if encoder_out and "encoder_out" in encoder_out:
            pairs = self._add_source(context, encoder_out)
            if self.gates is not None and self.gates.by_sentence:
                gating = self._gating_of_hypotheses(encoder_out, cache)

        states = [x, *self.run_layers(x, context, pairs, gating)]
        x = self._finish(states[-1])
        alignment = None
        if context.alignments:
            place = -1 if alignment_layer is None else alignment_layer
            chosen = _alignment_at(place, context.alignments, gating)
            alignment = chosen[:, :, :alignment_heads].mean(2)
        return x, {"attn": [alignment], "inner_states": [s.transpose(0, 1) for s in states]}

    def _embed(self, tokens: Tensor, incremental_state: dict[str, Any] | None) -> Tensor:
        x = self.embed_tokens(tokens if incremental_state is None else tokens[:, -1:])
        x = x * self.embed_scale
        if self.project_in_dim is not None:
            x = self.project_in_dim(x)
        if self.embed_positions is not None:
            x = x + self.embed_positions(tokens, incremental_state=incremental_state)
        if self.layernorm_embedding is not None:
            x = self.layernorm_embedding(x)
        return self.dropout_module(x)

    def _add_source(self, context: Context, encoder_out: dict[str, Any]) -> Sequence[str] | None:
        """Put the encoder's output in `context`; return the pair of each hypothesis."""
        memory = encoder_out["encoder_out"][0].transpose(0, 1)
        padding = encoder_out["encoder_padding_mask"][0]
        sentences, pairs = encoder_out.get("sentences"), encoder_out.get("pairs")
        owners = list(range(len(memory))) if sentences is None else sentences.tolist()
        if context.cache is not None:
            context.cache.follow(owners, memory.device)
            padding = padding[context.cache.groups]
        elif sentences is not None:
            memory, padding = memory[sentences], padding[sentences]
        context.memory = memory
        context.memory_bias = attention_bias(padding[:, None, None], memory.dtype)
        return pairs if pairs is None or sentences is None else [pairs[each] for each in owners]

    def source_gating(self, encoder_out: dict[str, Any]) -> Gating | None:
        """Return the gates of each sentence that the encoder has read."""
        pairs, sentences = encoder_out.get("pairs"), len(encoder_out["encoder_padding_mask"][0])
        if isinstance(self.gates, InputGates):
            return self.gates.route(self.gate_rows(pairs, sentences), source_summaries(encoder_out))
        return self.gating(pairs, sentences)

    def _gating_of_hypotheses(
        self, encoder_out: dict[str, Any], cache: DecodingCache | None
    ) -> Gating:
        gating = (None if cache is None else cache.gating) or self.source_gating(encoder_out)
        assert gating is not None
        if cache is not None:
            cache.gating = gating
        owners = encoder_out.get("sentences")
        return gating if owners is None else gating.select(owners.cpu().numpy())

    def start_beam(
        self, encoder_out: dict[str, Any], incremental_state: dict[str, Any]
    ) -> BeamCache:
        """Prepare for a batch of one pair, whose search will advance the cache that it gets."""
        padding, memory = encoder_out["encoder_padding_mask"][0], encoder_out["encoder_out"][0]
        cache = BeamCache(padding, memory.dtype)
        self.set_incremental_state(incremental_state, "cache", cache)
        return cache

    def _step_beams(self, x: Tensor, encoder_out: dict[str, Any], cache: BeamCache) -> Tensor:
        """Map the newest tokens' embeddings [G * K, 1, C] to their features."""
        context = Context(
            self_bias=cache.start_step(x.dtype),
            memory=encoder_out["encoder_out"][0].transpose(0, 1),
            memory_bias=cache.memory_bias,
            cache=cache,
        )
        pairs = encoder_out["pairs"]
        if cache.gating is None and self.gates is not None:  # which is so only at the first step
            cache.gating = self.source_gating(encoder_out)
        beams = x.view(len(cache), -1, x.size(-1))
        if self.rows_of_weights is None:
            *_, beams = beams, *self._run(beams, context, cache.gating)
        else:
            pairs = pairs and pairs[: len(cache)]
            *_, beams = beams, *self.run_layers(beams, context, pairs, cache.gating)
        return self._finish(beams.reshape(x.shape))

    def _finish(self, x: Tensor) -> Tensor:
        x = x if self.layer_norm is None else self.layer_norm(x)
        return x if self.project_out_dim is None else self.project_out_dim(x)

    def _cache(self, incremental_state: dict[str, Any]) -> DecodingCache:
        if self.get_incremental_state(incremental_state, "cache") is None:
            self.set_incremental_state(incremental_state, "cache", DecodingCache())
        return self.get_incremental_state(incremental_state, "cache")

    def reorder_incremental_state(
        self, incremental_state: dict[str, Any], new_order: Tensor
    ) -> None:
        self._cache(incremental_state).reorder(new_order.clone())

    # The stock method asks every submodule, at every step; all of our state is in one place.
    reorder_incremental_state_scripting = reorder_incremental_state


def _alignment_at(place: int, alignments: list[Tensor], gating: Gating | None) -> Tensor:
    """Choose among the `alignments` of the layers that ran; with a `gating`, among each one's own.

    A sentence that has fewer layers than `place` asks for gives its nearest.
    """
    if gating is None or gating.kept is None:
        return alignments[place]
    own = [np.flatnonzero(row) for row in gating.kept[:, gating.kept.any(0)]]
    layers = [each[np.clip(place, -len(each), len(each) - 1)] for each in own]
    layer, sentence = upload(np.stack([layers, np.arange(len(own))]), alignments[0].device)
    return torch.stack(alignments)[layer, sentence]
