"""Splits spooled text as a vocabulary's model would, each side by its own rules."""

from collections.abc import Iterator
from itertools import islice

from fairseq_ext.corpus.spool import Spool
from fairseq_ext.formats.description import Description
from fairseq_ext.text.subwords import BpeCodes, JsonSubwords, Subwords, open_subwords

_BATCH = 4096

Splitter = Subwords | JsonSubwords | BpeCodes


class RowSplitter:
    def __init__(self, vocabulary: Description, is_tokenised: bool) -> None:
        model, target_model = vocabulary.subword_model, vocabulary.target_subword_model
        source = open_subwords(model) if model else BpeCodes(vocabulary.bpe_codes or "")
        self.sides: tuple[Splitter, Splitter]
        self.sides = source, open_subwords(target_model) if target_model else source
        self._moses = None if is_tokenised else vocabulary.moses

    def batches(self, spool: Spool, split: str) -> Iterator[list[tuple[list[str], ...]]]:
        """Yield the rows of a split, some at a time, with the tokens of each side."""
        rows = spool.read(split)
        while batch := list(islice(rows, _BATCH)):
            sides = (
                self.sides[side].split_all([self._tokenised(row[side], language) for row in batch])
                for side, language in enumerate(spool.pair)
            )
            yield list(zip(*sides, strict=True))

    def training_tokens(self, spools: list[Spool]) -> tuple[set[str], set[str]]:
        """Return the tokens of the sources and of the targets. Monolingual text is both."""
        sources, targets = set[str](), set[str]()
        for spool in (spool for spool in spools if "train" in spool.sizes):
            for batch in self.batches(spool, "train"):
                sources.update(*(row[0] for row in batch))
                targets.update(*(row[-1] for row in batch))
        return sources, targets

    def _tokenised(self, text: str, language: str) -> str:
        if self._moses is None:
            return text
        from fairseq_ext.text.moses import tokenise  # takes a second to import

        return tokenise(text, language, **self._moses)
