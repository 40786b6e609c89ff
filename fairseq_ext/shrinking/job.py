"""``fairseq-ext shrink``: runs each step that the job's state does not record as done."""

import json
import logging
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from rich.progress import Progress

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats import exported, shrunk
from fairseq_ext.formats.digests import value_digest
from fairseq_ext.formats.folders import require_replaceable, write_json
from fairseq_ext.formats.ownership import require_ours
from fairseq_ext.formats.shrunk import ORIGINAL, SHRUNK, Shape, Shrunk, Targets, TrainingRecord
from fairseq_ext.serving.devices import parse_device, require_gpu
from fairseq_ext.serving.export.formats import FAIRSEQ
from fairseq_ext.serving.loading import load_translator
from fairseq_ext.serving.threads import torch_threads, usable_threads
from fairseq_ext.shrinking import planning, student
from fairseq_ext.shrinking.card import publish
from fairseq_ext.shrinking.course import Course
from fairseq_ext.shrinking.distilling import Distiller, make_batches
from fairseq_ext.shrinking.options import ShrinkOptions
from fairseq_ext.shrinking.original import Original
from fairseq_ext.shrinking.report import write_report
from fairseq_ext.shrinking.shipping import ship
from fairseq_ext.shrinking.state import Clock, Round, State
from fairseq_ext.shrinking.teacher import TextTeacher, fastest_form, nothing_taught, translate_lines
from fairseq_ext.shrinking.text import Lesson, StudyText, read_text
from fairseq_ext.shrinking.timing import SpeedMeter, evenly
from fairseq_ext.shrinking.verifying import score_set, verify
from fairseq_ext.shrinking.workspace import working_in
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import normalise
from fairseq_ext.version import __version__

logger = logging.getLogger(__name__)

_WORK, _ROWS = ".shrinking", "rows.json"
_MOST_ROWS = 1_000_000
_DECIDING, _WATCHING = 1000, 200  # the validation sentences that decide on training, and follow it
_ROWS_PER_TRANSLATION = 4  # training reads no more rows than so many while the original does one


def run_job(
    model: str, raw: Path, pairs: list[Pair], out: Path, options: ShrinkOptions, progress: Progress
) -> Shrunk:
    clock, work = Clock(), out / _WORK
    if out.exists() and not work.is_dir() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and was not made by this command; choose another --out")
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
        return _Job(
            original, whole, text, out, replace(options, threads=threads), clock, progress
        ).run()


