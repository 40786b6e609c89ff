"""How a stack learns of the order of its tokens."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from fairseq_ext.methods.host import upload
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.embeddings import initialise_table


class Positions(nn.Module):
    """A kind of positions changes the embeddings, or self-attention. This one changes neither."""

    def __init__(self, config: StackConfig) -> None:
        nn.Module.__init__(self)  # not super(), which may be an embedding that needs sizes
        self.config = config

    @property
    def weights(self) -> Tensor:
        """This table holds what is added at each position, from the row after the padding's on."""
        return torch.zeros(_rows(self.config), self.config.width)

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        """Add positions to x, which embeds all `tokens` [B, T], or as [B, 1, C] only the last."""
        return x

    def bias_attention(self, bias: Tensor, queries: Sequence[int], keys: Sequence[int]) -> Tensor:
        """Add to the `bias` [B, 1 or H, 1 or Q, K] that all layers use in self-attention.

        `queries` and `keys` hold the place in its sentence of each of the Q queries and K keys.
        """
        return bias


class _Absolute(Positions):
    """Adds a row of a table to each embedding. Padding takes no position, and gets zeros."""

    def _added(self, table: Tensor, x: Tensor, tokens: Tensor) -> Tensor:
        padding = self.config.padding_index
        if x.size(1) < tokens.size(1):
            return x + table[padding + tokens.size(1)]
        is_word = tokens != padding
        return x + embedding(is_word.cumsum(1) * is_word + padding, table, padding)


class LearnedPositions(_Absolute, nn.Embedding):
    def __init__(self, config: StackConfig) -> None:
        nn.Embedding.__init__(self, _rows(config), config.width, config.padding_index)
        self.config = config
        initialise_table(self)

    @property
    def weights(self) -> Tensor:
        return self.weight

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:  # type: ignore[override]
        return self._added(self.weight, x, tokens)


class Sinusoids(_Absolute):
    """Row r is [sin(r w_i) for all i, cos(r w_i) for all i], with w_i = 10000^(-i / (C/2 - 1)).

    The table takes the type and the device of the embeddings, and grows with the input.
    """

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.register_buffer("_float_tensor", torch.zeros(1))  # fairseq's checkpoints have it
        self._exact = self._in_use = self._table(_rows(config))

    @property
    def weights(self) -> Tensor:
        return self._exact

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        rows, table = self.config.padding_index + 1 + tokens.size(1), self._in_use
        if rows > len(self._exact):
            self._exact = self._table(rows)
        if rows > len(table) or table.dtype != x.dtype or table.device != x.device:
            table = self._in_use = self._exact.to(x)
        return self._added(table, x, tokens)

    def _table(self, rows: int) -> Tensor:
        half = self.config.width // 2
        rates = (torch.arange(half, dtype=torch.float32) * -(math.log(10000) / (half - 1))).exp()
        angles = torch.arange(rows, dtype=torch.float32)[:, None] * rates
        table = pad(torch.cat([angles.sin(), angles.cos()], 1), (0, self.config.width % 2))
        table[self.config.padding_index] = 0
        return table


class MarianSinusoids(Sinusoids):
    """Position p, counted from 0, has the angles p w_i, with w_i = 10000^(-2i / C)."""

    def _table(self, rows: int) -> Tensor:
        width, first = self.config.width, self.config.padding_index + 1
        rates = 10000 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
        angles = torch.arange(rows - first)[:, None] * rates
        table = torch.cat([angles.sin(), angles.cos()[:, : width // 2]], 1).float()
        return pad(table, (0, 0, first, 0))


class RelativePositions(Positions):
    """Each head adds to its scores a learned number for the bucket of the distance (as T5 does).

    Half of the buckets serve the keys after the query, and half the others. One table
    [buckets, H] serves all layers, so it outlives any of them.
    """

    looks_ahead = True

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.weight = nn.Parameter(torch.empty(config.relative_buckets, config.heads))
        nn.init.normal_(self.weight, std=config.width**-0.5)
        count = config.relative_buckets // (1 + self.looks_ahead)
        buckets = _distance_buckets(count, config.relative_distance)
        ahead = buckets[1:] + count if self.looks_ahead else np.zeros_like(buckets[1:])
        self._by_offset = np.concatenate([buckets[::-1], ahead])

    def bias_attention(self, bias: Tensor, queries: Sequence[int], keys: Sequence[int]) -> Tensor:
        farthest = self.config.relative_distance
        offsets = (np.asarray(keys) - np.asarray(queries)[:, None]).clip(-farthest, farthest)
        buckets = upload(self._by_offset[offsets + farthest], bias.device)
        learned = embedding(buckets, self.weight).permute(2, 0, 1).contiguous()
        return bias + learned.to(bias.dtype)


class PastPositions(RelativePositions):
    """A decoder sees no later key, so all of its buckets serve the earlier ones."""

    looks_ahead = False


def _distance_buckets(count: int, farthest: int) -> np.ndarray:
    """Return the bucket of each distance from 0 to `farthest`.

    The first half of the buckets hold one distance each, and the others grow geometrically.
    """
    exact, distances = count // 2, torch.arange(farthest + 1)
    share = (distances[exact:] / exact).log() / math.log(farthest / exact)
    distances[exact:] = exact + (share * (count - exact)).long()
    return distances.clamp(max=count - 1).numpy()


POSITIONS: dict[str, type[Positions]] = {
    "none": Positions,
    "learned": LearnedPositions,
    "sinusoids": Sinusoids,
    "marian": MarianSinusoids,
    "relative": RelativePositions,
    "past": PastPositions,
}


def _rows(config: StackConfig) -> int:
    return config.padding_index + 1 + config.max_positions
