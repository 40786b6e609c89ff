"""``fairseq-ext shrink``: runs each step that the job's state does not record as done."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from rich.progress import Progress

from fairseq_ext.errors import UserError
from fairseq_ext.formats import exported, shrunk
from fairseq_ext.formats.digests import value_digest
from fairseq_ext.formats.folders import require_replaceable
from fairseq_ext.formats.ownership import require_ours
from fairseq_ext.formats.shrunk import Shrunk, TrainingRecord
from fairseq_ext.serving.threads import torch_threads, usable_threads
from fairseq_ext.shrinking import student
from fairseq_ext.shrinking.card import publish
from fairseq_ext.shrinking.choosing import choose_shape, needs_training
from fairseq_ext.shrinking.job import WORK, Job
from fairseq_ext.shrinking.making import make_student
from fairseq_ext.shrinking.options import ShrinkOptions
from fairseq_ext.shrinking.original import Original
from fairseq_ext.shrinking.report import write_report
from fairseq_ext.shrinking.state import Clock
from fairseq_ext.shrinking.teaching import teach_in_time
from fairseq_ext.shrinking.text import read_text
from fairseq_ext.shrinking.verifying import verify
from fairseq_ext.shrinking.workspace import working_in
from fairseq_ext.text.languages import Pair
from fairseq_ext.version import __version__

logger = logging.getLogger(__name__)


def run_job(
    model: str, raw: Path, pairs: list[Pair], out: Path, options: ShrinkOptions, progress: Progress
) -> Shrunk:
    clock, work = Clock(), out / WORK
    if out.exists() and not work.is_dir() and (not out.is_dir() or any(out.iterdir())):
        if not (out / shrunk.FILE).is_file():
            raise UserError(f"{out} exists and was not made by this command; choose another --out")
        if not options.restart:
            raise UserError(
                f"{out} has lost its {WORK}, so its job cannot go on; choose another --out, or "
                "give --restart to replace the model"
            )
    for name in (shrunk.MODEL, shrunk.CHECKPOINT):
        if Path(model).resolve().is_relative_to((out / name).resolve()):
            raise UserError(f"writing to {out} would replace {model}; choose another --out")
        require_replaceable(out / name, exported.MANIFEST, exported.VERSION)
    for name in (shrunk.FILE, shrunk.REPORT):
        require_ours(out / name)
    threads = options.threads or usable_threads()
    with working_in(work) as scratch, torch_threads(threads), torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        original = Original.open(model, work)
        if original.is_in_ctranslate2:
            raise UserError(
                f"{model} is a CTranslate2 export, whose weights cannot be trained; give the "
                "model that it was exported from. fairseq-ext teach takes it as it is"
            )
        whole = student.open_whole(original.members[0], pairs)
        text = read_text(raw, whole.description.pairs, options.text, scratch, out)
        return _run(
            Job(original, whole, text, out, replace(options, threads=threads), clock, progress)
        )


def _run(job: Job) -> Shrunk:
    state, tests = job.state, job.text.tests
    if any(each.is_judged and not each.references for each in tests):
        logger.warning(
            "the test text has no references, so --max-loss cannot be checked on it, and "
            "--min-agreement decides; to measure BLEU, give --test SOURCE,TARGET"
        )
    tested_on = value_digest([state.round.number, job.options.threads, list(map(vars, tests))])
    shipped = job.work / "shipped"
    is_known = state.result is not None and state.verified_on == tested_on and shipped.exists()
    # A miss in speed is timed anew, as the machine may have been busy.
    if state.result is None or not (is_known and Shrunk.from_json(state.result).is_fast_enough):
        if needs_training(job):
            teach_in_time(job)
            choose_shape(job)
        state.result = _verify(job, shipped, make_student(job, shipped)).to_json()
        state.verified_on = tested_on
        job.save()
    result = replace(Shrunk.from_json(state.result), targets=job.targets)
    publish(shipped, job.out / shrunk.MODEL, result)
    write_report(result, job.out / shrunk.REPORT)
    result.save(job.out / shrunk.FILE)
    return result


def _verify(job: Job, shipped: Path, training: TrainingRecord) -> Shrunk:
    state = job.state
    assert state.shape is not None
    logger.info("Scoring and timing the exported model beside the original")
    batches = int(job.patience / 8 / state.original_seconds / 64)  # which leaves time for 5 rounds
    timed = 64 * min(max(batches, 2), 16)
    shapes = job.uncut, state.shape
    measured = verify(job.baseline, shipped, shapes, job.text.tests, timed, job.patience)
    return Shrunk(
        original=job.original.name,
        pairs=list(map(str, job.pairs)),
        targets=job.targets,
        systems=measured.systems,
        threads=job.baseline.translator.engine.threads,
        timed_sentences=measured.timed_sentences,
        tests=measured.tests,
        candidates=state.speedups,
        training=training,
        minutes=job.clock.now() / 60,
        budget=state.round.minutes,
        fairseq_ext=__version__,
    )
