"""Cuts, trains and exports a job's student."""

import logging
from collections import Counter
from pathlib import Path

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats import shrunk
from fairseq_ext.formats.shrunk import TrainingRecord
from fairseq_ext.serving.export.formats import FAIRSEQ
from fairseq_ext.shrinking import student
from fairseq_ext.shrinking.course import Course
from fairseq_ext.shrinking.distilling import Distiller, make_batches
from fairseq_ext.shrinking.job import Job
from fairseq_ext.shrinking.shipping import ship
from fairseq_ext.shrinking.text import Lesson
from fairseq_ext.shrinking.timing import evenly

logger = logging.getLogger(__name__)

_WATCHING = 200  # so many validation sentences follow the training


def make_student(job: Job, shipped: Path) -> TrainingRecord:
    """Cut the student, train it if it needs that, and export it to `shipped`."""
    state, text, trains = job.state, job.text, job.state.round.needs_training
    assert state.shape is not None
    lessons = job.lessons if trains else []
    model = student.cut(job.whole, state.shape, job.words if trains else (set(), set()))
    updates, sentences, precision = _distil(job, model) if trains else (0, 0, None)
    logger.info("Exporting")
    ship(model, shipped, text.valid, updates)
    ship(model, job.out / shrunk.CHECKPOINT, text.valid, updates, [(FAIRSEQ, None)])
    references = sum(bool(row.target) for row in job.rows[: state.rows_used])
    return TrainingRecord(
        files=text.files,
        general_files=text.general_files,
        unused=text.unused,
        available=len(job.rows),
        taught=len(lessons) - references,
        references=references,
        dropped=dict(job.dropped),
        updates=updates,
        passes=sentences / max(len(lessons), 1),
        lr=state.lr,
        trials=state.trials,
        precision=precision,
        asked_updates=state.round.updates,
    )


def _distil(job: Job, model: TrainedModel) -> tuple[int, int, str]:
    """Train `model` in place. Return its updates, the sentences in them, and the precision."""
    state, device = job.state, job.device
    assert state.shape is not None
    distiller = Distiller(model, state.shape.encoder < job.uncut.encoder, device)
    path, seed = job.work / "training.pt", job.options.seed
    course = Course(distiller, path, state, job.clock, job.save, seed)
    if not state.round.is_trained:
        if not (batches := make_batches(model, job.lessons, device)):
            raise UserError(
                "no training sentence fits the model: each is too long, or its translation "
                "has characters that the vocabulary lacks"
            )
        valid = make_batches(model, _validation_rows(job), device)
        if state.lr is None:
            state.lr = job.options.lr or course.find_rate(batches, valid, job.end, job.progress)
        course.train(batches, valid, state.lr, job.end, job.progress)
    model.model.cpu()
    return course.updates, course.sentences, str(distiller.dtype).removeprefix("torch.")


def _validation_rows(job: Job) -> list[Lesson]:
    """Their targets are of the kind that most of the training text has."""
    references = sum(bool(row.target) for row in job.rows[: job.state.rows_used])
    rows = []
    for each in evenly(job.text.valid, _WATCHING):
        has_own = each.references and 2 * references > len(job.lessons)
        targets = each.references[0] if has_own else [""] * len(each.sources)
        rows += [Lesson(each.pair, *two) for two in zip(each.sources, targets, strict=True)]
    return job.teacher.teach(rows, Counter())
