"""Label-smoothed cross-entropy, plus the regularisers of a model's gates."""

import math
from collections.abc import Sequence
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
from fairseq_ext.callbacks.meters import Log, as_numbers, total
from fairseq_ext.callbacks.wrappers import unwrapped
from fairseq_ext.criterions.config import LatentDepthCriterionConfig
from fairseq_ext.data.batch import Batch
from fairseq_ext.methods.cross_entropy import projected_cross_entropy
from fairseq_ext.methods.depth.nesting import NestedGates
from fairseq_ext.models.base import DeepModel
from fairseq_ext.models.flags import read_flags
from fairseq_ext.models.language_models import Head
from fairseq_ext.nn.gating import gates_of, nested_gates

Output = tuple[Any, object]
"""A model gives its logits, or the result of a fused head, and its extras."""

_AT_DEPTH = "loss_depth_"
_MOSTLY_REAL = 0.95  # with less padding than that leaves, it is cheaper to mask it than to drop it


@register_criterion("latent_depth_cross_entropy", dataclass=LatentDepthCriterionConfig)
class LatentDepthCriterion(RegularisesGates, LabelSmoothedCrossEntropyCriterion):
    """Each target token pays cross_entropy + ramp * (weighted KL, D, S and H of its own row).

    The logged ``loss`` is the cross-entropy alone, so that it compares with a static model's.
    Under ``--train-depths`` it is the greatest depth's, and validation adds ``loss_depth_K``.
    In training, logged values stay on the device until a line is written.
    """

    logged_per_token: tuple[str, ...] = LOG_KEYS

    def __init__(self, cfg: LatentDepthCriterionConfig, task: FairseqTask) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        self.regularisers = read_flags(RegulariserConfig, cfg)

    def forward(
        self, model: BaseFairseqModel, sample: Batch, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        loss, sample_size, log = self.cross_entropy(model, sample, reduce)
        if gates_of(model):
            tokens = (sample["target"] != self.padding_idx).sum(1).float()
            penalties, logged = self.penalties(model, sample["pairs"], tokens)
            loss, log = sum(penalties if reduce else (), loss), {**log, **logged}
        if not model.training:
            log = as_numbers(log | self._loss_at_each_depth(model, sample))
        return loss, sample_size, log

    def cross_entropy(
        self, model: BaseFairseqModel, sample: Batch, reduce: bool
    ) -> tuple[Tensor, int, Log]:
        head, depths = self._fused_head(model, sample) if reduce else None, depths_to_train(model)
        if head is None and depths is None:
            return super().forward(model, sample, reduce)
        outputs = run_model(model, sample, depths, head)
        results = [self._losses(model, each, sample, head, reduce) for each in outputs]
        sample_size, log = self.summary(sample, *(each.sum() for each in results[0]))
        if self.report_accuracy:
            correct, counted = self.compute_accuracy(model, outputs[0], sample)
            log |= {"n_correct": correct, "total": counted}
        return self.blend([loss for loss, _ in results]), sample_size, log

    def blend(self, losses: list[Tensor]) -> Tensor:
        """Weigh the loss of the greatest depth against that of the other, if there is one."""
        greatest, *other = losses
        return greatest.lerp(other[0], self.regularisers.shallow_weight) if other else greatest

    @torch.no_grad()
    def _loss_at_each_depth(self, model: BaseFairseqModel, sample: Batch) -> Log:
        gates = _leading_gates(model)
        if gates is None:
            return {}
        head, depths = self._fused_head(model, sample), gates.trained_depths
        return {
            f"{_AT_DEPTH}{depth}": self._losses(model, output, sample, head)[0]
            for depth, output in zip(depths, run_model(model, sample, depths, head), strict=True)
        }

    def _losses(
        self,
        model: BaseFairseqModel,
        output: Output,
        sample: Batch,
        head: Head | None,
        reduce: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Return the smoothed loss and the negative log-likelihood, which a `head` has taken."""
        return output[0] if head else self.compute_loss(model, output, sample, reduce)

    def _fused_head(self, model: BaseFairseqModel, sample: Batch) -> Head | None:
        if not self._can_fuse(model):
            return None
        target, real = sample["target"].flatten(), None
        if sample["ntokens"] < _MOSTLY_REAL * len(target):
            # Unlike `nonzero`, this need not wait for the device to learn its result's size.
            real = (target == self.padding_idx).byte().argsort(stable=True)[: sample["ntokens"]]
            target = target[real]

        def head(features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
            features = features.flatten(0, 1)
            features = features if real is None else features.index_select(0, real)
            return projected_cross_entropy(features, weight, target, self.eps, self.padding_idx)

        return head

    def summary(self, sample: Batch, loss: Tensor, nll: Tensor) -> tuple[int, Log]:
        """Return the sample size, and the log that the stock criterion would write."""
        counts = {"ntokens": sample["ntokens"], "nsentences": len(sample["target"])}
        size = counts["nsentences" if self.sentence_avg else "ntokens"]
        losses = {"loss": loss.detach().clone(), "nll_loss": nll.detach()}
        return size, {**losses, "sample_size": size, **counts}

    def _can_fuse(self, model: BaseFairseqModel) -> bool:
        has_matrix = isinstance(unwrapped(model), DeepModel) and model.output_matrix() is not None
        return has_matrix and not (self.report_accuracy or self.ignore_prefix_size)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        logging_outputs = with_plain_counts(logging_outputs)
        super().reduce_metrics(logging_outputs)
        for name in cls.logged_per_token:
            log_per_token(name, logging_outputs)
        size = float(total(logging_outputs, "sample_size"))
        for name in dict.fromkeys(key for log in logging_outputs for key in log):
            if size and name.startswith(_AT_DEPTH):
                bits = float(total(logging_outputs, name)) / math.log(2)
                metrics.log_scalar(name, bits / size, size, priority=22, round=3)


def _leading_gates(model: BaseFairseqModel) -> NestedGates | None:
    """A model's depth is that of its last nested stack, which an earlier one follows."""
    return [None, *nested_gates(model).values()][-1]


def depths_to_train(model: BaseFairseqModel) -> Sequence[int] | None:
    """Return this update's depths, if the model is training and has several."""
    gates = _leading_gates(model)
    return gates.depths_to_train() if gates is not None and gates.training else None


def run_model(
    model: BaseFairseqModel,
    sample: Batch,
    depths: Sequence[int] | None,
    head: Head | None = None,
) -> list[Output]:
    """Return the output at each of the `depths`; without them, the model's one output."""
    inputs = {**sample["net_input"], **({} if head is None else {"head": head})}
    return [model(**inputs)] if depths is None else model(**inputs, depths=depths)


def with_plain_counts(logging_outputs: list[Log]) -> list[Log]:
    """Summing over workers puts the counts on the device, and each meter would read them."""
    return [
        log | as_numbers({key: log[key] for key in ("ntokens", "sample_size") if key in log})
        for log in logging_outputs
    ]


def log_per_token(name: str, logging_outputs: list[Log]) -> None:
    """Log the mean of `name` for a token, in nats, if the criterion reported it."""
    tokens = float(total(logging_outputs, "ntokens"))
    if tokens and any(name in log for log in logging_outputs):
        metrics.log_scalar(
            name, total(logging_outputs, name) / tokens, tokens, priority=30, round=4
        )
