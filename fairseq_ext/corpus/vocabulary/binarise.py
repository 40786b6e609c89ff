"""Writes sentences in fairseq's binary format."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from fairseq.data import indexed_dataset

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.corpus.vocabulary.given import vocabulary_of
from fairseq_ext.corpus.vocabulary.splitting import RowSplitter
from fairseq_ext.formats.description import EOS, SPECIAL_SYMBOLS, Description
from fairseq_ext.formats.dictionaries import dictionary_text
from fairseq_ext.text.subwords import Subwords

TOO_LONG = "longer than --max-length"
UNEVEN = "lengths differ by more than --max-ratio"

_RATIO_SLACK = 5  # added to both lengths: a one-word sentence may fairly become four
_EOS, _UNKNOWN = SPECIAL_SYMBOLS.index(EOS), SPECIAL_SYMBOLS.index("<unk>")


class _Numbering:
    """One dictionary, and how often the training text uses each of its words."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.counts = np.zeros(len(words), dtype=np.int64)
        # A run of unknown characters that happens to spell </s> must not end a sentence.
        self._ids = {word: n for n, word in enumerate(words) if word not in SPECIAL_SYMBOLS}

    def ids(self, tokens: list[str]) -> np.ndarray:
        find = self._ids.get
        return np.array([*(find(token, _UNKNOWN) for token in tokens), _EOS])


class Binariser:
    """Writes splits as fairseq's binary files, and counts training tokens for the dictionaries."""

    def __init__(self, subwords: Subwords | Description, options: PrepareOptions) -> None:
        vocabulary = vocabulary_of(subwords.model) if isinstance(subwords, Subwords) else subwords
        self.options = options
        self._splitter = RowSplitter(vocabulary, options.tokenised)
        source = _Numbering(vocabulary.source_words)
        is_shared = vocabulary.target_words == vocabulary.source_words
        self._sides = source, source if is_shared else _Numbering(vocabulary.target_words)
        self.unknown_held_out = 0

    @property
    def unknown_in_training(self) -> int:
        return sum(int(side.counts[_UNKNOWN]) for side in set(self._sides))

    def write(
        self, spool: Spool, split: str, prefixes: list[Path], advance: Callable[[int], None]
    ) -> int:
        """Write a split to `prefixes`, one for each side, and return how many rows were kept."""
        # Monolingual text is cut into blocks later, so none of it is too long.
        filtered = split == "train" and len(prefixes) == 2
        builders = [
            indexed_dataset.make_builder(f"{prefix}.bin", "mmap", len(side.words))
            for prefix, side in zip(prefixes, self._sides, strict=False)
        ]
        kept = 0
        for batch in self._splitter.batches(spool, split):
            for row in batch:
                reason = self._reason_to_drop(*map(len, row)) if filtered else None
                if reason is not None:
                    spool.dropped[reason] += 1
                    continue
                kept += 1
                for builder, tokens, side in zip(builders, row, self._sides, strict=False):
                    ids = side.ids(tokens)
                    builder.add_item(torch.from_numpy(ids))
                    if split == "train":
                        np.add.at(side.counts, ids, 1)
                    else:
                        self.unknown_held_out += int((ids == _UNKNOWN).sum())
            advance(len(batch))
        for builder, prefix in zip(builders, prefixes, strict=True):
            builder.finalize(f"{prefix}.idx")
        return kept

    def _reason_to_drop(self, *lengths: int) -> str | None:
        if max(lengths) > self.options.max_length:
            return TOO_LONG
        ratio = (max(lengths) + _RATIO_SLACK) / (min(lengths) + _RATIO_SLACK)
        return UNEVEN if ratio > self.options.max_ratio else None

    def write_dictionary(self, path: Path, side: int = 0) -> None:
        """Write the dictionary of the sources, or with `side` 1 that of the targets."""
        text = dictionary_text(self._sides[side].words, self._sides[side].counts.tolist())
        path.write_text(text, encoding="utf-8", newline="\n")
