"""Writes sentences in fairseq's binary format."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from fairseq.data import Dictionary, indexed_dataset

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.formats.subwords import Subwords, normalise

TOO_LONG = "longer than --max-length"
UNEVEN = "lengths differ by more than --max-ratio"

_BATCH = 4096
_RATIO_SLACK = 5  # added to both lengths: a one-word sentence may fairly become four


class Binariser:
    """Writes splits as fairseq's binary files, and counts training tokens for the dictionary."""

    def __init__(self, subwords: Subwords, options: PrepareOptions) -> None:
        self.processor = pieces = subwords.processor
        self.options = options
        self.dictionary = dictionary = Dictionary()
        self.ids = np.array(
            [
                dictionary.unk()
                if pieces.is_unknown(piece) or pieces.is_control(piece)
                else dictionary.add_symbol(pieces.id_to_piece(piece))
                for piece in range(len(pieces))
            ]
        )
        self.counts = np.zeros(len(dictionary), dtype=np.int64)
        self.unknown_held_out = 0

    def write(
        self, spool: Spool, split: str, prefixes: list[Path], advance: Callable[[int], None]
    ) -> int:
        """Write a split to `prefixes`, one for each side, and return how many rows were kept."""
        # Monolingual text is cut into blocks later, so none of it is too long.
        filtered = split == "train" and len(prefixes) == 2
        builders = [
            indexed_dataset.make_builder(f"{prefix}.bin", "mmap", len(self.dictionary))
            for prefix in prefixes
        ]
        kept = 0
        for sides in self._encoded(spool, split, advance):
            reason = self._reason_to_drop(*map(len, sides)) if filtered else None
            if reason is not None:
                spool.dropped[reason] += 1
                continue
            kept += 1
            for builder, pieces in zip(builders, sides, strict=True):
                ids = np.append(self.ids[pieces], self.dictionary.eos())
                builder.add_item(torch.from_numpy(ids))
                if split == "train":
                    np.add.at(self.counts, ids, 1)
                else:
                    self.unknown_held_out += int((ids == self.dictionary.unk()).sum())
        for builder, prefix in zip(builders, prefixes, strict=True):
            builder.finalize(f"{prefix}.idx")
        return kept

    def _encoded(
        self, spool: Spool, split: str, advance: Callable[[int], None]
    ) -> Iterator[tuple[list[int], ...]]:
        rows = spool.read(split)
        while batch := list(islice(rows, _BATCH)):
            encoded = self.processor.encode([normalise(text) for row in batch for text in row])
            sides = len(spool.pair)
            yield from zip(*(encoded[side::sides] for side in range(sides)), strict=True)
            advance(len(batch))

    def _reason_to_drop(self, *lengths: int) -> str | None:
        if max(lengths) > self.options.max_length:
            return TOO_LONG
        ratio = (max(lengths) + _RATIO_SLACK) / (min(lengths) + _RATIO_SLACK)
        return UNEVEN if ratio > self.options.max_ratio else None

    def write_dictionary(self, path: Path) -> None:
        self.dictionary.count = self.counts.tolist()
        self.dictionary.save(str(path))
