"""Label-smoothed cross-entropy, plus the regularisers of a model's gates."""

from collections import defaultdict
from typing import Any

import torch
from fairseq import metrics
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from torch import Tensor

from fairseq_ext.criterions.config import LatentDepthCriterionConfig
from fairseq_ext.methods.cross_entropy import projected_cross_entropy
from fairseq_ext.methods.depth import losses
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.models.base import gates_of
from fairseq_ext.models.stack import row_name

_LOGGED_PER_TOKEN = (
    "gate_loss",
    "gate_kl",
    "gate_depth",
    "gate_share",
    "gate_entropy",
    "gate_ramp",
    "encoder_depth",
    "decoder_depth",
)


@register_criterion("latent_depth_cross_entropy", dataclass=LatentDepthCriterionConfig)
class LatentDepthCriterion(LabelSmoothedCrossEntropyCriterion):
    """Each target token pays cross_entropy + ramp * (weighted KL, D, S and H of its own row).

    The logged ``loss`` is the cross-entropy alone, so that it compares with a static model's.
    """

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        self.prior = str(cfg.prior)
        self.beta_prior = losses.beta_prior(cfg.prior_a, cfg.prior_b)
        self.weights = {
            "gate_kl": cfg.sparsity_weight,
            "gate_depth": cfg.depth_weight,
            "gate_share": cfg.share_weight,
            "gate_entropy": cfg.entropy_weight,
        }

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        loss, sample_size, log = self.cross_entropy(model, sample, reduce)
        tokens = (sample["target"] != self.padding_idx).sum(1).float()
        logged: dict[str, Any] = defaultdict(float)
        for stack, gates in gates_of(model).items():
            names = [row_name(pair, model.args.gates_by) for pair in sample["pairs"]]
            rows = gates.row_indices(names)
            terms = {name: (term[rows] * tokens).sum() for name, term in self._terms(gates).items()}
            ramp = gates.schedule.ramp(gates.update)
            penalty = ramp * sum(weight * terms[name] for name, weight in self.weights.items())
            if reduce and not gates.committed:
                loss = loss + penalty
            logged[f"{stack}_depth"] = terms.pop("depth").item()
            logged["gate_ramp"] = ramp * sample["ntokens"]
            for name, term in {**terms, "gate_loss": penalty}.items():
                logged[name] += term.item()
        return loss, sample_size, {**log, **logged}

    def _terms(self, gates: Gates) -> dict[str, Tensor]:
        """Each [rows]."""
        logits = gates.logits()
        prior: Tensor | float = self.beta_prior if self.prior == "beta" else 0.0
        if self.prior == "agged_posterior":
            prior = losses.aggregated_prior(logits)
        no_target = logits.new_zeros(len(logits))
        return {
            "gate_kl": losses.kl_divergence(logits, prior),
            "gate_depth": losses.depth_error(logits, gates.depth) if gates.depth else no_target,
            "gate_share": losses.disagreement(logits).expand(len(logits)),
            "gate_entropy": losses.entropy(logits),
            "depth": losses.expected_depth(logits),
        }

    def cross_entropy(
        self, model: Any, sample: dict[str, Any], reduce: bool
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
        """The sample size, and the log that the stock criterion would write."""
        counts = {"ntokens": sample["ntokens"], "nsentences": len(sample["target"])}
        size = counts["nsentences" if self.sentence_avg else "ntokens"]
        return size, {"loss": loss.item(), "nll_loss": nll.item(), "sample_size": size, **counts}

    def _can_fuse(self, model: Any, device: torch.device) -> bool:
        """Not in half precision: the fused gradient is taken before the loss is scaled."""
        matrix = model.output_matrix() if hasattr(model, "output_matrix") else None
        return (
            matrix is not None
            and matrix.dtype == torch.float32
            and not torch.is_autocast_enabled(device.type)
            and not (self.report_accuracy or self.ignore_prefix_size)
        )

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        for name in _LOGGED_PER_TOKEN:
            log_per_token(name, logging_outputs)


def log_per_token(name: str, logging_outputs: list[dict[str, Any]]) -> None:
    """In nats, if the criterion reported it."""
    tokens = float(sum(log.get("ntokens", 0) for log in logging_outputs))
    if tokens and any(name in log for log in logging_outputs):
        total = float(sum(log.get(name, 0) for log in logging_outputs))
        metrics.log_scalar(name, total / tokens, tokens, priority=30, round=4)
