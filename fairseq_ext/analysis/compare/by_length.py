"""Systems' scores by the length of the source sentence."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from fairseq_ext.analysis.compare.comparable import Comparable
from fairseq_ext.analysis.compare.comparison import SIGNIFICANT, Figure, figure_cells
from fairseq_ext.analysis.scoring import significance
from fairseq_ext.analysis.scoring.degeneracy import OutputShape
from fairseq_ext.analysis.tables import Cell
from fairseq_ext.formats.scores import METRICS, Evaluation
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.scoring import Scorer, make_metric
from fairseq_ext.text.tokenisers import default_tokeniser

_GROUPS = 5


@dataclass
class ByLength:
    metric: str
    signature: str
    baseline: str
    sentences: dict[str, int]
    """Each range of lengths, such as ``11-20``, has so many sentences in all pairs together."""
    systems: dict[str, dict[str, Figure]]
    """Each system has a figure for each range."""
    degenerate: list[str]

    def table(self) -> tuple[list[str], list[list[str]]]:
        rows = [
            [name + " ‡" * (name in self.degenerate), *map(str, figures.values())]
            for name, figures in self.systems.items()
        ]
        counts = ["sentences", *(f"{count:,}" for count in self.sentences.values())]
        return ["source length", *self.sentences], [*rows, counts]

    def records(self) -> list[dict[str, Cell]]:
        return [
            {
                "system": name,
                "length": span,
                "sentences": self.sentences[span],
                **figure_cells(self.metric, figure),
            }
            for name, figures in self.systems.items()
            for span, figure in figures.items()
        ]

    def caption(self) -> str:
        warning = " ‡ marks degenerate output, which is not tested." * bool(self.degenerate)
        return (
            f"{METRICS[self.metric]} of all pairs together by the source's words and marks, mean ± "
            f"standard error over seeds. † differs from {self.baseline} at p < {SIGNIFICANT}, by "
            f"paired bootstrap between the median seeds.{warning} {self.signature}"
        )


def score_by_length(given: Comparable, limits: Sequence[int] | None = None) -> ByLength:
    """Score the sentences up to each of `limits`, and beyond; by default in five even groups."""
    anchor, metric, tokenisers = given.median(given.baseline), given.metric, given.tokenisers
    lengths = {pair: _lengths(pair, each.texts["sources"]) for pair, each in anchor.pairs.items()}
    groups = _groups(lengths, limits)
    degenerate = [name for name, seeds in given.systems.items() if _degenerate(seeds, tokenisers)]

    def score(seed: Evaluation) -> float:
        hypotheses, references = significance.pooled(seed, metric, tokenisers)
        return make_metric(metric, "none").corpus_score(hypotheses, references).score

    def figure(name: str, lines: dict[str, list[int]]) -> Figure:
        found = Figure.of([score(_select(seed, lines)) for seed in given.systems[name]])
        if name != given.baseline and {name, given.baseline}.isdisjoint(degenerate):
            sides = _select(given.median(name), lines), _select(anchor, lines)
            found.p_value = significance.p_value(*sides, metric, tokenisers)
        return found

    return ByLength(
        metric=metric,
        signature=anchor.signatures[metric],
        baseline=given.baseline,
        sentences={span: sum(map(len, lines.values())) for span, lines in groups.items()},
        systems={
            name: {span: figure(name, lines) for span, lines in groups.items()}
            for name in given.systems
        },
        degenerate=degenerate,
    )


def _lengths(pair: str, sources: list[str]) -> list[int]:
    """Count the tokens that BLEU would, which are characters in a script without spaces."""
    scorer = Scorer(default_tokeniser(Pair.parse(pair).source, sources))
    return [len(line.split()) for line in scorer.split(sources)]


def _groups(
    lengths: dict[str, list[int]], limits: Sequence[int] | None
) -> dict[str, dict[str, list[int]]]:
    """Return each pair's line numbers in each range of lengths that has any."""
    every = sorted(length for own in lengths.values() for length in own)
    if limits is None:
        limits = [every[(len(every) - 1) * part // _GROUPS] for part in range(1, _GROUPS)]
    tops = sorted({limit for limit in limits if every[0] <= limit < every[-1]} | {every[-1]})
    groups = {}
    for index, (below, top) in enumerate(pairwise([every[0] - 1, *tops])):
        lines = {
            pair: [line for line, length in enumerate(own) if bisect_left(tops, length) == index]
            for pair, own in lengths.items()
        }
        if any(lines.values()):
            groups[f"{below + 1}-{top}" if top > below + 1 else str(top)] = lines
    return groups


def _select(seed: Evaluation, lines: dict[str, list[int]]) -> Evaluation:
    pairs = {
        pair: replace(each, texts={k: [t[i] for i in lines[pair]] for k, t in each.texts.items()})
        for pair, each in seed.pairs.items()
    }
    return replace(seed, pairs=pairs)


def _degenerate(seeds: list[Evaluation], tokenisers: dict[str, str]) -> bool:
    return any(
        OutputShape.of(seed.pairs[pair].texts, tokeniser).fault()
        for seed in seeds
        for pair, tokeniser in tokenisers.items()
    )
