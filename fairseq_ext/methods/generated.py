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
    copies: int
    """The model holds each of its plain parameters so many times."""

    @abstractmethod
    def generate(self, row: str) -> list[Tensor]:
        """Compute the weights of `row` afresh."""

    @abstractmethod
    def weights(self) -> ByIndex:
        """Return the weights that the model is to use now."""

    @abstractmethod
    def given(self, weights: Mapping[str, ByIndex]) -> AbstractContextManager[None]:
        """Have the model use these `weights` for each row, until the context ends."""

    @abstractmethod
    def parameters_in_use(self) -> int:
        """Count the parameters that the weights need."""

    @abstractmethod
    def compact_state(self, prefix: str = "") -> dict[str, Tensor]:
        """Return a small state for inference, which `load_state_dict` takes like the whole one."""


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


def generators_of(model: nn.Module) -> dict[str, WeightGenerator]:
    return {
        name: each for name, each in model.named_children() if isinstance(each, WeightGenerator)
    }


def parameters_in_use(model: nn.Module) -> int:
    """Count a model's parameters; of a generator's, only those that a compact file holds."""
    generators = generators_of(model)
    named = model.named_parameters()
    plain = sum(each.numel() for name, each in named if name.partition(".")[0] not in generators)
    copies = max((each.copies for each in generators.values()), default=1)
    return plain * copies + sum(each.parameters_in_use() for each in generators.values())
