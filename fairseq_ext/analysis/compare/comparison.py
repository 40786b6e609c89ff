"""Systems side by side: the mean and standard error over seeds, and paired significance."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean, stdev

from fairseq_ext.analysis.compare.comparable import Comparable
from fairseq_ext.analysis.scoring import significance
from fairseq_ext.analysis.scoring.degeneracy import OutputShape
from fairseq_ext.analysis.tables import Cell
from fairseq_ext.formats.scores import METRICS, Evaluation

logger = logging.getLogger(__name__)

MEAN = "mean"
SIGNIFICANT = 0.05


@dataclass
class Figure:
    """One cell of the comparison: a score's mean over seeds, and how far to trust it."""

    mean: float
    standard_error: float | None
    """A single seed has none."""
    p_value: float | None
    """The baseline has none, nor has a comparison with degenerate output on either side."""

    @classmethod
    def of(cls, seeds: Sequence[float]) -> "Figure":
        error = stdev(seeds) / math.sqrt(len(seeds)) if len(seeds) > 1 else None
        return cls(mean=fmean(seeds), standard_error=error, p_value=None)

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" ± {self.standard_error:.2f}"
        is_significant = self.p_value is not None and self.p_value < SIGNIFICANT
        return f"{self.mean:.2f}{error}" + " †" * is_significant


def figure_cells(column: str, figure: Figure) -> dict[str, Cell]:
    return {f"{column} {key}".removesuffix(" mean"): value for key, value in asdict(figure).items()}


def flops_text(flops: float | None) -> str:
    if flops is None:
        return ""
    return f"{flops / 1e9:.2f}G" if flops >= 1e9 else f"{flops / 1e6:.2f}M"


def latency_text(milliseconds: float | None) -> str:
    return "" if milliseconds is None else f"{milliseconds:.1f} ms"


@dataclass
class System:
    """One row of the comparison."""

    name: str
    seeds: int
    scores: dict[str, Figure]
    """Each pair has a figure, and so has their MEAN."""
    depths: dict[str, float]
    parameters: float
    """One pair uses this many. Like the depths, it is a mean over pairs and seeds."""
    length_ratios: dict[str, float] = field(default_factory=dict)
    """The output's length over the references', for each pair and as their MEAN."""
    degenerate: dict[str, str] = field(default_factory=dict)
    """What is wrong with the output, for each pair where that of some seed is degenerate."""
    flops: float | None = None
    latency_ms: float | None = None
    """Both are for one sentence, as means over pairs and seeds, if all of those were measured."""
    conditions: list[str] = field(default_factory=list)
    """These are the searches and the machines that the latency was measured with."""

    def record(self) -> dict[str, Cell]:
        """Return the figures as one flat row, for CSV."""
        cells = (figure_cells(pair, figure) for pair, figure in self.scores.items())
        figures = {name: value for each in cells for name, value in each.items()}
        depths = {f"{stack} layers": depth for stack, depth in self.depths.items()}
        return {
            "system": self.name,
            "seeds": self.seeds,
            **figures,
            **depths,
            "parameters": self.parameters,
            "length ratio": self.length_ratios.get(MEAN),
            "degenerate": " ".join(self.degenerate),
            "flops": self.flops,
            "latency ms": self.latency_ms,
        }


@dataclass
class Comparison:
    metric: str
    signature: str
    baseline: str
    systems: list[System]
    signatures: dict[str, str] = field(default_factory=dict)
    """Each pair has its own, which `signature` sums up."""

    def table(self) -> tuple[list[str], list[list[str]]]:
        pairs = list(self.systems[0].scores)
        pairs = pairs if len(pairs) > 2 else pairs[:1]  # the mean of one pair is that pair
        costs = {
            "FLOPs": [flops_text(system.flops) for system in self.systems],
            "latency": [latency_text(system.latency_ms) for system in self.systems],
        }
        costs = {heading: cells for heading, cells in costs.items() if any(cells)}
        rows = []
        for index, system in enumerate(self.systems):
            p_value = system.scores[MEAN].p_value
            rows.append(
                [
                    system.name,
                    str(system.seeds),
                    *(str(system.scores[pair]) for pair in pairs),
                    "" if p_value is None else f"{p_value:.3f}",
                    f"{system.length_ratios.get(MEAN, math.nan):.2f}"
                    + " ‡" * bool(system.degenerate),
                    "/".join(f"{depth:.3g}" for depth in system.depths.values()),
                    f"{system.parameters / 1e6:.2f}M",
                    *(cells[index] for cells in costs.values()),
                ]
            )
        return ["system", "seeds", *pairs, "p", "length ratio", "depth", "parameters", *costs], rows

    def records(self) -> list[dict[str, Cell]]:
        return [system.record() for system in self.systems]

    def conditions(self) -> list[str]:
        return list(dict.fromkeys(each for system in self.systems for each in system.conditions))

    def caption(self) -> str:
        warning = " ‡ marks degenerate output, which is not tested."
        by_pair = "; ".join(f"{pair} {signature}" for pair, signature in self.signatures.items())
        measured = "; ".join(self.conditions())
        costs = f" Costs are for one sentence at a time ({measured})." * bool(measured)
        return (
            f"{METRICS[self.metric]}, mean ± standard error over seeds. † differs from "
            f"{self.baseline} at p < {SIGNIFICANT}, by paired bootstrap between the median seeds; "
            f"p is for all pairs together.{costs}"
            f"{warning * any(system.degenerate for system in self.systems)} "
            f"{by_pair if len(set(self.signatures.values())) > 1 else self.signature}"
        )


