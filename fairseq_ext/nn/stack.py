"""What the encoder and the decoder have in common: embeddings, layers, and a final norm."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fairseq_ext.errors import UserError
from fairseq_ext.methods.depth.gates import Gates, Gating
from fairseq_ext.methods.host import upload
from fairseq_ext.methods.residuals import LayerHistory
from fairseq_ext.nn.compiled import run_compiled
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.dropout import Dropout
from fairseq_ext.nn.layer import Context, Layer
from fairseq_ext.nn.output import without_bias
from fairseq_ext.nn.positions import POSITIONS
from fairseq_ext.nn.rows import RowsOfWeights, row_names
from fairseq_ext.nn.skipping import Step, drop_layers, plan_steps

Result = TypeVar("Result")


class Stack(nn.Module):
    """A method sets `gates` or `rows_of_weights` once the stack is built."""

    def __init__(self, config: StackConfig, embed_tokens: nn.Embedding) -> None:
        nn.Module.__init__(self)  # not super(), so that a subclass can have a base of fairseq's
        self.config = config
        self.padding_idx, self.layerdrop = config.padding_index, config.layerdrop
        self.register_buffer("version", torch.tensor([3.0]))  # of fairseq's layout of weights
        self.dropout_module = Dropout(config.dropout)
        self.embed_tokens = embed_tokens
        self.embed_scale = math.sqrt(config.width) if config.scales_embeddings else 1.0
        self.embed_positions = POSITIONS[config.positions](config)
        self.layernorm_embedding = config.make_norm() if config.normalizes_embeddings else None
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.layer_norm = config.make_norm(config.final_norm) if config.final_norm else None
        self.output_projection: nn.Linear | None = None
        self.history: LayerHistory | None = None
        self.gates: Gates | None = None
        self.rows_of_weights: RowsOfWeights | None = None
        self.default_pair: str | None = None
        """This pair is used when a caller names none."""
        self.compiles_layers = False
        """If set, training runs the layers through ``torch.compile``."""

    def _add_history(self) -> None:
        """A subclass chooses the moment, as stored optimisers know parameters by their order."""
        if self.config.residual == "dlcl":
            self.history = LayerHistory(len(self.layers), self.config.make_norm)

    def each_layer(self) -> list[Layer]:
        return cast(list[Layer], list(self.layers))

    def max_positions(self) -> int:
        return self.config.max_positions

    def logits(self, features: Tensor) -> Tensor:
        """Map the last stack's `features` [..., C] to a score for each word, as [..., V]."""
        assert self.output_projection is not None
        return self.output_projection(features)

    def through(self, head: Callable[[Tensor, Tensor], Result], features: Tensor) -> Result:
        """Give `features` and the output matrix to a `head`, which takes the place of `logits`."""
        assert self.output_projection is not None
        return head(*without_bias(features, self.output_projection))

    def gating(self, pairs: Sequence[str] | None, sentences: int) -> Gating | None:
        """Return each sentence's gates, given its pair; a model of one row needs no `pairs`."""
        return None if self.gates is None else self.gates(self.gate_rows(pairs, sentences))

    def gate_rows(self, pairs: Sequence[str] | None, sentences: int) -> Sequence[str]:
        """Name the row of gates of each sentence."""
        assert self.gates is not None
        known, pairs = self.gates.names, pairs or self._default_pairs(sentences)
        if not pairs and len(known) == 1:
            return known * sentences
        names = row_names(pairs, self.config.gates_by)
        if len(names) != sentences or not all(map(self.gates.rows.knows, names.names)):
            raise UserError(f"`pairs` must name each sentence's pair, among {', '.join(known)}")
        return names

    def _default_pairs(self, sentences: int) -> list[str]:
        return [] if self.default_pair is None else [self.default_pair] * sentences

    def _place(self, embedded: Tensor, tokens: Tensor) -> Tensor:
        """Turn the scaled embeddings of `tokens` [B, T], or of the last, into the layers' input."""
        x = self.embed_positions(embedded, tokens)
        if self.layernorm_embedding is not None:
            x = self.layernorm_embedding(x)
        return self.dropout_module(x)

    def _normalize(self, x: Tensor) -> Tensor:
        return x if self.layer_norm is None else self.layer_norm(x)

    def run_layers(
        self, x: Tensor, context: Context, pairs: Sequence[str] | None, gating: Gating | None = None
    ) -> Iterable[Tensor]:
        """Give x [B, T, C] as it is after each layer. The `gating` is by default the pairs'."""
        gating, weights = gating or self.gating(pairs, len(x)), self.rows_of_weights
        if weights is None:
            return self._run(x, context, gating)
        rows = weights.rows(pairs or self._default_pairs(len(x)))
        if not rows:
            raise UserError("`pairs` must name each sentence's pair")
        if len(rows.names) == 1:
            weights.select(rows.names[0])
            return self._run(x, context, gating)
        if context.cache is not None:
            raise UserError("these pairs have different weights: decode one pair at a time")
        context.alignments, outputs = None, []
        groups = [np.flatnonzero(rows.ids == index) for index in range(len(rows.names))]
        for row, group in zip(rows.names, groups, strict=True):
            weights.select(row)
            own, gates = upload(group, x.device), gating and gating.select(group)
            outputs.append(list(self._run(x.index_select(0, own), context.select(own), gates)))
        order = upload(np.concatenate(groups).argsort(), x.device)
        return [torch.cat(parts).index_select(0, order) for parts in zip(*outputs, strict=True)]

    def _run(self, x: Tensor, context: Context, gating: Gating | None) -> Iterator[Tensor]:
        steps = self._plan(x, context, gating)
        remember = None if self.history is None else partial(self.history, [])
        x = remember(x) if remember else x
        for layer, step in zip(self.each_layer(), steps, strict=True):
            x = step(layer, x, context)
            x = remember(x) if remember else x
            yield x

    def _plan(self, x: Tensor, context: Context, gating: Gating | None) -> list[Step]:
        steps: list[Step] = [self._call] * len(self.layers)
        if gating is not None:
            can_split = context.cache is None and context.alignments is None
            # Off the CPU, reading a gate would mean waiting for the device.
            can_read_gates = x.is_cpu and not self.compiles_layers
            steps = plan_steps(self._call, gating, x, can_split, can_read_gates)
        return drop_layers(steps, self.layerdrop) if self.training and self.layerdrop else steps

    def _call(self, layer: Layer, x: Tensor, context: Context, *gate: Tensor) -> Tensor:
        run: Callable[..., Tensor] = layer
        if self.training and self.compiles_layers:
            run = partial(run_compiled, layer, has_gates=self.gates is not None)
        if not (self.training and self.config.recomputes_activations):
            return run(x, context, *gate)
        offloads = self.config.offloads_activations
        with torch.autograd.graph.save_on_cpu(x.is_cuda) if offloads else nullcontext():
            return checkpoint(run, x, context, *gate, use_reentrant=False)
