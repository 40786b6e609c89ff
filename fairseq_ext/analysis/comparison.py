"""Systems side by side: the mean and standard error over seeds, and paired significance."""

import logging
import math
from dataclasses import asdict, dataclass, field
from statistics import fmean, stdev

from fairseq_ext.analysis import significance
from fairseq_ext.analysis.degeneracy import OutputShape
from fairseq_ext.analysis.tables import Cell
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.languages import Pair
from fairseq_ext.formats.scores import METRICS, Evaluation
from fairseq_ext.formats.tokenisers import BY_SPACES, TokeniserChoice, require_tokeniser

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

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" ± {self.standard_error:.2f}"
        is_significant = self.p_value is not None and self.p_value < SIGNIFICANT
        return f"{self.mean:.2f}{error}" + " †" * is_significant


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

    def record(self) -> dict[str, Cell]:
        """Return the figures as one flat row, for CSV."""
        figures = {
            f"{pair} {key}".removesuffix(" mean"): value
            for pair, figure in self.scores.items()
            for key, value in asdict(figure).items()
        }
        depths = {f"{stack} layers": depth for stack, depth in self.depths.items()}
        return {
            "system": self.name,
            "seeds": self.seeds,
            **figures,
            **depths,
            "parameters": self.parameters,
            "length ratio": self.length_ratios.get(MEAN),
            "degenerate": " ".join(self.degenerate),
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
        rows = []
        for system in self.systems:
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
                ]
            )
        return ["system", "seeds", *pairs, "p", "length ratio", "depth", "parameters"], rows

    def caption(self) -> str:
        warning = " ‡ marks degenerate output, which is not tested."
        by_pair = "; ".join(f"{pair} {signature}" for pair, signature in self.signatures.items())
        return (
            f"{METRICS[self.metric]}, mean ± standard error over seeds. † differs from "
            f"{self.baseline} at p < {SIGNIFICANT}, by paired bootstrap between the median seeds; "
            "p is for all pairs together."
            f"{warning * any(system.degenerate for system in self.systems)} "
            f"{by_pair if len(set(self.signatures.values())) > 1 else self.signature}"
        )


def compare(
    systems: dict[str, list[Evaluation]],
    metric: str = "bleu",
    baseline: str | None = None,
    tokenize: str | None = None,
) -> Comparison:
    """Compare systems that have an evaluation for each seed; the default baseline is the first.

    `tokenize` names sacreBLEU's tokeniser, with which BLEU is scored anew from the texts.
    """
    baseline = next(iter(systems)) if baseline is None else baseline
    _require_comparable(systems, metric, baseline)
    evaluations = [seed for seeds in systems.values() for seed in seeds]
    tokenisers = _common_tokenisers(evaluations, TokeniserChoice.parse(tokenize), metric)
    systems = {
        name: [_scored_alike(seed, metric, tokenisers) for seed in seeds]
        for name, seeds in systems.items()
    }
    anchor = _median(systems[baseline], metric)
    tokenisers = {pair: tokenisers[pair] for pair in anchor.pairs}
    rows = {name: _describe(name, seeds, metric, tokenisers) for name, seeds in systems.items()}
    for name, row in rows.items():
        untestable = row.degenerate.keys() | rows[baseline].degenerate.keys()
        median = _median(systems[name], metric)
        for column, pairs in _columns(tokenisers).items():
            if name != baseline and untestable.isdisjoint(pairs):
                row.scores[column].p_value = significance.p_value(median, anchor, metric, pairs)
    return Comparison(
        metric=metric,
        signature=anchor.signatures[metric],
        baseline=baseline,
        systems=list(rows.values()),
        signatures={pair: anchor.signature(pair, metric) for pair in anchor.pairs},
    )


