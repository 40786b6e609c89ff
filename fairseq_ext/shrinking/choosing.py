"""Times the candidates for a job's student, and chooses its shape."""

import logging
from dataclasses import replace
from functools import cache, partial

from fairseq_ext.formats.shrunk import ORIGINAL, SHRUNK, Shape, Targets
from fairseq_ext.serving.loading import load_translator
from fairseq_ext.shrinking import planning, student
from fairseq_ext.shrinking.job import Job
from fairseq_ext.shrinking.making import trial_loss
from fairseq_ext.shrinking.shipping import ship
from fairseq_ext.shrinking.timing import evenly
from fairseq_ext.shrinking.verifying import score_set

logger = logging.getLogger(__name__)

_DECIDING = 1000  # so many validation sentences decide whether training is needed


def needs_training(job: Job) -> bool:
    """Try the cheapest cut first: a narrower beam may be fast enough, and good enough."""
    state, options, plan = job.state, job.options, job.state.round
    if not state.speedups:
        logger.info("Timing the original: %s, in %s", job.uncut, job.baseline.engine)
        shapes = planning.narrower_beams(job.uncut)
        seconds = job.meter.seconds_at([shape.beam for shape in shapes])
        state.original_seconds = seconds[job.uncut.beam]
        state.speedups = {str(s): state.original_seconds / seconds[s.beam] for s in shapes}
        for name, speedup in list(state.speedups.items())[1:]:
            logger.info("%s: %.2f times as fast", name, speedup)
        if not job.depths or job.uncut.decoder in job.depths:
            wanted = options.speedup * planning.MARGIN
            state.shape = next((s for s in shapes if state.speedups[str(s)] >= wanted), None)
    if plan.needs_training is None:
        is_asked = options.always_train or options.updates is not None or state.result is not None
        is_cut = state.shape is None or len(job.original.members) > 1  # to its first member
        plan.needs_training = is_asked or is_cut or not _holds_untrained(job)
        job.save()
    return plan.needs_training


def _holds_untrained(job: Job) -> bool:
    """Only half of the allowance may be used here, as the test text will score otherwise."""
    assert job.state.shape is not None
    strict = Targets(1, job.targets.max_loss / 2, (job.targets.min_agreement + 100) / 2)
    for each in evenly(job.text.valid, _DECIDING):
        lines, beam = each.sources, job.state.shape.beam
        outputs = {
            ORIGINAL: job.baseline.translate(lines, each.pair),
            SHRUNK: job.baseline.translate(lines, each.pair, beam),
        }
        if strict.shortfall(score_set(each, outputs)):
            return False
    return True


def choose_shape(job: Job) -> None:
    """An earlier round's shape stays, unless the words of further text have made it slow."""
    state, options, shape = job.state, job.options, job.state.shape
    if state.round.is_planned:
        return
    if shape is None and job.uncut.beam > 1:
        _time_greedy_again(job)
    could_be_slow = shape and shape.is_trimmed and state.speedups[str(shape)] >= options.speedup
    if shape is None or (could_be_slow and _speedup_of(job, shape) < options.speedup):
        trims = not options.keep_vocabulary and student.can_trim(job.whole.description)
        state.shape = _best_of(job, planning.ladders(job.uncut, trims, job.depths))
    if (expected := state.speedups[str(state.shape)]) < options.speedup:
        logger.warning("no shape reaches --speedup %g, so this is the fastest", options.speedup)
    logger.info("The plan: %s, about %.1f times as fast", state.shape, expected)
    state.round.is_planned = True
    job.save()


def _best_of(job: Job, ladders: list[list[Shape]]) -> Shape:
    """Each order of cutting offers its gentlest shape, and a short trial decides between them."""
    speedup_of, wanted, offers = cache(partial(_speedup_of, job)), job.options.speedup, []
    for shapes in ladders:
        possible = [each for each in shapes if student.can_cut(job.whole, each)] or shapes[:1]
        offers.append(planning.gentlest(possible, speedup_of, wanted))
    enough = [s for s in dict.fromkeys(offers) if speedup_of(s) >= wanted * planning.MARGIN]
    if len(enough) > 1:
        return min(enough, key=partial(trial_loss, job))
    return max(offers, key=speedup_of)


def _time_greedy_again(job: Job) -> None:
    """Keep the lower gain: all estimates rest on it, and a slow spell can raise it by a third."""
    beam, name = job.uncut.beam, str(replace(job.uncut, beam=1))
    seconds = job.meter.seconds_at([beam, 1])
    logger.info("%s, timed again: %.2f times as fast", name, seconds[beam] / seconds[1])
    job.state.speedups[name] = min(job.state.speedups[name], seconds[beam] / seconds[1])


def _speedup_of(job: Job, shape: Shape) -> float:
    state, folder, words = job.state, job.work / "scratch/candidate", job.words
    start = job.clock.now()
    ship(student.cut(job.whole, shape, words), folder, job.text.valid)
    state.export_seconds = 3 * (job.clock.now() - start)  # two exports, and the card
    gain = job.meter.gain_of(load_translator(folder, "cpu", threads=job.options.threads))
    state.speedups[str(shape)] = gain * state.speedups[str(replace(job.uncut, beam=1))]
    logger.info("%s: %.2f times as fast", shape, state.speedups[str(shape)])
    return state.speedups[str(shape)]
