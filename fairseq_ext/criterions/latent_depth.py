"""Label-smoothed cross-entropy, plus the regularisers of a model's gates."""

from typing import Any

import torch
from fairseq import metrics
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_ext.callbacks.depth.flags import RegulariserConfig
from fairseq_ext.callbacks.depth.regularisers import LOG_KEYS, RegularisesGates
from fairseq_ext.criterions.config import LatentDepthCriterionConfig
from fairseq_ext.methods.cross_entropy import projected_cross_entropy
from fairseq_ext.models.base import DeepModel, gates_of
from fairseq_ext.models.flags import read_flags


@register_criterion("latent_depth_cross_entropy", dataclass=LatentDepthCriterionConfig)
class LatentDepthCriterion(RegularisesGates, LabelSmoothedCrossEntropyCriterion):
    """Each target token pays cross_entropy + ramp * (weighted KL, D, S and H of its own row).

    The logged ``loss`` is the cross-entropy alone, so that it compares with a static model's.
    """

    def __init__(self, cfg: LatentDepthCriterionConfig, task: FairseqTask) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        self.regularisers = read_flags(RegulariserConfig, cfg)

    def forward(
        self, model: BaseFairseqModel, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        loss, sample_size, log = self.cross_entropy(model, sample, reduce)
        if not gates_of(model):
            return loss, sample_size, log
        tokens = (sample["target"] != self.padding_idx).sum(1).float()
        penalties, logged = self.penalties(model, sample["pairs"], tokens)
        return sum(penalties if reduce else (), loss), sample_size, {**log, **logged}

    def cross_entropy(
        self, model: BaseFairseqModel, sample: dict[str, Any], reduce: bool
    ) -> tuple[Tensor, int, dict[str, Any]]:
        target = sample["target"]
        if not (reduce and self._can_fuse(model, target.device)):
            return super().forward(model, sample, reduce)
        real = (target.flatten() != self.padding_idx).nonzero()[:, 0]

        def head(features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
            features = features.flatten(0, 1).index_select(0, real)
            return projected_cross_entropy(features, weight, target.flatten()[real], self.eps)

        (loss, nll), _ = model(**sample["net_input"], head=head)
        return loss, *self.summary(sample, loss, nll)

    def summary(
        self, sample: dict[str, Any], loss: Tensor, nll: Tensor
    ) -> tuple[int, dict[str, Any]]:
        """Return the sample size, and the log that the stock criterion would write."""
        counts = {"ntokens": sample["ntokens"], "nsentences": len(sample["target"])}
        size = counts["nsentences" if self.sentence_avg else "ntokens"]
        return size, {"loss": loss.item(), "nll_loss": nll.item(), "sample_size": size, **counts}

    def _can_fuse(self, model: BaseFairseqModel, device: torch.device) -> bool:
        """It cannot in half precision, as the fused gradient is taken before the loss is scaled."""
        matrix = model.output_matrix() if isinstance(model, DeepModel) else None
        return (
            matrix is not None
            and matrix.dtype == torch.float32
            and not torch.is_autocast_enabled(device.type)
            and not (self.report_accuracy or self.ignore_prefix_size)
        )

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        for name in LOG_KEYS:
            log_per_token(name, logging_outputs)


def log_per_token(name: str, logging_outputs: list[dict[str, Any]]) -> None:
    """Log the mean of `name` for a token, in nats, if the criterion reported it."""
    tokens = float(sum(log.get("ntokens", 0) for log in logging_outputs))
    if tokens and any(name in log for log in logging_outputs):
        total = float(sum(log.get(name, 0) for log in logging_outputs))
        metrics.log_scalar(name, total / tokens, tokens, priority=30, round=4)
