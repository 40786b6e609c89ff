"""The flags of the criteria."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterionConfig,
)

from fairseq_ext.callbacks.depth.flags import RegulariserConfig
from fairseq_ext.errors import UserError
from fairseq_ext.models.flags import option
from fairseq_ext.text.languages import Pair, list_pairs


@dataclass
class LatentDepthCriterionConfig(RegulariserConfig, LabelSmoothedCrossEntropyCriterionConfig):
    pass


@dataclass
class DistillationCriterionConfig(LatentDepthCriterionConfig):
    teacher: Optional[str] = option(
        None, "a checkpoint for all pairs, or one for each: en-es=es.pt,en-fr=fr.pt"
    )
    distill_weight: float = option(0.5, "the teacher's share of the loss", at_least=0, at_most=1)
    distill_temperature: float = option(1.0, "temperature of the teacher and the student", above=0)
    distill_topk: int = option(8, "how many of the teacher's likeliest words count", above=0)


def teacher_paths(given: str, pairs: list[Pair]) -> dict[Path, list[Pair]]:
    """Return the pairs that each checkpoint teaches."""
    if not re.match(r"[\w-]+=", given):
        return {Path(given): pairs}
    named = dict(item.partition("=")[::2] for item in given.split(","))
    paths = {Pair.parse(name): Path(path) for name, path in named.items()}
    if set(paths) != set(pairs):
        raise UserError(f"--teacher must name a checkpoint for each of {list_pairs(pairs)}")
    return {path: [p for p in pairs if paths[p] == path] for path in paths.values()}
