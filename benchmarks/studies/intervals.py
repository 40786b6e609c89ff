"""A 95% interval for a difference in BLEU, by the paired bootstrap."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from sacrebleu.metrics import BLEU

from fairseq_ext.analysis.scoring.significance import RESAMPLES
from fairseq_ext.formats.scores import Evaluation


def paired_interval(ours: Sequence[Evaluation], theirs: Sequence[Evaluation], metric: str) -> str:
    """Write the difference of the means over seeds and pairs, and its interval.

    `metric` is a BLEU of tokenised text. All pairs share their sources, and so each resample.
    """
    sentences = len(next(iter(ours[0].pairs.values())).texts["sources"])
    chances = np.full(sentences, 1 / sentences)
    draws = np.random.default_rng(0).multinomial(sentences, chances, RESAMPLES)
    first, second = (
        np.mean([_resampled(p.scored(metric), draws) for s in seeds for p in s.pairs.values()], 0)
        for seeds in (ours, theirs)
    )
    low, high = np.percentile(first - second, [2.5, 97.5])
    difference = fmean(s.mean(metric) for s in ours) - fmean(s.mean(metric) for s in theirs)
    return f"{difference:+.2f} ({low:+.2f} to {high:+.2f})"


def _resampled(texts: list[list[str]], draws: np.ndarray) -> list[float]:
    """Return the BLEU of each row of `draws` [R, N], which counts how often a line is drawn."""
    bleu = BLEU(tokenize="none", effective_order=True)
    lines = (bleu.sentence_score(line, given) for line, *given in zip(*texts, strict=True))
    counts = np.array([[*each.counts, *each.totals, each.sys_len, each.ref_len] for each in lines])
    return [
        BLEU.compute_bleu(row[:4], row[4:8], row[8], row[9]).score
        for row in (draws @ counts).tolist()
    ]
