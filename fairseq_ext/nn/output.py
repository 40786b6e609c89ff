"""The output layer, and RoBERTa's head before it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from fairseq_ext.nn.config import OutputConfig

Head = Callable[[Tensor, Tensor], object]

_ALIGNMENT = 8  # GPUs multiply half-precision matrices fastest if their sides are multiples of this
_NEVER = -100.0  # as a bias: a probability that no sum notices, and a finite smoothed loss


def output_layer(
    config: OutputConfig, table: nn.Embedding, always_draws: bool = False
) -> nn.Linear:
    """Build the layer that scores the words of `table`.

    With `always_draws`, tying does not change which random numbers later weights get.
    """
    width = table.embedding_dim if config.is_tied else config.width
    output = nn.Linear(width, table.num_embeddings, bias=False)
    if always_draws or not config.is_tied:
        nn.init.normal_(output.weight, std=width**-0.5)
    if config.is_tied:
        output.weight = table.weight
    if config.has_bias:
        output.bias = nn.Parameter(torch.zeros(table.num_embeddings))
    elif config.shuns_padding:
        bias = torch.zeros(table.num_embeddings)
        bias[table.padding_idx] = _NEVER
        del output.bias
        output.register_buffer("bias", bias, persistent=False)
    return output


def without_bias(features: Tensor, output: nn.Linear) -> tuple[Tensor, Tensor]:
    """Return features [..., C] and a matrix [V, C] whose product is the logits.

    Any bias becomes one more column of the matrix, and the features gain a constant 1.
    """
    if output.bias is None:
        return features, output.weight
    column = pad(output.bias[:, None], (0, _ALIGNMENT - 1))
    return pad(features, (0, _ALIGNMENT), value=1), torch.cat([output.weight, column], 1)


class MaskedHead(nn.Module):
    """Maps features [..., C] to norm(gelu(dense(features))), as RoBERTa does before its output."""

    def __init__(self, width: int, norm: nn.Module) -> None:
        super().__init__()
        self.dense = nn.Linear(width, width)
        self.layer_norm = norm

    def forward(self, features: Tensor) -> Tensor:
        return self.layer_norm(gelu(self.dense(features)))
