"""The feed-forward block of a layer, and its activations."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, relu, silu

from fairseq_ext.methods.residuals import Shift
from fairseq_ext.nn.config import StackConfig

Map = Callable[[Tensor], Tensor]


class Holder(Protocol):
    """The layer that holds a block's modules."""

    activation: Map
    activation_dropout: nn.Module
    fc1: nn.Linear
    fc1_linear: nn.Linear
    fc2: nn.Linear
    activation_shift: Shift
    fc2_shift: Shift


class FeedForward:
    """Maps x [..., C] to fc2(dropout(activation(fc1(x)))).

    A block builds its modules and the layer holds them, since checkpoints have ``layers.0.fc1``.
    """

    def matrices(self, config: StackConfig) -> dict[str, nn.Module]:
        return {
            "fc1": nn.Linear(config.width, config.ffn_width, config.has_biases),
            "fc2": nn.Linear(config.ffn_width, config.width, config.has_biases),
        }

    def scalars(self) -> dict[str, nn.Module]:
        return {}

    def __call__(self, layer: Holder, x: Tensor) -> Tensor:
        return layer.fc2(layer.activation_dropout(layer.activation(layer.fc1(x))))


class ShiftedFeedForward(FeedForward):
    """Fixup's block, which adds a learned scalar before the activation and before fc2."""

    def scalars(self) -> dict[str, nn.Module]:
        return {"activation_shift": Shift(), "fc2_shift": Shift()}

    def __call__(self, layer: Holder, x: Tensor) -> Tensor:
        hidden = layer.activation(layer.activation_shift(layer.fc1(x)))
        return layer.fc2(layer.fc2_shift(layer.activation_dropout(hidden)))


class GatedFeedForward(FeedForward):
    """Its hidden units are activation(fc1(x)) * fc1_linear(x) (Shazeer, 2020)."""

    def matrices(self, config: StackConfig) -> dict[str, nn.Module]:
        linear = nn.Linear(config.width, config.ffn_width, config.has_biases)
        return super().matrices(config) | {"fc1_linear": linear}

    def __call__(self, layer: Holder, x: Tensor) -> Tensor:
        hidden = layer.activation(layer.fc1(x)) * layer.fc1_linear(x)
        return layer.fc2(layer.activation_dropout(hidden))


FEED_FORWARDS = {"plain": FeedForward(), "shifted": ShiftedFeedForward(), "glu": GatedFeedForward()}


def _gelu_in_fp32(x: Tensor) -> Tensor:
    return gelu(x.float()).to(x.dtype)


def _gelu_by_tanh(x: Tensor) -> Tensor:
    """It is written out because torch's own kernel rounds otherwise than fairseq does."""
    return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


def _squared_relu(x: Tensor) -> Tensor:
    return relu(x) ** 2


def _unchanged(x: Tensor) -> Tensor:
    return x


ACTIVATIONS: dict[str, Map] = {
    "relu": relu,
    "relu_squared": _squared_relu,
    "gelu": _gelu_in_fp32,
    "gelu_accurate": _gelu_by_tanh,
    "gelu_fast": _gelu_by_tanh,
    "swish": silu,
    "tanh": torch.tanh,
    "linear": _unchanged,
}
