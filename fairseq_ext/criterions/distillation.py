"""Learning from teachers' predictions as well as from the references."""

from collections.abc import Iterator
from pathlib import Path

import torch
from fairseq.criterions import register_criterion
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.meters import Log
from fairseq_ext.criterions.config import DistillationCriterionConfig, teacher_paths
from fairseq_ext.criterions.latent_depth import (
    LatentDepthCriterion,
    depths_to_train,
    run_model,
)
from fairseq_ext.criterions.teacher import Teacher
from fairseq_ext.data.batch import Batch
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.methods.distillation import distillation_loss
from fairseq_ext.methods.host import upload
from fairseq_ext.models.flags import broken_rules, read_flags

_NAME = "distillation_cross_entropy"


@register_criterion(_NAME, dataclass=DistillationCriterionConfig)
class DistillationCriterion(LatentDepthCriterion):
    """A token pays (1 - w) * smoothed cross-entropy + w * distillation + the gates' regularisers.

    The logged ``loss`` is the cross-entropy alone, and validation needs no teacher.
    """

    logged_per_token = (*LatentDepthCriterion.logged_per_token, "distill_loss")

    def __init__(self, cfg: DistillationCriterionConfig, task: FairseqTask) -> None:
        super().__init__(cfg, task)
        self.share = cfg.distill_weight
        self.top_k = cfg.distill_topk
        self.temperature = cfg.distill_temperature
        # A plain dict, so that teachers stay out of the optimiser and out of checkpoints.
        self.teachers: dict[Path, tuple[Teacher, set[str]]] = {}
        if getattr(task, "is_training", False):
            for path, pairs in teacher_paths(str(cfg.teacher), task.pairs).items():
                teacher = Teacher(path, pairs, task.description, task.data_folder(task.cfg))
                self.teachers[path] = teacher, set(map(str, pairs))

    def cross_entropy(
        self, model: BaseFairseqModel, sample: Batch, reduce: bool
    ) -> tuple[Tensor, int, Log]:
        if not self.training:
            return super().cross_entropy(model, sample, reduce)
        outputs = run_model(model, sample, depths_to_train(model))
        real = sample["target"] != self.padding_idx
        advice = list(self._advice(sample, outputs[0][0].dtype))
        mixed, logs = [], []
        for output in outputs:
            loss, nll = self.compute_loss(model, output, sample)
            student = model.get_normalized_probs(output, log_probs=True)
            taught = torch.zeros_like(loss)
            for rows, teacher in advice:
                losses = distillation_loss(student[rows], teacher, self.top_k, self.temperature)
                taught = taught + losses.where(real[rows], 0).sum()
            sample_size, log = self.summary(sample, loss, nll)
            mixed.append((1 - self.share) * loss + self.share * taught)
            logs.append({**log, "distill_loss": taught.detach()})
        return self.blend(mixed), sample_size, logs[0]

    def _advice(self, sample: Batch, dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each teacher's sentences, and its log-probabilities for them [rows, T, words]."""
        for teacher, pairs in self.teachers.values():
            if rows := [row for row, pair in enumerate(sample["pairs"]) if pair in pairs]:
                yield upload(rows, sample["target"].device), teacher.predict(sample, rows, dtype)


def distillation_conflicts(training: Training) -> Iterator[str]:
    """Yield why a run cannot distil, if its criterion asks for that."""
    if training.settings.criterion != _NAME:
        return
    flags = read_flags(DistillationCriterionConfig, training.criterion_flags)
    yield from broken_rules(flags)
    if not flags.teacher:
        yield f"--criterion {_NAME} needs --teacher"
    if flags.report_accuracy:
        yield "--report-accuracy does not work with distillation"
    if training.description is None or training.description.task != TRANSLATION:
        yield f"--criterion {_NAME} works only with translation"
