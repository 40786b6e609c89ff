"""Batches drawn at random from a dataset, apart from the order of training."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch import Tensor

from fairseq_ext.data.batch import Batch
from fairseq_ext.data.mixture import Mixture
from fairseq_ext.data.sampling import quotas
from fairseq_ext.text.languages import Pair

PADDING = 1  # in every fairseq dictionary

_COUNTED_TOKENS = 500_000


class Sampler:
    """Draws among `indices` of `dataset`, a pair as often as training does.

    A training batch holds sentences of one length, so it is a poor sample of the loss. These
    are spread evenly over the lengths, and come in several small batches to spare the padding.
    """

    def __init__(
        self,
        dataset: FairseqDataset,
        indices: np.ndarray,
        max_tokens: int | None,
        max_sentences: int | None,
    ) -> None:
        self.dataset, self.max_tokens, self.max_sentences = dataset, max_tokens, max_sentences
        self.indices = indices[np.argsort(self._lengths(indices), kind="stable")]
        lengths, chances = self._lengths(self.indices), self._chances()
        self._is_even = bool(np.allclose(chances, chances[0]))
        self._cumulative = np.cumsum(chances / chances.sum())
        self.mean_length = float(np.average(lengths, weights=chances))
        self._batch = min((max_tokens or np.inf) / self.mean_length, max_sentences or np.inf)

    def _lengths(self, indices: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(self.dataset.num_tokens_vec(indices))
        except NotImplementedError:
            return np.array([self.dataset.num_tokens(int(index)) for index in indices])

    def _chances(self) -> np.ndarray:
        temperature = self.dataset.temperature if isinstance(self.dataset, Mixture) else None
        if temperature is None or temperature == 1:
            return np.ones(len(self.indices))
        sizes = np.diff(self.dataset.starts)
        shares = np.array(quotas(sizes.tolist(), temperature, 10**9))
        owners, _ = self.dataset.locate(self.indices)
        return shares[owners] / sizes[owners]

    def by_pair(self) -> Iterator[tuple[Pair, "Sampler"]]:
        owners, _ = self.dataset.locate(self.indices)
        for owner in np.unique(owners):
            own = self.indices[owners == owner]
            yield (
                self.dataset.pairs[owner],
                Sampler(self.dataset, own, self.max_tokens, self.max_sentences),
            )

    def draw(
        self, batches: float, rng: np.random.Generator, share: slice = slice(None)
    ) -> list[Batch]:
        """Draw as many sentences as that many training `batches` hold, or all that there are.

        Only this worker's `share` of them is returned.
        """
        count, chosen = max(1, round(batches * self._batch)), self.indices
        if count < len(chosen) or not self._is_even:
            strata = (np.arange(count) + rng.random(count)) / count
            chosen = chosen[np.searchsorted(self._cumulative, strata).clip(max=len(chosen) - 1)]
        if not len(chosen := np.ascontiguousarray(chosen[share])):
            return []
        longest = int(self._lengths(chosen).max())
        pieces = 2 if batches < 3 else 1
        groups = self.dataset.batch_by_size(
            chosen,
            max_tokens=self.max_tokens and max(self.max_tokens // pieces, longest),
            max_sentences=self.max_sentences and -(-self.max_sentences // pieces),
        )
        return [self.dataset.collater([self.dataset[int(i)] for i in group]) for group in groups]

    def count_tokens(self) -> dict[str, Counter[int]]:
        """Count the words in ``src_tokens``, ``prev_output_tokens`` and ``target`` of a sample."""
        sentences = min(len(self.indices), _COUNTED_TOKENS / self.mean_length)
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        for batch in self.draw(sentences / self._batch, np.random.default_rng(0)):
            for name, tokens in {**batch.get("net_input", {}), **batch}.items():
                if isinstance(tokens, Tensor) and tokens.dim() == 2 and tokens.dtype == torch.long:
                    counts[name].update(tokens[tokens != PADDING].tolist())
        return counts
