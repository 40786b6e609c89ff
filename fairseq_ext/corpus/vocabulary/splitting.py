"""Splits spooled text as a vocabulary's model would, each side by its own rules."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fairseq_ext.corpus.spool import Spool
from fairseq_ext.formats.description import Description
from fairseq_ext.text.segmenting import Segmenter
from fairseq_ext.text.subwords import BpeCodes, open_subwords

_BATCH = 4096


class Sentence(NamedTuple):
    text: str
    """The text that was split, with its plain forms."""
    tokens: list[str]


class RowSplitter:
    def __init__(
        self, vocabulary: Description, is_tokenised: bool, as_written: bool = False
    ) -> None:
        """With `as_written`, no character takes its plain form."""
        model, target_model = vocabulary.subword_model, vocabulary.target_subword_model
        source = open_subwords(model) if model else BpeCodes(vocabulary.bpe_codes or "")
        self.splitters = source, open_subwords(target_model) if target_model else source
        moses = None if is_tokenised else vocabulary.moses
        self.sides = (
            Segmenter(self.splitters[0], vocabulary.source_words, moses),
            Segmenter(self.splitters[1], vocabulary.target_words, moses),
        )
        self._as_written = as_written
        self.replaced: dict[str, str] = {}
        """The characters that have been replaced so far, each with its plain form."""

    def batches(self, spool: Spool, split: str) -> Iterator[list[tuple[Sentence, ...]]]:
        """Yield the rows of a split, some at a time, with a sentence for each side."""
        rows = spool.read(split)
        while batch := list(islice(rows, _BATCH)):
            sides = (
                self._sentences([row[side] for row in batch], self.sides[side], language)
                for side, language in enumerate(spool.pair)
            )
            yield list(zip(*sides, strict=True))

    def training_tokens(self, spools: list[Spool]) -> tuple[set[str], set[str]]:
        """Return the tokens of the sources and of the targets. Monolingual text is both."""
        sources, targets = set[str](), set[str]()
        for spool in (spool for spool in spools if "train" in spool.sizes):
            for batch in self.batches(spool, "train"):
                sources.update(*(row[0].tokens for row in batch))
                targets.update(*(row[-1].tokens for row in batch))
        return sources, targets

    def _sentences(self, texts: list[str], side: Segmenter, language: str) -> Iterator[Sentence]:
        if not self._as_written:
            whole = "".join(texts)
            if found := {each: form for each, form in side.plain_forms.items() if each in whole}:
                self.replaced |= found
                texts = list(map(side.plain, texts))
        return map(Sentence, texts, side.split_all(texts, language))
