"""Systems side by side: the mean and standard error over seeds, and paired significance."""

import math
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from sacrebleu.significance import PairedTest

from fairseq_ext.analysis.metrics import make_metric
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.scores import METRICS, Evaluation

MEAN = "mean"
SIGNIFICANT = 0.05
RESAMPLES = 1000


@dataclass
class Figure:
    mean: float
    standard_error: float | None
    """None for one seed."""
    p_value: float | None
    """Against the baseline, which itself has none."""

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" ± {self.standard_error:.2f}"
        is_significant = self.p_value is not None and self.p_value < SIGNIFICANT
        return f"{self.mean:.2f}{error}" + " †" * is_significant


@dataclass
class System:
    name: str
    seeds: int
    scores: dict[str, Figure]
    """Of each pair, and of their MEAN."""
    depths: dict[str, float]
    parameters: float
    """That one pair uses. Like the depths, a mean over pairs and seeds."""

    def record(self) -> dict[str, Any]:
        """Flat, for CSV."""
        figures = {
            f"{pair} {key}".removesuffix(" mean"): value
            for pair, figure in self.scores.items()
            for key, value in vars(figure).items()
        }
        depths = {f"{stack} layers": depth for stack, depth in self.depths.items()}
        return {
            "system": self.name,
            "seeds": self.seeds,
            **figures,
            **depths,
            "parameters": self.parameters,
        }


@dataclass
class Comparison:
    metric: str
    signature: str
    baseline: str
    systems: list[System]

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
                    "/".join(f"{depth:.3g}" for depth in system.depths.values()),
                    f"{system.parameters / 1e6:.2f}M",
                ]
            )
        return ["system", "seeds", *pairs, "p", "depth", "parameters"], rows

    def caption(self) -> str:
        return (
            f"{METRICS[self.metric]}, mean ± standard error over seeds. † differs from "
            f"{self.baseline} at p < {SIGNIFICANT}, by paired bootstrap between the median seeds; "
            f"p is for all pairs together. {self.signature}"
        )


def compare(
    systems: dict[str, list[Evaluation]], metric: str = "bleu", baseline: str | None = None
) -> Comparison:
    """`systems` has an evaluation for each seed. The baseline is by default the first."""
    baseline = next(iter(systems)) if baseline is None else baseline
    if metric not in METRICS:
        raise UserError(f"--metric is one of {', '.join(METRICS)}, not {metric}")
    if baseline not in systems:
        raise UserError(f"--baseline {baseline} is none of {', '.join(systems)}")
    for name, seeds in systems.items():
        if any(metric not in seed.signatures for seed in seeds):
            raise UserError(f"{name} has no {metric}; score it with evaluate --tokenised")
    anchor = _median(systems[baseline], metric)
    problems = (
        f"{name} {problem}"
        for name, seeds in systems.items()
        for seed in seeds
        if (problem := _mismatch(seed, anchor, metric))
    )
    refuse(f"cannot compare with {baseline}", dict.fromkeys(problems))
    described = [
        _describe(name, seeds, metric, anchor, name == baseline) for name, seeds in systems.items()
    ]
    return Comparison(metric, anchor.signatures[metric], baseline, described)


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


def _describe(
    name: str, seeds: list[Evaluation], metric: str, anchor: Evaluation, is_baseline: bool
) -> System:
    median, scores = _median(seeds, metric), {}
    for column, pairs in {**{p: [p] for p in anchor.pairs}, MEAN: list(anchor.pairs)}.items():
        values = [fmean(seed.pairs[pair].scores[metric] for pair in pairs) for seed in seeds]
        error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        p_value = None if is_baseline else _p_value(median, anchor, pairs, metric)
        scores[column] = Figure(fmean(values), error, p_value)
    parts = [each for seed in seeds for each in seed.pairs.values()]
    depths = {stack: fmean(part.depths[stack] for part in parts) for stack in parts[0].depths}
    return System(name, len(seeds), scores, depths, fmean(part.parameters for part in parts))


def _p_value(system: Evaluation, baseline: Evaluation, pairs: list[str], metric: str) -> float:
    def joined(evaluation: Evaluation, side: int) -> list[str]:
        return [line for pair in pairs for line in evaluation.pairs[pair].scored(metric)[side]]

    outputs: Any = [("baseline", joined(baseline, 0)), ("system", joined(system, 0))]
    test = PairedTest(
        outputs, {metric: make_metric(metric)}, [joined(baseline, 1)], "bs", RESAMPLES
    )
    results: Any = test()[1]
    theirs, ours = next(column for key, column in results.items() if key != "System")
    # sacreBLEU counts the resamples that differ by strictly more, so it finds a tie significant.
    return 1.0 if ours.score == theirs.score else float(ours.p_value)
