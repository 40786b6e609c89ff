"""Recognises output that is no translation at all, so that its score is not taken for quality."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fairseq_ext.text.scoring import Scorer

_FACTOR = 2
"""Output is degenerate if it differs from its references by more than this factor."""


@dataclass
class OutputShape:
    """The length and the variety of some translations, as ratios to those of their references."""

    length_ratio: float
    """It counts the tokens that BLEU counts."""
    variety_between_lines: float
    variety_within_lines: float

    @classmethod
    def of(cls, texts: Mapping[str, Sequence[str]], tokeniser: str) -> "OutputShape":
        """Compare the ``hypotheses`` of a pair's saved `texts` with its first ``references``."""
        ours, theirs = (
            [tuple(line.split()) for line in Scorer(tokeniser).split(lines)]
            for lines in (texts["hypotheses"], texts["references"])
        )
        return cls(
            length_ratio=sum(map(len, ours)) / max(sum(map(len, theirs)), 1),
            variety_between_lines=len(set(ours)) / max(len(set(theirs)), 1),
            variety_within_lines=_share_of_new_bigrams(ours) / _share_of_new_bigrams(theirs),
        )

    def fault(self) -> str | None:
        """Say how the output is degenerate, if it is."""
        if not 1 / _FACTOR <= self.length_ratio <= _FACTOR:
            return f"its length is {self.length_ratio:.2f} of the references'"
        if self.variety_between_lines < 1 / _FACTOR:
            return "it gives the same few lines for different sources"
        if self.variety_within_lines < 1 / _FACTOR:
            return "its lines repeat themselves"
        return None


def _share_of_new_bigrams(lines: list[tuple[str, ...]]) -> float:
    bigrams = [list(pairwise(line)) for line in lines]
    total = sum(map(len, bigrams))
    return sum(len(set(each)) for each in bigrams) / total if total else 1.0
