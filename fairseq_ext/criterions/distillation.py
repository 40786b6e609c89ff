"""Learning from teachers' predictions as well as from the references."""

from pathlib import Path
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ext.criterions.config import DistillationCriterionConfig, teacher_paths
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion, log_per_token
from fairseq_ext.methods.distillation import distillation_loss


@register_criterion("distillation_cross_entropy", dataclass=DistillationCriterionConfig)
class DistillationCriterion(LatentDepthCriterion):
    """Per token, (1 - w) * smoothed cross-entropy + w * distillation, plus any gates' regularisers.

    The logged ``loss`` is the cross-entropy alone, and validation needs no teacher.
    """

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        self.share = cfg.distill_weight
        self.top_k = cfg.distill_topk
        self.temperature = cfg.distill_temperature
        # A plain dict, so that teachers stay out of the optimiser and out of checkpoints.
        self.teachers: dict[Path, tuple[Any, set[str]]] = {}
        if getattr(task, "is_training", False):
            for path, pairs in teacher_paths(cfg.teacher, task.pairs).items():
                self.teachers[path] = task.load_teacher(path, pairs), set(map(str, pairs))

    def cross_entropy(
        self, model: Any, sample: dict[str, Any], reduce: bool
    ) -> tuple[Tensor, int, dict[str, Any]]:
        if not self.training:
            return super().cross_entropy(model, sample, reduce)
        output = model(**sample["net_input"])
        loss, nll = self.compute_loss(model, output, sample)
        student = model.get_normalized_probs(output, log_probs=True)
        real = sample["target"] != self.padding_idx
        taught = torch.zeros_like(loss)
        for teacher, pairs in self.teachers.values():
            rows = [row for row, pair in enumerate(sample["pairs"]) if pair in pairs]
            if rows:
                advice = teacher.predict(sample, rows, output[0].dtype)[real[rows]]
                losses = distillation_loss(
                    student[rows][real[rows]], advice, self.top_k, self.temperature
                )
                taught = taught + losses.sum()
        sample_size, log = self.summary(sample, loss, nll)
        mixed = (1 - self.share) * loss + self.share * taught
        return mixed, sample_size, {**log, "distill_loss": taught.item()}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        log_per_token("distill_loss", logging_outputs)
