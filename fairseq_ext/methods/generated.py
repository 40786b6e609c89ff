"""Weights that are computed from other parameters, as other methods need to see them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager

from torch import Tensor, nn

ByIndex = Mapping[int, Tensor] | list[Tensor]


class WeightGenerator(nn.Module, ABC):
    """Computes a list of weights for each of its `rows`, such as languages."""

    method: str
    """Messages call the generator by this name."""
    rows: tuple[str, ...]

    @abstractmethod
    def generate(self, row: str) -> list[Tensor]:
        """Compute the weights of `row` afresh."""

    @abstractmethod
    def weights(self) -> ByIndex:
        """Return the weights that the model is to use now."""

    @abstractmethod
    def given(self, weights: Mapping[str, ByIndex]) -> AbstractContextManager[None]:
        """Have the model use these `weights` for each row, until the context ends."""


class Generated(nn.Module):
    """A torch parametrisation that stands for one generated weight, and holds no parameter."""

    def __init__(self, pool: WeightGenerator, index: int) -> None:
        super().__init__()
        self.source = pool, index  # in a tuple, so that it is not a submodule of each layer

    def right_inverse(self, weight: Tensor) -> tuple[()]:
        return ()

    def forward(self) -> Tensor:
        generator, index = self.source
        return generator.weights()[index]


def generated_names(model: nn.Module) -> dict[WeightGenerator, dict[int, str]]:
    """Find each generator, and the name that each of its weights has in `model`."""
    found: dict[WeightGenerator, dict[int, str]] = {}
    for path, module in model.named_modules():
        if isinstance(module, Generated):
            generator, index = module.source
            owner, _, attribute = f".{path}".removesuffix(".0").rpartition(".parametrizations.")
            found.setdefault(generator, {})[index] = f"{owner}.{attribute}".lstrip(".")
    return found
