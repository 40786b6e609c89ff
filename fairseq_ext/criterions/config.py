"""The weights of the gates' regularisers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.dataclass import ChoiceEnum, FairseqDataclass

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