def _require_comparable(systems: dict[str, list[Evaluation]], metric: str, baseline: str) -> None:
    if metric not in METRICS:
        raise UserError(f"--metric is one of {', '.join(METRICS)}, not {metric}")
    if baseline not in systems:
        raise UserError(f"--baseline {baseline} is none of {', '.join(systems)}")
    for name, seeds in systems.items():
        if metric == "tokenised_bleu" and any(metric not in seed.signatures for seed in seeds):
            raise UserError(f"{name} has no {metric}; score it with evaluate --tokenised")
    problems = (
        f"{name} {problem}"
        for name, seeds in systems.items()
        for seed in seeds
        if (problem := _mismatch(seed, systems[baseline][0], metric))
    )
    refuse(f"cannot compare with {baseline}", dict.fromkeys(problems))


def _common_tokenisers(
    evaluations: list[Evaluation], choice: TokeniserChoice, metric: str
) -> dict[str, str]:
    """Give each pair the user's tokeniser, or the one that all systems used, or its default."""
    targets = {pair: Pair.parse(pair).target for pair in evaluations[0].pairs}
    choice.require_among(list(targets.values()))
    tokenisers = {}
    for pair, target in targets.items():
        used = sorted({each.pairs[pair].tokeniser or BY_SPACES for each in evaluations})
        tokenisers[pair] = choice.choose(target, evaluations[0].pairs[pair].texts["references"])
        if choice.named_for(target) or metric != "bleu":
            continue
        if len(used) == 1:
            require_tokeniser(used[0], f"{pair}, scored with --tokenize")
            tokenisers[pair] = used[0]
        else:
            logger.warning(
                "%s was scored with different tokenisers (%s), so every system is scored anew "
                "with %s; --tokenize names another",
                pair,
                ", ".join(used),
                tokenisers[pair],
            )
    return tokenisers


def _scored_alike(seed: Evaluation, metric: str, tokenisers: dict[str, str]) -> Evaluation:
    outdated = {
        pair: tokenisers[pair]
        for pair, each in seed.pairs.items()
        if metric not in each.scores
        or (metric == "bleu" and (each.tokeniser or BY_SPACES) != tokenisers[pair])
    }
    return seed.rescored(metric, outdated)


def _median(seeds: list[Evaluation], metric: str) -> Evaluation:
    return sorted(seeds, key=lambda seed: seed.mean(metric))[(len(seeds) - 1) // 2]


def _mismatch(seed: Evaluation, anchor: Evaluation, metric: str) -> str | None:
    if set(seed.pairs) != set(anchor.pairs):
        return f"has the pairs {', '.join(seed.pairs)}, not {', '.join(anchor.pairs)}"
    if any(
        seed.pairs[p].scored(metric)[1] != anchor.pairs[p].scored(metric)[1] for p in seed.pairs
    ):
        return "was scored on other references"
    return None


def _columns(tokenisers: dict[str, str]) -> dict[str, dict[str, str]]:
    """Return the pairs that each column covers, with their tokenisers."""
    return {pair: {pair: name} for pair, name in tokenisers.items()} | {MEAN: tokenisers}


def _describe(
    name: str, seeds: list[Evaluation], metric: str, tokenisers: dict[str, str]
) -> System:
    scores = {}
    for column, pairs in _columns(tokenisers).items():
        values = [fmean(seed.pairs[pair].scores[metric] for pair in pairs) for seed in seeds]
        error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        scores[column] = Figure(mean=fmean(values), standard_error=error, p_value=None)
    ratios, faults = {}, {}
    for pair, tokeniser in tokenisers.items():
        shapes = [OutputShape.of(*seed.pairs[pair].scored("bleu"), tokeniser) for seed in seeds]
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
    return System(
        name=name,
        seeds=len(seeds),
        scores=scores,
        depths={stack: fmean(part.depths[stack] for part in parts) for stack in parts[0].depths},
        parameters=fmean(part.parameters for part in parts),
        length_ratios=ratios | {MEAN: fmean(ratios.values())},
        degenerate=faults,
    )