def compare(
    systems: dict[str, list[Evaluation]],
    metric: str = "bleu",
    baseline: str | None = None,
    tokenize: str | None = None,
) -> Comparison:
    """Compare systems that have an evaluation for each seed; `Comparable.of` has the options."""
    given = Comparable.of(systems, metric, baseline, tokenize)
    baseline, tokenisers, anchor = given.baseline, given.tokenisers, given.median(given.baseline)
    rows = {name: _describe(name, each, metric, tokenisers) for name, each in given.systems.items()}
    for name, row in rows.items():
        untestable = row.degenerate.keys() | rows[baseline].degenerate.keys()
        median = given.median(name)
        for column, pairs in _columns(tokenisers).items():
            if name != baseline and untestable.isdisjoint(pairs):
                row.scores[column].p_value = significance.p_value(median, anchor, metric, pairs)
    result = Comparison(
        metric=metric,
        signature=anchor.signatures[metric],
        baseline=baseline,
        systems=list(rows.values()),
        signatures={pair: anchor.signature(pair, metric) for pair in anchor.pairs},
    )
    _warn_of_costs(result)
    return result


def _warn_of_costs(result: Comparison) -> None:
    unmeasured = [system.name for system in result.systems if system.latency_ms is None]
    if 0 < len(unmeasured) < len(result.systems):
        logger.warning(
            "the scores of %s hold no FLOPs or latency; run evaluate --save again, or pass --data",
            ", ".join(unmeasured),
        )
    if len(conditions := result.conditions()) > 1:
        logger.warning(
            "the costs were measured in different ways (%s); --data measures all alike",
            "; ".join(conditions),
        )


def _columns(tokenisers: dict[str, str]) -> dict[str, dict[str, str]]:
    """Return the pairs that each column covers, with their tokenisers."""
    return {pair: {pair: name} for pair, name in tokenisers.items()} | {MEAN: tokenisers}


def _describe(
    name: str, seeds: list[Evaluation], metric: str, tokenisers: dict[str, str]
) -> System:
    scores = {}
    for column, pairs in _columns(tokenisers).items():
        values = [fmean(seed.pairs[pair].scores[metric] for pair in pairs) for seed in seeds]
        scores[column] = Figure.of(values)
    ratios, faults = {}, {}
    for pair, tokeniser in tokenisers.items():
        shapes = [OutputShape.of(seed.pairs[pair].texts, tokeniser) for seed in seeds]
        ratios[pair] = fmean(shape.length_ratio for shape in shapes)
        if found := [fault for shape in shapes if (fault := shape.fault())]:
            faults[pair] = found[0]
            logger.warning(
                "the %s output of %s is degenerate%s, so its significance is not tested: %s",
                pair,
                name,
                f" in {len(found)} of {len(seeds)} seeds" * (len(seeds) > 1),
                found[0],
            )
    parts = [each for seed in seeds for each in seed.pairs.values()]
    costs = [part.cost for part in parts if part.cost is not None]
    costs = costs if len(costs) == len(parts) else []
    flops = [cost.flops for cost in costs if cost.flops is not None]
    sentences = sum(cost.sentences for cost in costs) // len(seeds)
    return System(
        name=name,
        seeds=len(seeds),
        scores=scores,
        depths={stack: fmean(part.depths[stack] for part in parts) for stack in parts[0].depths},
        parameters=fmean(part.parameters for part in parts),
        length_ratios=ratios | {MEAN: fmean(ratios.values())},
        degenerate=faults,
        flops=fmean(flops) if len(flops) == len(parts) else None,
        latency_ms=fmean(cost.latency_ms for cost in costs) if costs else None,
        conditions=sorted({f"{sentences} sentences, {cost.conditions}" for cost in costs}),
    )
