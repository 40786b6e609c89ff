"""What a domain must say about itself."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

DOMAINS: dict[str, type["Domain"]] = {}

_HELD_OUT = 10  # one training example in so many


class Domain(ABC):
    """``class Mine(Domain, key="mine")`` makes ``--domains mine=PATH`` work.

    The defaults are those of a classifier.
    """

    outputs = 1
    """This count of classes or words is stored, so that the network is rebuilt without the data."""
    batch_size = 32
    metric = "error"

    def __init_subclass__(cls, key: str, **options: Any) -> None:
        super().__init_subclass__(**options)
        DOMAINS[key] = cls

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    @abstractmethod
    def network(outputs: int) -> nn.Module:
        """A submodule called ``output`` is never shared."""

    @abstractmethod
    def examples(self, split: str) -> tuple[Tensor, Tensor]:
        """Return the inputs [N, ...] and targets [N, ...] of ``train``, ``valid`` or ``test``."""

    def prepare(self, inputs: Tensor, rng: np.random.Generator | None) -> Tensor:
        """Turn a batch into the network's input. In training an `rng` may augment it."""
        return inputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the mean loss over the batch."""
        return cross_entropy(outputs.flatten(0, -2), targets.flatten())

    def score(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the mean over the batch of what `summarise` turns into the metric."""
        return 100 * (outputs.argmax(-1) != targets).float().mean()

    def summarise(self, mean_score: float) -> float:
        return mean_score


def hold_out(split: str, count: int) -> Tensor:
    """Return the indices of ``train`` or ``valid`` among `count` examples, alike in every run."""
    order = torch.from_numpy(np.random.default_rng(0).permutation(count))
    held = max(1, count // _HELD_OUT)
    return order[:held] if split == "valid" else order[held:]
