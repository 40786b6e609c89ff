"""Makes sure that systems were scored on the same text, and scores them in the same way."""

import logging
from dataclasses import dataclass

from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.scores import METRICS, Evaluation
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.tokenisers import BY_SPACES, TokeniserChoice, require_tokeniser

logger = logging.getLogger(__name__)


@dataclass
class Comparable:
    """Systems with an evaluation for each seed, and the tokeniser that all use for each pair."""

    systems: dict[str, list[Evaluation]]
    metric: str
    baseline: str
    tokenisers: dict[str, str]

    @classmethod
    def of(
        cls,
        systems: dict[str, list[Evaluation]],
        metric: str = "bleu",
        baseline: str | None = None,
        tokenize: str | None = None,
    ) -> "Comparable":
        """Check and align `systems`, of which the first is the default baseline.

        `tokenize` names sacreBLEU's tokeniser, with which BLEU is scored anew from the texts.
        """
        baseline = next(iter(systems)) if baseline is None else baseline
        _require_comparable(systems, metric, baseline)
        evaluations = [seed for seeds in systems.values() for seed in seeds]
        tokenisers = _common_tokenisers(evaluations, TokeniserChoice.parse(tokenize), metric)
        alike = {
            name: [_scored_alike(seed, metric, tokenisers) for seed in seeds]
            for name, seeds in systems.items()
        }
        return cls(alike, metric, baseline, {p: tokenisers[p] for p in alike[baseline][0].pairs})

    def median(self, name: str) -> Evaluation:
        """Return the system's middle seed, or the lower of the two in the middle."""
        seeds = sorted(self.systems[name], key=lambda seed: seed.mean(self.metric))
        return seeds[(len(seeds) - 1) // 2]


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


def _mismatch(seed: Evaluation, anchor: Evaluation, metric: str) -> str | None:
    if set(seed.pairs) != set(anchor.pairs):
        return f"has the pairs {', '.join(seed.pairs)}, not {', '.join(anchor.pairs)}"
    if any(
        seed.pairs[p].scored(metric)[1:] != anchor.pairs[p].scored(metric)[1:] for p in seed.pairs
    ):
        return "was scored on other references"
    return None
