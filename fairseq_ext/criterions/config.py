"""The flags of the criteria."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.dataclass import ChoiceEnum, FairseqDataclass

from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Pair, list_pairs
from fairseq_ext.models.config import flag, option

Prior: Any = ChoiceEnum(["uniform", "beta", "agged_posterior"])


@dataclass
class RegulariserConfig(FairseqDataclass):
    sparsity_weight: float = option(0.01, "weight of the KL divergence from the prior")
    depth_weight: float = option(0.1, "weight of the squared distance from the target depth")
    share_weight: float = option(0.0, "weight of the variance of the gates across rows")
    entropy_weight: float = option(0.1, "weight of the gates' entropy, which separates them")
    prior: Prior = option("uniform", "prior probability of using a layer")
    prior_a: float = option(1.0, "with --prior beta, the prior is A / (A + B)")
    prior_b: float = option(1.0, "with --prior beta, the prior is A / (A + B)")


@dataclass
class LatentDepthCriterionConfig(RegulariserConfig, LabelSmoothedCrossEntropyCriterionConfig):
    pass


def regulariser_conflicts(cfg: Any) -> Iterator[str]:
    for name in ("sparsity_weight", "depth_weight", "share_weight", "entropy_weight"):
        if not getattr(cfg, name) >= 0:
            yield f"{flag(name)} must not be negative"
    for name in ("prior_a", "prior_b"):
        if not getattr(cfg, name) > 0:
            yield f"{flag(name)} must be above 0"
        elif getattr(cfg, name) != 1 and str(cfg.prior) != "beta":
            yield f"{flag(name)} needs --prior beta"


@dataclass
class DistillationCriterionConfig(LatentDepthCriterionConfig):
    teacher: Optional[str] = option(
        None, "a checkpoint for all pairs, or one for each: en-es=es.pt,en-fr=fr.pt"
    )
    distill_weight: float = option(0.5, "the teacher's share of the loss")
    distill_temperature: float = option(1.0, "temperature of the teacher and the student")
    distill_topk: int = option(8, "how many of the teacher's likeliest words count")


def teacher_paths(given: str, pairs: list[Pair]) -> dict[Path, list[Pair]]:
    """The pairs that each checkpoint teaches."""
    if not re.match(r"[\w-]+=", given):
        return {Path(given): pairs}
    named = dict(item.partition("=")[::2] for item in given.split(","))
    paths = {Pair.parse(name): Path(path) for name, path in named.items()}
    if set(paths) != set(pairs):
        raise UserError(f"--teacher must name a checkpoint for each of {list_pairs(pairs)}")
    return {path: [p for p in pairs if paths[p] == path] for path in paths.values()}


def distillation_conflicts(cfg: Any) -> Iterator[str]:
    if not cfg.teacher:
        yield "--criterion distillation_cross_entropy needs --teacher"
    if not 0 <= cfg.distill_weight <= 1:
        yield "--distill-weight must be from 0 to 1"
    for name in ("distill_temperature", "distill_topk"):
        if not getattr(cfg, name) > 0:
            yield f"{flag(name)} must be above 0"
    if cfg.report_accuracy:
        yield "--report-accuracy does not work with distillation"
