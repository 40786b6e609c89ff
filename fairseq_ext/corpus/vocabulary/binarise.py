"""Writes sentences in fairseq's binary format."""

from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import torch
from fairseq.data import indexed_dataset

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.corpus.vocabulary.splitting import RowSplitter, Sentence
from fairseq_ext.formats.description import EOS, SPECIAL_SYMBOLS, Description
from fairseq_ext.formats.dictionaries import dictionary_text
from fairseq_ext.text.languages import Language, Pair

TOO_LONG = "longer than --max-length"
UNEVEN = "lengths differ by more than --max-ratio"

_RATIO_SLACK = 5  # added to both lengths: a one-word sentence may fairly become four
_EOS, _UNKNOWN = SPECIAL_SYMBOLS.index(EOS), SPECIAL_SYMBOLS.index("<unk>")


def teaches_unknown(options: PrepareOptions) -> str:
    """Word that reason for dropping a pair, with the way to keep such pairs."""
    remedy = "--extend-vocabulary" if options.subword_model else "--character-coverage 1"
    if options.keep_vocabulary:
        remedy += ", in place of --keep-vocabulary,"
    return f"the target would teach <unk>; {remedy} adds what the vocabulary lacks"


class _Numbering:
    """One dictionary, and how often the training text uses each of its words."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.counts = np.zeros(len(words), dtype=np.int64)
        # A run of unknown characters that happens to spell </s> must not end a sentence.
        self._ids = {word: n for n, word in enumerate(words) if word not in SPECIAL_SYMBOLS}

    def ids(self, tokens: list[str]) -> list[int]:
        find = self._ids.get
        return [*(find(token, _UNKNOWN) for token in tokens), _EOS]


class Binariser:
    """Writes splits as fairseq's binary files, and counts training tokens for the dictionaries."""

    def __init__(
        self,
        vocabulary: Description,
        options: PrepareOptions,
        turned: Collection[Pair | Language] = (),
    ) -> None:
        """The pairs `turned` read their reverse's files, whose sources are then targets too."""
        self.options, self._turned = options, turned
        self._splitter = RowSplitter(vocabulary, options.tokenised)
        source = _Numbering(vocabulary.source_words)
        is_shared = vocabulary.target_words == vocabulary.source_words
        self._sides = source, source if is_shared else _Numbering(vocabulary.target_words)
        self.unknown_held_out = 0
        self.unknown_characters: Counter[str] = Counter()
        """How many sentences, kept or not, hold each character that the vocabulary lacks."""

    @property
    def plain_forms(self) -> dict[str, str]:
        """The characters that have been replaced so far, each with its plain form."""
        return self._splitter.replaced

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
                numbered = [self._ids(sentence, side) for side, sentence in enumerate(row)]
                reason = self._reason_to_drop(spool, numbered) if filtered else None
                if reason is not None:
                    spool.dropped[reason] += 1
                    continue
                kept += 1
                for builder, ids, side in zip(builders, numbered, self._sides, strict=False):
                    builder.add_item(torch.from_numpy(np.array(ids)))
                    if split == "train":
                        np.add.at(side.counts, ids, 1)
                    else:
                        self.unknown_held_out += ids.count(_UNKNOWN)
            advance(len(batch))
        for builder, prefix in zip(builders, prefixes, strict=True):
            builder.finalize(f"{prefix}.idx")
        return kept

    def _ids(self, sentence: Sentence, side: int) -> list[int]:
        ids = self._sides[side].ids(sentence.tokens)
        if _UNKNOWN in ids:
            self.unknown_characters.update(self._splitter.sides[side].lacking(sentence.text))
        return ids

    def _reason_to_drop(self, spool: Spool, numbered: list[list[int]]) -> str | None:
        source, target = numbered
        if _UNKNOWN in target or (_UNKNOWN in source and spool.pair[::-1] in self._turned):
            return teaches_unknown(self.options)
        lengths = len(source) - 1, len(target) - 1  # without EOS
        if max(lengths) > self.options.max_length:
            return TOO_LONG
        ratio = (max(lengths) + _RATIO_SLACK) / (min(lengths) + _RATIO_SLACK)
        return UNEVEN if ratio > self.options.max_ratio else None

    def write_dictionary(self, path: Path, side: int = 0) -> None:
        """Write the dictionary of the sources, or with `side` 1 that of the targets."""
        text = dictionary_text(self._sides[side].words, self._sides[side].counts.tolist())
        path.write_text(text, encoding="utf-8", newline="\n")
