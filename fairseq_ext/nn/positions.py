"""Marian's fixed positions, which have other frequencies than fairseq's and count from 0."""

from typing import Any

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor


class MarianPositions(SinusoidalPositionalEmbedding):
    """Position p is [sin(p w_i) for all i, cos(p w_i) for all i], with w_i = 10000^(-2i / C)."""

    weights: Tensor

    def __init__(self, stock: SinusoidalPositionalEmbedding) -> None:
        super().__init__(stock.embedding_dim, stock.padding_idx, init_size=stock.padding_idx + 1)
        self.weights = self._table(len(stock.weights) - self.padding_idx - 1)

    def _table(self, positions: int) -> Tensor:
        """fairseq reads the first position from the row after that of the padding."""
        width = self.embedding_dim
        rates = 10000 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
        angles = torch.arange(positions)[:, None] * rates
        table = torch.cat([angles.sin(), angles.cos()[:, : width // 2]], 1).float()
        return torch.cat([table.new_zeros(self.padding_idx + 1, width), table])

    def forward(self, tokens: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.padding_idx + 1 + tokens.size(1) > len(self.weights):  # fairseq would use its own
            self.weights = self._table(tokens.size(1))
        return super().forward(tokens, *args, **kwargs)
