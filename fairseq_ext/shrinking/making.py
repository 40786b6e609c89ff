"""Cuts, trains and exports a job's student."""

import logging
from collections import Counter
from math import inf, isfinite
from pathlib import Path

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats import shrunk
from fairseq_ext.formats.shrunk import Shape, TrainingRecord
from fairseq_ext.serving.export.formats import FAIRSEQ
from fairseq_ext.shrinking import student
from fairseq_ext.shrinking.course import Course
from fairseq_ext.shrinking.distilling import USUAL_RATE, Distiller, make_batches, train_briefly
from fairseq_ext.shrinking.job import Job
from fairseq_ext.shrinking.shipping import ship
from fairseq_ext.shrinking.text import Lesson
from fairseq_ext.shrinking.timing import evenly

logger = logging.getLogger(__name__)

_WATCHING = 200  # so many validation sentences follow the training
_TRIAL_UPDATES = 10, 50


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


def trial_loss(job: Job, shape: Shape) -> float:
    """Return the validation loss of a student of this shape, after a hundredth of the time."""
    model, state = student.cut(job.whole, shape, job.words), job.state
    fitting = int(0.06 * state.round.minutes / state.original_seconds)  # each as 10 translations
    updates = min(max(fitting, _TRIAL_UPDATES[0]), _TRIAL_UPDATES[1])
    rows = job.lessons[:: max(1, len(job.lessons) // (50 * updates))]
    batches, valid = (make_batches(model, r, job.device) for r in (rows, _validation_rows(job)))
    if not (batches and valid):
        return inf
    distiller = _distiller(job, model, shape)
    train_briefly(distiller, batches, updates, job.options.lr or USUAL_RATE, job.options.seed)
    loss = distiller.loss_on(valid)
    logger.info("%s: validation loss %.3f after %d updates", shape, loss, updates)
    return loss if isfinite(loss) else inf


def _distiller(job: Job, model: TrainedModel, shape: Shape) -> Distiller:
    """An encoder with two thirds of its layers stays frozen, as more updates then gain more."""
    return Distiller(model, 3 * shape.encoder < 2 * job.uncut.encoder, job.device)


def _distil(job: Job, model: TrainedModel) -> tuple[int, int, str]:
    """Train `model` in place. Return its updates, the sentences in them, and the precision."""
    state, device = job.state, job.device
    assert state.shape is not None
    distiller = _distiller(job, model, state.shape)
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