class _Job:
    def __init__(
        self,
        original: Original,
        whole: TrainedModel,
        text: StudyText,
        out: Path,
        options: ShrinkOptions,
        clock: Clock,
        progress: Progress,
    ) -> None:
        self.original, self.whole, self.text, self.options = original, whole, text, options
        self.out, self.work, self.clock, self.progress = out, out / _WORK, clock, progress
        self.pairs, self.device = whole.description.pairs, _device(options.device)
        self.layers = student.depths_of(whole)
        self.depths = planning.read_depths(options.depths, self.layers[1])
        self.targets = Targets(options.speedup, options.max_loss, options.min_agreement)
        self.dropped = Counter(text.dropped)
        self.state = self._open_state()
        self.rows = self._open_rows()

    def run(self) -> Shrunk:
        state, tests = self.state, self.text.tests
        if any(each.is_judged and not each.references for each in tests):
            logger.warning(
                "the test text has no references, so --max-loss cannot be checked on it, and "
                "--min-agreement decides; to measure BLEU, give --test SOURCE,TARGET"
            )
        tested_on = value_digest([state.round.number, self.options.threads, list(map(vars, tests))])
        shipped = self.work / "shipped"
        is_known = state.result is not None and state.verified_on == tested_on and shipped.exists()
        # A miss in speed is timed anew, as the machine may have been busy.
        if state.result is None or not (is_known and Shrunk.from_json(state.result).is_fast_enough):
            if self._needs_training():
                self._teach()
                self._plan()
            state.result = self._verify(shipped, self._make(shipped)).to_json()
            state.verified_on = tested_on
            self._save()
        result = replace(Shrunk.from_json(state.result), targets=self.targets)
        publish(shipped, self.out / shrunk.MODEL, result)
        write_report(result, self.out / shrunk.REPORT)
        result.save(self.out / shrunk.FILE)
        return result

    def _open_state(self) -> State:
        """Go on with the job in the folder, if it is this one. Another one's work is never lost."""
        options, path, trained = self.options, self.work / "state.json", self.work / "training.pt"
        flags = "speedup", "depths", "keep_references", "keep_vocabulary", "lr", "seed"
        asked = {
            "model": self.original.digest,
            "--lang-pairs": value_digest(self.pairs),
            "training text": self.text.digest,
            **{
                f"--{name.replace('_', '-')}": value_digest(getattr(options, name))
                for name in flags
            },
        }
        state = State.load(path) if path.exists() and not options.restart else None
        if state and (other := [name for name in asked if asked[name] != state.asked.get(name)]):
            if state.result or trained.exists():
                raise UserError(
                    f"{self.out} holds a model for which this differed: {', '.join(other)}. "
                    "Choose another --out, or give --restart to replace it"
                )
            state = None
        if state is None:
            for each in (path, trained, self.work / _ROWS):
                each.unlink(missing_ok=True)
            return State(asked, Round(1, options.minutes, options.updates))
        self.clock.add(state.seconds)
        last = state.round
        is_more = options.minutes > last.minutes or (options.updates or 0) > (last.updates or 0)
        is_cut_short = (
            options.minutes < last.minutes and last.needs_training and not last.is_trained
        )
        if is_more or is_cut_short or (options.always_train and last.needs_training is False):
            state.round = Round(last.number + 1, options.minutes, options.updates)
        return state

    def _open_rows(self) -> list[Lesson]:
        """The first run draws the training rows. A later run's test sets must make way for them."""
        if not (path := self.work / _ROWS).exists():
            rows = self.text.shuffled(_MOST_ROWS)
            if not self.options.keep_references:
                rows = list(dict.fromkeys(row._replace(target="") for row in rows))
            write_json(path, {"rows": rows})
            return rows
        stored = json.loads(path.read_text(encoding="utf-8"))["rows"]
        rows = [Lesson(Pair(*pair), source, target) for pair, source, target in stored]
        seen = {normalise(row.source) for row in rows}
        for place, whole in enumerate(self.text.tests):
            unseen = self.text.tests[place] = whole.without(seen)
            if not unseen.sources:
                raise UserError(f"{self.out} was trained on all of {whole.name}; give --restart")
            if count := len(whole.sources) - len(unseen.sources):
                logger.warning(
                    "%d sentences of %s were trained on, and are left out", count, whole.name
                )
        return rows

    def _save(self) -> None:
        self.state.seconds = self.clock.now()
        self.state.save(self.work / "state.json")

    @cached_property
    def baseline(self) -> TextTeacher:
        """This is the original in its fastest engine on the CPU, with which all is compared."""
        members = fastest_form(self.original, self.pairs, self.text.valid, self.work)
        return TextTeacher(members, self.original.digest, self.work, "cpu", self.options.threads)

    @cached_property
    def teacher(self) -> TextTeacher:
        if self.device.type == "cpu":
            return self.baseline
        members, threads = self.baseline.members, self.options.threads
        return TextTeacher(members, self.original.digest, self.work, self.options.device, threads)

    @cached_property
    def meter(self) -> SpeedMeter:
        return SpeedMeter(self.baseline.translator, self.text.valid, self._patience / 5)

    @property
    def uncut(self) -> Shape:
        return Shape(*self.layers, self.baseline.beam)

    @property
    def _patience(self) -> float:
        """The last timing goes on for about so many seconds."""
        return min(max(self.state.round.minutes * 60 / 80, 2), 60)

    @property
    def _end(self) -> float:
        """Training ends at this time, which leaves enough for exporting and verifying."""
        state, sentences = self.state, sum(len(each.sources) for each in self.text.tests)
        translating = 1.7 * sentences * state.original_seconds  # three models, two of them faster
        return 60 * state.round.minutes - translating - 1.5 * self._patience - state.export_seconds

    def _needs_training(self) -> bool:
        """Try the cheapest cut first: a narrower beam may be fast enough, and good enough."""
        state, options, plan = self.state, self.options, self.state.round
        if not state.speedups:
            logger.info("Timing the original: %s, in %s", self.uncut, self.baseline.engine)
            shapes = planning.narrower_beams(self.uncut)
            seconds = self.meter.seconds_at([shape.beam for shape in shapes])
            state.original_seconds = seconds[self.uncut.beam]
            state.speedups = {str(s): state.original_seconds / seconds[s.beam] for s in shapes}
            for name, speedup in list(state.speedups.items())[1:]:
                logger.info("%s: %.2f times as fast", name, speedup)
            if not self.depths or self.uncut.decoder in self.depths:
                wanted = options.speedup * planning.MARGIN
                state.shape = next((s for s in shapes if state.speedups[str(s)] >= wanted), None)
        if plan.needs_training is None:
            is_asked = (
                options.always_train or options.updates is not None or state.result is not None
            )
            plan.needs_training = is_asked or state.shape is None or not self._holds_untrained()
            self._save()
        return plan.needs_training

    def _holds_untrained(self) -> bool:
        """Only half of the allowance may be used here, as the test text will score otherwise."""
        assert self.state.shape is not None
        strict = Targets(1, self.targets.max_loss / 2, (self.targets.min_agreement + 100) / 2)
        for each in evenly(self.text.valid, _DECIDING):
            lines, beam = each.sources, self.state.shape.beam
            outputs = {
                ORIGINAL: self.baseline.translate(lines, each.pair),
                SHRUNK: translate_lines(self.baseline.translator, lines, each.pair, beam=beam),
            }
            if strict.shortfall(score_set(each, outputs)):
                return False
        return True

    def _teach(self) -> None:
        """Have the teacher go through the rows, until they end or its share of the time does."""
        state, plan, rows = self.state, self.state.round, self.rows
        if plan.is_taught:
            return
        if plan.teach_until is None:
            share = self._teaching_share(sum(not row.target for row in rows[state.rows_taught :]))
            plan.teach_until = self.clock.now() + share * (self._end - self.clock.now())
        readable = int(_ROWS_PER_TRANSLATION * 60 * plan.minutes / state.original_seconds)
        size = min(max(int(20 / state.original_seconds), 64), 1024)  # rows between two saves
        bar, start = self.progress.add_task("Teaching", total=1), self.clock.now()
        told_at = start
        while state.rows_taught < min(len(rows), max(readable, 1)):
            chunk = rows[state.rows_taught : state.rows_taught + size]
            self.teacher.teach(chunk, Counter())
            state.rows_taught += len(chunk)
            self._save()
            spent = (self.clock.now() - start) / max(plan.teach_until - start, 1e-9)
            self.progress.update(bar, completed=max(spent, state.rows_taught / len(rows)))
            if self.clock.now() - told_at > 60:
                logger.info("Teaching: %d of %d sentences", state.rows_taught, len(rows))
                told_at = self.clock.now()
            if spent >= 1:
                break
        self.progress.update(bar, completed=1)
        state.rows_used, plan.is_taught = max(state.rows_taught, readable), True
        self._save()

    def _teaching_share(self, untaught: int) -> float:
        teaching = self.state.original_seconds
        if untaught * teaching < planning.LEAST_SHARE * (self._end - self.clock.now()):
            return planning.MOST_SHARE  # it will be done long before
        model = student.cut(self.whole, self.uncut, (set(), set()))
        batches = make_batches(model, self.teacher.teach(self.rows[:32], Counter()), self.device)
        distiller, seconds = Distiller(model, False, self.device), []
        for batch in batches[:1] * 2:  # the first time, the encoder reads it too
            start = self.clock.now()
            distiller.update(batch, rate=0)
            seconds.append((self.clock.now() - start) / len(batch.source))
        return planning.teaching_share(teaching, min(seconds, default=teaching))

    @cached_property
    def lessons(self) -> list[Lesson]:
        """These are the rows that the student learns from, each with a translation."""
        taught, used = self.state.rows_taught, self.state.rows_used
        rows = self.teacher.teach(self.rows[:taught], self.dropped)
        rows += [row for row in self.rows[taught:used] if row.target]
        if missing := set(self.pairs) - {row.pair for row in rows}:
            raise nothing_taught(min(missing), self.dropped)
        return rows

    @cached_property
    def words(self) -> student.Words:
        return student.words_of(self.whole.description, self.lessons)

    def _plan(self) -> None:
        """An earlier round's shape stays, unless the words of further text have made it slow."""
        state, options, shape = self.state, self.options, self.state.shape
        if state.round.is_planned:
            return
        could_be_slow = shape and shape.is_trimmed and state.speedups[str(shape)] >= options.speedup
        if shape is None or (could_be_slow and self._speedup_of(shape) < options.speedup):
            trims = not options.keep_vocabulary and student.can_trim(self.whole.description)
            shapes = planning.cuts(self.uncut, trims, self.depths)
            shapes = [each for each in shapes if student.can_cut(self.whole, each)] or shapes[:1]
            state.shape = planning.gentlest(shapes, self._speedup_of, options.speedup)
        if (expected := state.speedups[str(state.shape)]) < options.speedup:
            logger.warning("no shape reaches --speedup %g, so this is the fastest", options.speedup)
        logger.info("The plan: %s, about %.1f times as fast", state.shape, expected)
        state.round.is_planned = True
        self._save()

    def _speedup_of(self, shape: Shape) -> float:
        state, folder, words = self.state, self.work / "scratch/candidate", self.words
        start = self.clock.now()
        ship(student.cut(self.whole, shape, words), folder, self.text.valid)
        state.export_seconds = 3 * (self.clock.now() - start)  # two exports, and the card
        gain = self.meter.gain_of(load_translator(folder, "cpu", threads=self.options.threads))
        state.speedups[str(shape)] = gain * state.speedups[str(replace(self.uncut, beam=1))]
        logger.info("%s: %.2f times as fast", shape, state.speedups[str(shape)])
        return state.speedups[str(shape)]

    def _make(self, shipped: Path) -> TrainingRecord:
        """Cut the student, train it if it needs that, and export it to `shipped`."""
        state, text, trains = self.state, self.text, self.state.round.needs_training
        assert state.shape is not None
        lessons = self.lessons if trains else []
        model = student.cut(self.whole, state.shape, self.words if trains else (set(), set()))
        updates, sentences, precision = self._distil(model) if trains else (0, 0, None)
        logger.info("Exporting")
        ship(model, shipped, text.valid, updates)
        ship(model, self.out / shrunk.CHECKPOINT, text.valid, updates, [(FAIRSEQ, None)])
        references = sum(bool(row.target) for row in self.rows[: state.rows_used])
        return TrainingRecord(
            files=text.files,
            general_files=text.general_files,
            unused=text.unused,
            available=len(self.rows),
            taught=len(lessons) - references,
            references=references,
            dropped=dict(self.dropped),
            updates=updates,
            passes=sentences / max(len(lessons), 1),
            lr=state.lr,
            trials=state.trials,
            precision=precision,
            asked_updates=state.round.updates,
        )

    def _distil(self, model: TrainedModel) -> tuple[int, int, str]:
        """Train `model` in place. Return its updates, the sentences in them, and the precision."""
        state, device = self.state, self.device
        assert state.shape is not None
        distiller = Distiller(model, state.shape.encoder < self.uncut.encoder, device)
        path, seed = self.work / "training.pt", self.options.seed
        course = Course(distiller, path, state, self.clock, self._save, seed)
        if not state.round.is_trained:
            if not (batches := make_batches(model, self.lessons, device)):
                raise UserError(
                    "no training sentence fits the model: each is too long, or its translation "
                    "has characters that the vocabulary lacks"
                )
            valid = make_batches(model, self._validation_rows(), device)
            if state.lr is None:
                state.lr = self.options.lr or course.find_rate(
                    batches, valid, self._end, self.progress
                )
            course.train(batches, valid, state.lr, self._end, self.progress)
        model.model.cpu()
        return course.updates, course.sentences, str(distiller.dtype).removeprefix("torch.")

    def _validation_rows(self) -> list[Lesson]:
        """Their targets are of the kind that most of the training text has."""
        references = sum(bool(row.target) for row in self.rows[: self.state.rows_used])
        rows = []
        for each in evenly(self.text.valid, _WATCHING):
            has_own = each.references and 2 * references > len(self.lessons)
            targets = each.references[0] if has_own else [""] * len(each.sources)
            rows += [Lesson(each.pair, *two) for two in zip(each.sources, targets, strict=True)]
        return self.teacher.teach(rows, Counter())

    def _verify(self, shipped: Path, training: TrainingRecord) -> Shrunk:
        state = self.state
        assert state.shape is not None
        logger.info("Scoring and timing the exported model beside the original")
        timed = min(max(int(self._patience / 4 / state.original_seconds), 128), 1024)
        shapes = self.uncut, state.shape
        measured = verify(self.baseline, shipped, shapes, self.text.tests, timed, self._patience)
        return Shrunk(
            original=self.original.name,
            pairs=list(map(str, self.pairs)),
            targets=self.targets,
            systems=measured.systems,
            threads=self.baseline.translator.engine.threads,
            timed_sentences=measured.timed_sentences,
            tests=measured.tests,
            candidates=state.speedups,
            training=training,
            minutes=self.clock.now() / 60,
            budget=state.round.minutes,
            fairseq_ext=__version__,
        )


def _device(name: str | None) -> torch.device:
    if name is not None and (parsed := parse_device(name))[0] == "cuda":
        require_gpu(parsed[1], torch.cuda.device_count(), "torch")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
