"""The decoder, which runs over whole sentences or a step at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.methods.depth.gates import Gating
from fairseq_ext.methods.depth.routing import InputGates
from fairseq_ext.methods.host import upload
from fairseq_ext.nn.attention import attention_bias
from fairseq_ext.nn.beam_cache import BeamCache
from fairseq_ext.nn.cache import DecodingCache
from fairseq_ext.nn.config import OutputConfig, StackConfig
from fairseq_ext.nn.encoder import Encoded
from fairseq_ext.nn.layer import Context
from fairseq_ext.nn.output import output_layer
from fairseq_ext.nn.stack import Stack


class Decoded(NamedTuple):
    features: Tensor
    """This is the output layer's input, of shape [B, T, C]."""
    layers: list[Tensor]
    """This holds the first layer's input, and then each layer's output."""
    alignment: Tensor | None
    """On request, these are one layer's weights on the source, of shape [B, T, H, S]."""


class Decoder(Stack):
    def __init__(self, config: StackConfig, embed_tokens: nn.Embedding) -> None:
        super().__init__(config, embed_tokens)
        output = config.output or OutputConfig(width=config.width)
        self.output_scale = output.scale
        self.project_out_dim = None
        if output.width != config.width:
            self.project_out_dim = nn.Linear(config.width, output.width, bias=False)
            nn.init.xavier_uniform_(self.project_out_dim.weight)
        self._add_output(output)
        self._add_history()

    def _add_output(self, output: OutputConfig) -> None:
        self.output_projection = output_layer(output, self.embed_tokens)

    def decode(
        self,
        tokens: Tensor,
        source: Encoded | None = None,
        pairs: Sequence[str] | None = None,
        *,
        owners: Tensor | None = None,
        cache: DecodingCache | None = None,
        align_at: int | None = None,
        sees_future: bool = False,
    ) -> Decoded:
        """Read `tokens` [B, T], or only the last of them if a `cache` has seen the others.

        A `source` brings its own `pairs`. Row b translates its sentence ``owners[b]``, by default
        its b-th. `align_at` counts among the layers that run, and -1 is the last.
        """
        x, places = self._embed(tokens, only_last=cache is not None), range(tokens.size(1))
        blocked = (tokens == self.padding_idx)[:, None, None]
        if cache is None and not sees_future:
            blocked = blocked | blocked.new_ones(x.size(1), x.size(1)).triu(1)
        # Asking whether anything is blocked would wait for the device.
        bias = attention_bias(blocked, x.dtype)
        bias = self.embed_positions.bias_attention(bias, places[-x.size(1) :], places)
        context = Context(bias, cache=cache, alignments=None if align_at is None else [])
        gating = None
        if source is not None:
            pairs = _add_source(context, source, owners)
            if self.gates is not None and self.gates.by_sentence:
                gating = self._gating_of_hypotheses(source, owners, cache)
        layers = [x, *self.run_layers(x, context, pairs, gating)]
        alignment = None
        if align_at is not None and context.alignments:
            alignment = _alignment_at(align_at, context.alignments, gating)
        return Decoded(self._finish(layers[-1]), layers, alignment)

    def start(self, source: Encoded) -> BeamCache:
        """Begin a search, which calls `step` and advances the cache in turn."""
        cache = BeamCache(source)
        cache.gating = self.gating_for(source)
        return cache

    def step(self, tokens: Tensor, cache: BeamCache) -> Tensor:
        """Map the K hypotheses of G sentences [G * K, T] to their newest features [G * K, C]."""
        x = self._embed(tokens, only_last=True)
        beams, bias = x.view(len(cache), -1, x.size(-1)), cache.start_step(x.dtype)
        newest = cache.places[-beams.size(1) :]
        bias = self.embed_positions.bias_attention(bias, newest, cache.places)
        context = Context(bias, cache.encoded.states, cache.memory_bias, cache)
        *_, beams = beams, *self.run_layers(beams, context, cache.pairs, cache.gating)
        return self._finish(beams.flatten(0, 1))

    def gating_for(self, source: Encoded) -> Gating | None:
        """Return the gates of each sentence that the encoder has read."""
        sentences = len(source.states)
        if isinstance(self.gates, InputGates):
            return self.gates.route(self.gate_rows(source.pairs, sentences), source.summaries())
        return self.gating(source.pairs, sentences)

    def _gating_of_hypotheses(
        self, source: Encoded, owners: Tensor | None, cache: DecodingCache | None
    ) -> Gating:
        gating = (None if cache is None else cache.gating) or self.gating_for(source)
        assert gating is not None
        if cache is not None:
            cache.gating = gating
        return gating if owners is None else gating.select(owners.cpu().numpy())

    def _embed(self, tokens: Tensor, only_last: bool) -> Tensor:
        embeddings = self.embed_tokens(tokens[:, -1:] if only_last else tokens)
        return self._place(embeddings * self.embed_scale, tokens)

    def _finish(self, x: Tensor) -> Tensor:
        x = self._normalize(x)
        x = x if self.project_out_dim is None else self.project_out_dim(x)
        return x if self.output_scale == 1 else x * self.output_scale


def _add_source(context: Context, source: Encoded, owners: Tensor | None) -> Sequence[str] | None:
    """Put the `source` in `context`, and return the pair of each hypothesis."""
    memory, padding, pairs = source.states, source.padding, source.pairs
    sentences = list(range(len(memory))) if owners is None else owners.tolist()
    if context.cache is not None:
        context.cache.follow(sentences, memory.device)
        padding = padding[context.cache.groups]
    elif owners is not None:
        memory, padding = memory[owners], padding[owners]
    context.memory = memory
    context.memory_bias = attention_bias(padding[:, None, None], memory.dtype)
    return pairs if pairs is None or owners is None else [pairs[each] for each in sentences]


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
