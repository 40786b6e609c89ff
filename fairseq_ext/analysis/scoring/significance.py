"""The paired bootstrap between two systems."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from sacrebleu.significance import PairedTest, Result

from fairseq_ext.formats.scores import Evaluation
from fairseq_ext.text.scoring import Scorer, as_streams, make_metric

RESAMPLES = 1000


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
