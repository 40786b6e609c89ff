"""One Transformer layer, for either stack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from fairseq_ext.methods.residuals import Shift
from fairseq_ext.nn.attention import Attention
from fairseq_ext.nn.cache import DecodingCache
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.dropout import Dropout
from fairseq_ext.nn.feed_forward import ACTIVATIONS, FEED_FORWARDS


@dataclass
class Context:
    """What a layer sees beside its input."""

    self_bias: Tensor | None = None  # [B, 1 or H, 1 or T, T]
    memory: Tensor | None = None  # [B, S, C]
    memory_bias: Tensor | None = None  # [B, 1, 1, S]
    cache: DecodingCache | None = None
    alignments: list[Tensor] | None = None  # collects each layer's weights on the source

    def select(self, sentences: Tensor) -> "Context":
        def pick(tensor: Tensor | None) -> Tensor | None:
            if tensor is None or len(tensor) == 1:  # it serves all sentences
                return tensor
            return tensor.index_select(0, sentences)

        return replace(
            self,
            self_bias=pick(self.self_bias),
            memory=pick(self.memory),
            memory_bias=pick(self.memory_bias),
        )


class Layer(nn.Module):
    """Its branches are self-attention, attention on any source, and a feed-forward block.

    With gate z, each branch f gives x + z * dropout(f(norm(x))) in pre-norm, and
    norm(alpha x + z * dropout(f(x))) in post-norm, where only DeepNorm's alpha is not 1. Fixup
    scales each f and shifts inside it. A layer that `is_gated_whole` gives x + z * (layer(x) - x)
    instead.
    """

    final_layer_norm: nn.Module
    # The feed-forward block builds those of these that it uses.
    fc1: nn.Linear
    fc1_linear: nn.Linear
    fc2: nn.Linear
    activation_shift: Shift
    fc2_shift: Shift

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.normalize_before = config.normalize_before
        self.self_attn = Attention(config, config.width)
        self.self_attn_layer_norm = config.make_norm()
        self.encoder_attn = None
        if config.memory_width is not None:
            self.encoder_attn = Attention(config, config.memory_width)
            self.encoder_attn_layer_norm = config.make_norm()
        self.feed_forward = block = FEED_FORWARDS[config.feed_forward]
        parts = block.matrices(config) | {"final_layer_norm": config.make_norm()} | block.scalars()
        for name, part in parts.items():
            self.add_module(name, part)
        self.uncut_ffn = config.ffn_width
        self.activation = ACTIVATIONS[config.activation]
        self.activation_dropout: nn.Module = Dropout(config.activation_dropout)
        self.dropout: nn.Module = Dropout(config.dropout)
        self.is_gated_whole = False
        self.residual_scale = 1.0
        self.branch_scales = None
        if config.residual == "fixup":
            self.branch_scales = nn.Parameter(torch.ones(len(self.branches())))

    def forward(self, x: Tensor, context: Context, gate: Tensor | None = None) -> Tensor:
        """Map x [B, T, C] to the same shape, under each sentence's `gate` [B, 1, 1]."""
        if gate is not None and self.is_gated_whole:
            return x.lerp(self.forward(x, context).to(x.dtype), gate.to(x.dtype))
        for index, (norm, branch) in enumerate(self.branches()):
            y = self._scaled(branch(norm(x) if self.normalize_before else x, context), index)
            x = self._residual(x)
            x = x + y if gate is None else torch.addcmul(x, y, gate)
            if not self.normalize_before:
                x = norm(x)
        return x

    def _scaled(self, y: Tensor, branch: int) -> Tensor:
        y = self.dropout(y)
        return y if self.branch_scales is None else y * self.branch_scales[branch]

    @torch.no_grad()
    def slope_when_closed(self, x: Tensor, context: Context) -> Tensor:
        """Return d output / dz at z = 0, for a layer that `vanishes_when_closed`."""
        if self.is_gated_whole:
            return self(x, context) - x
        first, *others = (
            self._scaled(branch(norm(x), context), index)
            for index, (norm, branch) in enumerate(self.branches())
        )
        return sum(others, first)

    @property
    def vanishes_when_closed(self) -> bool:
        """A post-norm layer with a gate on each branch does not: it still applies its norms."""
        return self.normalize_before or self.is_gated_whole

    def closed(self, x: Tensor) -> Tensor:
        """Return the output at z = 0."""
        if not self.vanishes_when_closed:
            for norm, _ in self.branches():
                x = norm(self._residual(x))
        return x

    @cached_property
    def skippable_parameters(self) -> list[nn.Parameter]:
        """These are the parameters that the layer does not use when it is closed."""
        named = self.named_parameters()
        return [each for name, each in named if self.vanishes_when_closed or "norm" not in name]

    def _residual(self, x: Tensor) -> Tensor:
        return x if self.residual_scale == 1 else x * self.residual_scale

    def attentions(self) -> dict[str, Attention]:
        found = {"self_attn": self.self_attn, "encoder_attn": self.encoder_attn}
        return {name: each for name, each in found.items() if each is not None}

    def branches(self) -> list[tuple[nn.Module, Callable[[Tensor, Context], Tensor]]]:
        branches = [(self.self_attn_layer_norm, self._attend_to_self)]
        if self.encoder_attn is not None:
            branches.append((self.encoder_attn_layer_norm, self._attend_to_source))
        return [*branches, (self.final_layer_norm, self._feed_forward)]

    def _attend_to_self(self, x: Tensor, context: Context) -> Tensor:
        queries, keys, values = self.self_attn.queries_keys_and_values(x)
        if context.cache is not None:
            keys, values = context.cache.extend(self.self_attn, keys, values)
        bias = context.self_bias
        if bias is not None and bias.size(1) > self.self_attn.num_heads:  # some are pruned
            bias = torch.stack([bias[:, head] for head in self.self_attn.head_numbers], 1)
        return self.self_attn(queries, keys, values, bias, need_weights=False)[0]

    def _attend_to_source(self, x: Tensor, context: Context) -> Tensor:
        attention, memory, cache = self.encoder_attn, context.memory, context.cache
        assert attention is not None and memory is not None
        if cache is None:
            keys, values = attention.keys_and_values(memory)
        else:
            keys, values = cache.source(attention, lambda: attention.keys_and_values(memory))
        # In a beam, the hypotheses of one sentence ask as if they were its positions.
        queries = attention.queries(x.reshape(len(keys), -1, x.size(-1)))
        is_aligning = context.alignments is not None
        y, weights = attention(queries, keys, values, context.memory_bias, is_aligning)
        if context.alignments is not None:
            context.alignments.append(
                weights.transpose(1, 2).flatten(0, 1).unflatten(0, x.shape[:2])
            )
        return y.view_as(x)

    def _feed_forward(self, x: Tensor, context: Context) -> Tensor:
        return self.feed_forward(self, x)
