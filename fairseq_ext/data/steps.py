"""A dataset whose each item is one batch from every domain."""

from collections.abc import Mapping
from typing import Protocol, TypedDict

import numpy as np
from fairseq.data import FairseqDataset
from torch import Tensor

from fairseq_ext.data.sampling import epoch_sample


class BatchSource(Protocol):
    """A step needs this much of a domain."""

    batch_size: int

    def examples(self, split: str) -> tuple[Tensor, Tensor]: ...
    def prepare(self, inputs: Tensor, rng: np.random.Generator | None) -> Tensor: ...


class DomainBatches(TypedDict, total=False):
    """The inputs and the targets are by domain, and lack a domain that has run out."""

    net_input: dict[str, Tensor]
    target: dict[str, Tensor]
    ntokens: int


class Steps(FairseqDataset):
    """An epoch is one pass over the domain with the most batches.

    With a `seed`, the others go round and round, shuffled. Without, each example comes once.
    """

    def __init__(
        self,
        domains: Mapping[str, BatchSource],
        split: str,
        seed: int | None,
        augment: bool = False,
    ) -> None:
        self.domains, self.seed, self.augment = domains, seed, augment
        self.examples = {name: domain.examples(split) for name, domain in domains.items()}
        counts = (-(-len(self.examples[n][1]) // each.batch_size) for n, each in domains.items())
        self.sizes = np.ones(max(counts), dtype=np.int64)
        self.set_epoch(1)

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.orders = epoch, {}
        for name, (_, targets) in self.examples.items():
            size, quota = len(targets), len(self) * self.domains[name].batch_size
            self.orders[name] = (
                np.arange(size)
                if self.seed is None
                else epoch_sample(size, quota, epoch, [self.seed])
            )

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> DomainBatches:
        step: DomainBatches = {"net_input": {}, "target": {}, "ntokens": 1}
        for name, (inputs, targets) in self.examples.items():
            domain = self.domains[name]
            chosen = self.orders[name][index * domain.batch_size :][: domain.batch_size]
            if len(chosen):
                rng = np.random.default_rng((self.seed or 0, self.epoch, index))
                step["net_input"][name] = domain.prepare(
                    inputs[chosen], rng if self.augment else None
                )
                step["target"][name] = targets[chosen]
        return step

    def collater(self, samples: list[DomainBatches]) -> DomainBatches:
        return samples[0] if samples else {}

    def batch_by_size(self, indices: np.ndarray, *_: object, **limits: object) -> list[np.ndarray]:
        return list(indices[:, None])

    def size(self, index: int) -> int:
        return 1

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return self.sizes[indices]
