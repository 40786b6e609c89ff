"""The decoder."""

from collections.abc import Sequence
from typing import Any

from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerConfig, TransformerDecoderBase
from torch import Tensor, nn

from fairseq_ext.models.attention import attention_bias
from fairseq_ext.models.beam_cache import BeamCache
from fairseq_ext.models.cache import DecodingCache
from fairseq_ext.models.layer import Context, Layer
from fairseq_ext.models.stack import Stack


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
        pairs = (encoder_out or {}).get("pairs")
        if encoder_out and "encoder_out" in encoder_out:
            pairs = self._add_source(context, encoder_out)

        states = [x, *self.run_layers(x, context, pairs)]
        x = self._finish(states[-1])
        alignment = None
        if context.alignments:
            chosen = context.alignments[-1 if alignment_layer is None else alignment_layer]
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
        # Gates that are not yet committed would be read from the device at every step.
        cache.gating = cache.gating or self.gating(pairs, len(cache))
        beams = x.view(len(cache), -1, x.size(-1))
        if self.rows_of_weights is None:
            *_, beams = beams, *self._run(beams, context, cache.gating)
        else:
            *_, beams = beams, *self.run_layers(beams, context, pairs and pairs[: len(cache)])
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
