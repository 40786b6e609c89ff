"""Multi-head attention, batch first, on fairseq's parameters."""

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from fairseq_ext.models.dropout import Dropout


def attention_bias(blocked: Tensor, dtype: torch.dtype) -> Tensor:
    """Return 0 where attention is allowed, and elsewhere a huge but finite negative number."""
    if dtype != torch.float64 and torch.is_autocast_enabled(blocked.device.type):
        dtype = torch.get_autocast_dtype(blocked.device.type)  # a later cast would overflow
    return torch.zeros_like(blocked, dtype=dtype).masked_fill_(blocked, torch.finfo(dtype).min / 2)


class Attention(MultiheadAttention):
    """Has the stock names and initial values, so checkpoints pass both ways.

    The projections and the attention proper are apart, so that decoding can cache between them.
    B sentences, T queries, S keys, H heads of width D, C = H * D.
    """

    def __init__(self, width: int, heads: int, dropout: float, memory_width: int) -> None:
        super().__init__(width, heads, kdim=memory_width, vdim=memory_width)
        self.dropout_module = Dropout(dropout, module_name="MultiheadAttention")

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
        return tuple(
            linear(x, each.weight, each.bias).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
            for each in projections
        )

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor | None,
        need_weights: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """Return softmax(Q K^T / sqrt(D) + bias) V as [B, T, C], and its weights [B, H, T, S].

        Without `need_weights` it gives None for them, and torch's fused kernels never hold them.
        """
        rate, weights = self.dropout_module.rate, None
        # The CPU's kernel has no dropout, and torch's fallback keeps fp32 copies of everything.
        if need_weights or (rate and queries.is_cpu):
            weights = self._weights(queries, keys, bias)
            mixed = self.dropout_module(weights) @ values
        else:
            bias = None if bias is None else bias.to(queries.dtype)
            mixed = scaled_dot_product_attention(queries, keys, values, bias, dropout_p=rate)
        return self.out_proj(mixed.transpose(1, 2).flatten(2)), weights if need_weights else None

    def _weights(self, queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
        scores = (queries * self.scaling) @ keys.transpose(-1, -2)
        # The kernel sums in fp32 whatever its input.
        return (scores if bias is None else scores + bias).softmax(-1).to(queries.dtype)
