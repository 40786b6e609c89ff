"""Turns text into scores, alike for validation, ``evaluate`` and ``compare``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from sacrebleu.metrics import BLEU, CHRF

from fairseq_ext.text.languages import standard_code
from fairseq_ext.text.tokenisers import BY_SPACES, default_tokeniser

_ORDER = 4
BLEU_COUNTS = 2 + 2 * _ORDER
"""BLEU follows from both lengths, then the matches and the totals of each order of n-grams."""


def make_metric(name: str, tokeniser: str = BY_SPACES) -> BLEU | CHRF:
    """Build one of the metrics; only ``bleu`` uses `tokeniser`."""
    if name == "tokenised_bleu":  # as Moses's multi-bleu.perl, which the papers used
        return BLEU(tokenize="none", smooth_method="none", force=True)
    if name == "bleu":
        return _bleu(tokeniser)
    return CHRF(word_order=2 if name == "chrf++" else 0)


def as_streams(first: Sequence[str], *further: Sequence[str]) -> list[Sequence[str]]:
    """Give references to sacreBLEU, which takes None where a further one skips a segment.

    An empty line would count as a reference of length 0, and lift the brevity penalty.
    """
    gapped = ([line or None for line in lines] for lines in further)
    return [first, *cast(Iterable[Sequence[str]], gapped)]


@dataclass(frozen=True)
class Scorer:
    """Scores translations into one language, against one or several references for each."""

    tokeniser: str

    def score(
        self, metric: str, hypotheses: Sequence[str], *references: Sequence[str]
    ) -> tuple[float, str]:
        """Return the score and its signature."""
        measure = make_metric(metric, self.tokeniser)
        score = measure.corpus_score(hypotheses, as_streams(*references)).score
        return score, str(measure.get_signature())

    def bleu_counts(self, hypotheses: Sequence[str], *references: Sequence[str]) -> list[int]:
        """Return the counts that add up over batches, for `bleu_from_counts`."""
        score = _bleu(self.tokeniser).corpus_score(hypotheses, as_streams(*references))
        return [score.sys_len, score.ref_len, *score.counts, *score.totals]

    def split(self, lines: Sequence[str]) -> list[str]:
        """Return each line with spaces between the tokens that BLEU counts."""
        tokenise = _bleu(self.tokeniser).tokenizer
        return [" ".join(tokenise(line.rstrip()).split()) for line in lines]


def bleu_from_counts(counts: Sequence[int]) -> float:
    length, reference_length, *ngrams = counts
    matches, totals = ngrams[:_ORDER], ngrams[_ORDER:]
    return BLEU.compute_bleu(matches, totals, length, reference_length, "exp").score


def as_scored(lines: Sequence[str], language: str, came_tokenised: bool) -> list[str]:
    """Return a corpus's lines, or translations in its style, as sacreBLEU must see them."""
    if not came_tokenised:
        return list(lines)
    from fairseq_ext.text.moses import detokenise  # takes a second to import

    return [detokenise(line, language) for line in lines]


def as_in_papers(
    lines: Sequence[str], language: str, references: Sequence[str]
) -> tuple[list[str], str]:
    """Split raw lines for the papers' BLEU, and name what split them.

    Moses would leave a whole sentence of a script without spaces as one token.
    """
    from fairseq_ext.text.moses import tokenise

    tokeniser = default_tokeniser(language, references)
    if tokeniser == BY_SPACES or standard_code(language) == "ko":
        return [tokenise(line, language) for line in lines], "moses"
    return Scorer(tokeniser).split(lines), tokeniser


def _bleu(tokeniser: str) -> BLEU:
    return BLEU(tokenize=tokeniser, force=True)
