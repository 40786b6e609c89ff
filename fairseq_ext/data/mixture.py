"""What a dataset needs to hold the sentences of several pairs, one pair after another."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fairseq_ext.data.batch import Batch
from fairseq_ext.data.sampling import epoch_sample, quotas
from fairseq_ext.methods.labels import Labels
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)


class Mixture:
    """With a temperature it is a training set: each epoch is sampled and batched afresh."""

    def mix(
        self, pairs: list[Pair], ends: Sequence[int], temperature: float | None, tell_model: bool
    ) -> None:
        self.pairs = pairs
        self.starts = np.array([0, *ends])
        self.temperature = temperature
        self.tell_model = tell_model
        self.epoch = 1

    def locate(self, ids: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the position of each sentence's pair in `pairs`, and its line in that pair."""
        owners = np.searchsorted(self.starts, np.asarray(ids), side="right") - 1
        return owners, np.asarray(ids) - self.starts[owners]

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return self.temperature is None

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def place(self, index: int) -> str:
        """Name a sentence as a user would look for it."""
        owner, line = self.locate(index)
        return f"number {line + 1} of {self.pairs[owner].label}"

    def _quotas(self, temperature: float) -> tuple[list[int], list[int]]:
        """Return how many sentences each pair has, and how many of them an epoch sees."""
        sizes = np.diff(self.starts).tolist()
        # Sampled evenly, an epoch is one pass over the largest pair.
        total = max(sizes) * len(sizes) if temperature == np.inf else sum(sizes)
        return sizes, quotas(sizes, temperature, total)

    def log_shares(self) -> None:
        if len(self.pairs) > 1 and self.temperature is not None:
            sizes, shares = self._quotas(self.temperature)
            listed = ", ".join(
                f"{pair.label} {share / sum(shares):.1%} (of the text: {size / sum(sizes):.1%})"
                for pair, size, share in zip(self.pairs, sizes, shares, strict=True)
            )
            logger.info("sampling shares of an epoch: %s", listed)

    def sample_epoch(self, temperature: float) -> np.ndarray:
        """Return this epoch's sentences, shuffled."""
        seed = np.random.randint(2**31)  # fairseq has seeded numpy, alike in every epoch
        sizes, shares = self._quotas(temperature)
        chosen = np.concatenate(
            [
                self.starts[i] + epoch_sample(sizes[i], shares[i], self.epoch, (seed, 0, i))
                for i in range(len(sizes))
            ]
        )
        np.random.default_rng((seed, self.epoch)).shuffle(chosen)
        return chosen

    def name_pairs(self, batch: Batch) -> None:
        """Add each sentence's pair to `batch`, and to the model's input if it reads them."""
        batch["pairs"] = Labels(list(map(str, self.pairs)), self.locate(batch["id"])[0])
        if self.tell_model:
            batch["net_input"]["pairs"] = batch["pairs"]
