"""Batches in which each row goes on with the text of the same row of the batch before."""

import numpy as np
from fairseq.data import FairseqDataset

from fairseq_ext.data.batch import Batch, Example


class Streams:
    """Cuts a text, whose `blocks` stand in order, into `rows` streams for each of the `workers`.

    The streams differ in length by a block at most, and the longer ones come first.
    """

    def __init__(self, blocks: FairseqDataset, rows: int, workers: int) -> None:
        self.blocks = blocks
        streams = np.array_split(np.arange(len(blocks)), rows * workers)
        batches = (
            [int(stream[step]) for stream in streams[worker::workers] if step < len(stream)]
            for step in range(len(streams[0]))
            for worker in range(workers)  # fairseq deals the batches out in turn
        )
        self.batches = [batch for batch in batches if batch]
        self._starts = {int(stream[0]) for stream in streams if len(stream)}

    def collate(self, samples: list[Example]) -> Batch:
        batch = self.blocks.collater(samples)
        if batch:
            batch["net_input"]["continues"] = int(samples[0]["id"]) not in self._starts
        return batch
