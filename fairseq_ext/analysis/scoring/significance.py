"""The paired bootstrap between two systems."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from statistics import fmean

import numpy as np
from sacrebleu.significance import PairedTest, Result

from fairseq_ext.formats.scores import Evaluation
from fairseq_ext.text.scoring import Scorer, as_streams, bleu_from_counts, make_metric

RESAMPLES = 1000

Texts = Sequence[Sequence[str]]
"""The hypotheses come first, and then each set of references."""


def pooled(
    evaluation: Evaluation, metric: str, tokenisers: Mapping[str, str]
) -> tuple[list[str], list[Sequence[str]]]:
    """Join the hypotheses and the references of the pairs in `tokenisers`, split for BLEU."""
    most = max(evaluation.pairs[pair].reference_count for pair in tokenisers)
    joined: list[list[str]] = [[] for _ in range(1 + most)]
    for pair, tokeniser in tokenisers.items():
        split = Scorer(tokeniser).split if metric == "bleu" else list
        texts = evaluation.pairs[pair].scored(metric)
        for whole, lines in zip_longest(joined, texts, fillvalue=[""] * len(texts[0])):
            whole += split(lines)
    return joined[0], as_streams(*joined[1:])


def p_value(
    system: Evaluation, baseline: Evaluation, metric: str, tokenisers: Mapping[str, str]
) -> float:
    """Test the sentences of the pairs in `tokenisers` together, each split by its own tokeniser."""
    first, references = pooled(baseline, metric, tokenisers)
    second, _ = pooled(system, metric, tokenisers)
    metrics = {metric: make_metric(metric, "none")}
    test = PairedTest(
        [("baseline", first), ("system", second)], metrics, references, "bs", RESAMPLES
    )
    theirs, ours = (r for column in test()[1].values() for r in column if isinstance(r, Result))
    # sacreBLEU counts the resamples that differ by strictly more, so it finds a tie significant.
    return 1.0 if ours.score == theirs.score or ours.p_value is None else float(ours.p_value)


def bleu_lead_interval(
    scorer: Scorer, system: Sequence[Texts], baseline: Sequence[Texts]
) -> list[float]:
    """Return the 95% interval of the system's mean BLEU less the baseline's.

    Each has a `Texts` for every seed or target language. All translate the same sources, and so
    share each resample.
    """

    def counts(texts: Texts) -> np.ndarray:
        rows = zip(*texts, strict=True)
        return np.array([scorer.bleu_counts(*([line] for line in row)) for row in rows])

    def mean_bleu(tables: list[np.ndarray], drawn: np.ndarray) -> float:
        return fmean(bleu_from_counts(each[drawn].sum(0).tolist()) for each in tables)

    ours, theirs = ([counts(texts) for texts in side] for side in (system, baseline))
    sentences, random = len(ours[0]), np.random.default_rng(0)
    draws = (random.integers(sentences, size=sentences) for _ in range(RESAMPLES))
    leads = [mean_bleu(ours, drawn) - mean_bleu(theirs, drawn) for drawn in draws]
    return [float(each) for each in np.percentile(leads, [2.5, 97.5])]
