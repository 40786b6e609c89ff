"""``--eval-bleu-sentences``: the lines of a validation set that are translated."""

from typing import Any

import numpy as np

from fairseq_ext.data.batch import Batch, Example
from fairseq_ext.data.pairs import PairsDataset


class PairsWithBleuSubset(PairsDataset):
    """A batch tells under ``for_bleu`` which of its sentences belong to the subset.

    The subset is so many evenly spaced lines of each pair, so no seed, batch or worker changes it.
    """

    def __init__(self, *args: Any, bleu_sentences: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_for_bleu = np.zeros(len(self), dtype=bool)
        for start, size in zip(self.starts[:-1], np.diff(self.starts), strict=True):
            count = min(bleu_sentences, size)
            self.is_for_bleu[start + np.arange(count) * size // max(count, 1)] = True

    def ordered_indices(self) -> np.ndarray:
        """Keep the subset together: a few full batches decode faster than many thin ones."""
        order = super().ordered_indices()
        return order[np.lexsort((~self.is_for_bleu[order], self.locate(order)[0]))]

    def collater(
        self, samples: list[Example], pad_to_length: dict[str, int] | None = None
    ) -> Batch:
        batch = super().collater(samples, pad_to_length)
        if batch:
            batch["for_bleu"] = self.is_for_bleu[batch["id"].numpy()].tolist()
        return batch
