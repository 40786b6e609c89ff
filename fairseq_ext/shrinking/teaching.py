"""Gives the teacher its share of a job's time."""

import logging
from collections import Counter

from fairseq_ext.shrinking import planning, student
from fairseq_ext.shrinking.distilling import Distiller, make_batches
from fairseq_ext.shrinking.job import Job

logger = logging.getLogger(__name__)

_ROWS_PER_TRANSLATION = 4  # training reads no more rows than so many while the original does one


def teach_in_time(job: Job) -> None:
    """Have the teacher go through the rows, until they end or its share of the time does."""
    state, plan, rows = job.state, job.state.round, job.rows
    if plan.is_taught:
        return
    if plan.teach_until is None:
        share = _teaching_share(job, sum(not row.target for row in rows[state.rows_taught :]))
        now = job.clock.now()
        plan.teach_until = now + max(share * (job.end - now), plan.least_seconds)
    readable = int(_ROWS_PER_TRANSLATION * 60 * plan.minutes / state.original_seconds)
    size = min(max(int(20 / state.original_seconds), 64), 1024)  # rows between two saves
    bar, start = job.progress.add_task("Teaching", total=1), job.clock.now()
    told_at = start
    while state.rows_taught < min(len(rows), max(readable, 1)):
        chunk = rows[state.rows_taught : state.rows_taught + size]
        job.teacher.teach(chunk, Counter())
        state.rows_taught += len(chunk)
        job.save()
        spent = (job.clock.now() - start) / max(plan.teach_until - start, 1e-9)
        job.progress.update(bar, completed=max(spent, state.rows_taught / len(rows)))
        if job.clock.now() - told_at > 60:
            logger.info("Teaching: %d of %d sentences", state.rows_taught, len(rows))
            told_at = job.clock.now()
        if spent >= 1:
            break
    job.progress.update(bar, completed=1)
    state.rows_used, plan.is_taught = max(state.rows_taught, readable), True
    job.save()


def _teaching_share(job: Job, untaught: int) -> float:
    teaching = job.state.original_seconds
    if untaught * teaching < planning.LEAST_SHARE * (job.end - job.clock.now()):
        return planning.MOST_SHARE  # it will be done long before
    model = student.cut(job.whole, job.uncut, (set(), set()))
    batches = make_batches(model, job.teacher.teach(job.rows[:32], Counter()), job.device)
    distiller, seconds = Distiller(model, False, job.device), []
    for batch in batches[:1] * 2:  # the first time, the encoder reads it too
        start = job.clock.now()
        distiller.update(batch, rate=0)
        seconds.append((job.clock.now() - start) / len(batch.source))
    return planning.teaching_share(teaching, min(seconds, default=teaching))
