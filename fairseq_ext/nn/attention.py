"""Multi-head attention."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.backends import cuda
from torch.nn.functional import linear, scaled_dot_product_attention

from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.dropout import Dropout

_SHORT = 40  # positions times heads, up to which the CPU is faster with the heads side by side


def attention_bias(blocked: Tensor, dtype: torch.dtype) -> Tensor:
    """Return 0 where attention is allowed, and elsewhere a huge but finite negative number."""
    if dtype != torch.float64 and torch.is_autocast_enabled(blocked.device.type):
        dtype = torch.get_autocast_dtype(blocked.device.type)  # a later cast would overflow
    return torch.zeros_like(blocked, dtype=dtype).masked_fill_(blocked, torch.finfo(dtype).min / 2)


class Attention(nn.Module):
    """T queries attend to S keys, which come from a memory of the width `memory_width`.

    The projections and the attention proper are apart, so that decoding can cache between them.
    """

    def __init__(self, config: StackConfig, memory_width: int) -> None:
        super().__init__()
        self.embed_dim, self.head_dim = config.width, config.head_width
        self.uncut_heads = config.heads
        self.head_numbers = list(range(config.heads))
        """These are the heads that pruning has left."""
        self.scaling = config.attention_scale or config.head_width**-0.5
        self.dropout_module = Dropout(config.attention_dropout)
        inner, biased = config.heads * config.head_width, config.has_biases
        self.k_proj = nn.Linear(memory_width, inner, biased)
        self.v_proj = nn.Linear(memory_width, inner, biased)
        self.q_proj = nn.Linear(config.width, inner, biased)
        self.out_proj = nn.Linear(inner, config.width, biased)
        # Projections of one shape start as the thirds of a single Xavier matrix would.
        gain = 1 / math.sqrt(2) if memory_width == config.width else 1.0
        for projection in (self.k_proj, self.v_proj, self.q_proj):
            nn.init.xavier_uniform_(projection.weight, gain)
        nn.init.xavier_uniform_(self.out_proj.weight)
        if biased:
            nn.init.zeros_(self.out_proj.bias)

    @property
    def num_heads(self) -> int:
        return len(self.head_numbers)

    def queries(self, x: Tensor) -> Tensor:
        """Project x [B, T, C] to queries [B, H, T, D]."""
        return self._project(x, self.q_proj)[0]

    def keys_and_values(self, memory: Tensor) -> tuple[Tensor, ...]:
        """Project the memory [B, S, C] to keys and values, each [B, H, S, D]."""
        return self._project(memory, self.k_proj, self.v_proj)

    def queries_keys_and_values(self, x: Tensor) -> tuple[Tensor, ...]:
        """Project x [B, T, C] to queries, keys and values, each [B, H, T, D]."""
        return self._project(x, self.q_proj, self.k_proj, self.v_proj)

    def _project(self, x: Tensor, *projections: nn.Linear) -> tuple[Tensor, ...]:
        rows, shape = x.flatten(0, -2), (*x.shape[:-1], self.num_heads, self.head_dim)
        if torch.is_autocast_enabled(x.device.type):  # or each projection would keep its own cast
            rows = rows.to(torch.get_autocast_dtype(x.device.type))
        return tuple(
            linear(rows, each.weight, each.bias).view(shape).transpose(1, 2) for each in projections
        )

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor | None,
        need_weights: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """Return softmax(scaling Q K^T + bias) V as [B, T, C], and its weights [B, H, T, S].

        Without `need_weights` it gives None for them, and torch's fused kernels never hold them.
        """
        rate, weights = self.dropout_module.rate, None
        # The CPU's kernel has no dropout, and torch's fallback keeps fp32 copies of everything.
        # In bf16, that kernel's backward pass can take longer than the rest of an update.
        learns_in_bf16 = queries.requires_grad and queries.dtype == torch.bfloat16
        if need_weights or (queries.is_cpu and (rate or learns_in_bf16)):
            weights = self._weights(queries, keys, bias)
            mixed = (self.dropout_module(weights) @ values).transpose(1, 2)
        elif self.training and queries.is_cpu and _are_short(queries, keys):
            mixed = _attend_side_by_side(queries, keys, values, bias, self.scaling)
        else:
            bias = None if bias is None else bias.to(queries.dtype)
            mixed = _attend_fused(queries, keys, values, bias, rate, self.scaling).transpose(1, 2)
        return self.out_proj(mixed.flatten(2)), weights if need_weights else None

    def _weights(self, queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
        scores = (queries * self.scaling) @ keys.transpose(-1, -2)
        scores = scores if bias is None else scores + bias
        # The kernel sums in fp32 whatever its input, but the CPU's is slow on short rows of bf16.
        widens = scores.is_cpu and scores.dtype == torch.bfloat16
        return scores.softmax(-1, torch.float32 if widens else None).to(queries.dtype)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep torch from choosing cuDNN's kernel, unless the caller has left it no other.

    That kernel plans anew for each shape, and ours change with every batch and decoding step.
    """
    excludes = cuda.cudnn_sdp_enabled() and (
        cuda.math_sdp_enabled() or cuda.mem_efficient_sdp_enabled()  # flash takes no bias
    )
    if excludes:
        cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        if excludes:
            cuda.enable_cudnn_sdp(True)


def _attend_fused(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None,
    rate: float,
    scale: float,
) -> Tensor:
    # A graph cannot hold the switch, so `run_compiled` sets it around the whole layer.
    with nullcontext() if torch.compiler.is_compiling() else without_cudnn_attention():
        return scaled_dot_product_attention(queries, keys, values, bias, rate, scale=scale)


def _are_short(queries: Tensor, keys: Tensor) -> bool:
    if torch.compiler.is_compiling():  # one graph is to serve all lengths
        return False
    return queries.size(1) ** 2 * queries.size(2) * keys.size(2) <= _SHORT**2


def _attend_side_by_side(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float
) -> Tensor:
    """Treat the H heads as further positions of one head, which see only their own: [B, T, H, D].

    That is H times the arithmetic, but on short sentences the CPU's kernel spends its time on
    starting each head.
    """
    (sentences, heads, length, width), span = queries.shape, keys.size(2)
    apart = queries.new_full((heads, heads), -torch.inf).fill_diagonal_(0).repeat(length, span)
    if bias is not None:
        bias = bias.to(apart.dtype).view((1,) * (4 - bias.dim()) + bias.shape)
        each_key = bias.transpose(1, 2)[..., None].expand(-1, -1, -1, span, heads)
        apart = apart.view(length, heads, -1) + each_key.flatten(-2)
    queries, keys, values = (
        each.transpose(1, 2).reshape(sentences, 1, -1, width) for each in (queries, keys, values)
    )
    apart = apart.view(-1, 1, length * heads, span * heads)
    mixed = scaled_dot_product_attention(queries, keys, values, apart, scale=scale)
    return mixed.view(sentences, length, heads, width)
