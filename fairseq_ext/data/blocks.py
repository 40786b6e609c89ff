"""Blocks of monolingual text in several languages as one dataset."""

from collections.abc import Sequence

import numpy as np
import torch
from fairseq.data import (
    BaseWrapperDataset,
    ConcatDataset,
    Dictionary,
    FairseqDataset,
    MaskTokensDataset,
)
from torch import Tensor

from fairseq_ext.data.batch import Batch, Example
from fairseq_ext.data.mixture import Mixture
from fairseq_ext.formats.description import MASK
from fairseq_ext.text.languages import Pair


class BlocksDataset(Mixture, ConcatDataset):
    """`parts` are fairseq's datasets for language modelling, one for each of `pairs`."""

    def __init__(
        self,
        parts: list[FairseqDataset],
        pairs: list[Pair],
        temperature: float | None,
        tell_model: bool,
    ) -> None:
        super().__init__(parts)
        self.mix(pairs, self.cumulative_sizes, temperature, tell_model)

    def __getitem__(self, index: int) -> Example:
        return super().__getitem__(index) | {"id": index}

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        for part in self.datasets:
            part.set_epoch(epoch)

    def ordered_indices(self) -> np.ndarray:
        everything = np.arange(len(self))
        chosen = everything if self.temperature is None else self.sample_epoch(self.temperature)
        return chosen[np.argsort(self.sizes[chosen], kind="stable")]

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return self.sizes[indices]

    def collater(self, samples: list[Example]) -> Batch:
        batch = self.datasets[0].collater(samples)
        if batch:
            self.name_pairs(batch)
        return batch


class _Text(BaseWrapperDataset):
    def __getitem__(self, index: int) -> Tensor:
        return self.dataset[index]["target"]


class MaskedBlocks(BaseWrapperDataset):
    """Hides tokens afresh in each epoch. The target is padding wherever nothing is hidden."""

    def __init__(
        self,
        blocks: FairseqDataset,
        dictionary: Dictionary,
        opening: Sequence[str] = (),
        **masking: float,
    ) -> None:
        """The `opening` stands before each block, and is never hidden."""
        super().__init__(blocks)
        self.opening = torch.tensor([dictionary.index(each) for each in opening], dtype=torch.long)
        self.pad, self.mask = dictionary.pad(), dictionary.index(MASK)
        self.inputs, self.targets = (
            MaskTokensDataset(_Text(blocks), dictionary, self.pad, self.mask, as_target, **masking)
            for as_target in (False, True)
        )

    def set_epoch(self, epoch: int) -> None:
        self.inputs.set_epoch(epoch)
        self.targets.set_epoch(epoch)

    def __getitem__(self, index: int) -> Example:
        source = torch.cat([self.opening, self.inputs[index]])
        target = torch.cat([torch.full_like(self.opening, self.pad), self.targets[index]])
        return {"id": index, "source": source, "target": target}

    @property
    def sizes(self) -> np.ndarray:
        return self.dataset.sizes + len(self.opening)

    def num_tokens(self, index: int) -> int:
        return self.dataset.num_tokens(index) + len(self.opening)

    size = num_tokens

    def collater(self, samples: list[Example]) -> Batch:
        batch = self.dataset.collater(samples)
        if batch:
            tokens, target = batch["net_input"]["src_tokens"], batch["target"]
            if (target == self.pad).all():  # a tiny batch, whose mean loss would be 0 / 0
                first = len(self.opening)
                target[0, first] = tokens[0, first]
                tokens[0, first] = self.mask
            batch["ntokens"] = int((target != self.pad).sum())
        return batch
