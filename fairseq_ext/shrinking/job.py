"""What the steps of ``shrink`` share: the models, the text, the clock and the saved state."""

import json
import logging
from collections import Counter
from functools import cached_property
from pathlib import Path

import torch
from rich.progress import Progress

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats.digests import value_digest
from fairseq_ext.formats.folders import write_json
from fairseq_ext.formats.shrunk import Shape, Targets
from fairseq_ext.serving.devices import parse_device, require_gpu
from fairseq_ext.shrinking import planning, student
from fairseq_ext.shrinking.options import ShrinkOptions
from fairseq_ext.shrinking.original import Original
from fairseq_ext.shrinking.state import Clock, Round, State
from fairseq_ext.shrinking.teacher import TextTeacher, fastest_form, nothing_taught
from fairseq_ext.shrinking.text import Lesson, StudyText
from fairseq_ext.shrinking.timing import SpeedMeter
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import normalise

logger = logging.getLogger(__name__)

WORK, _ROWS = ".shrinking", "rows.json"
_MOST_ROWS = 1_000_000


class Job:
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
        self.out, self.work, self.clock, self.progress = out, out / WORK, clock, progress
        self.pairs, self.device = whole.description.pairs, _device(options.device)
        self.layers = student.depths_of(whole)
        self.depths = planning.read_depths(options.depths, self.layers[1])
        self.targets = Targets(options.speedup, options.max_loss, options.min_agreement)
        self.dropped = Counter(text.dropped)
        self.state = self._open_state()
        self.rows = self._open_rows()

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
        is_less = options.minutes < last.minutes or (options.updates or 0) < (last.updates or 0)
        is_cut_short = is_less and last.needs_training and not last.is_trained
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

    def save(self) -> None:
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
        return SpeedMeter(self.baseline.translator, self.text.valid, self.patience / 5)

    @property
    def uncut(self) -> Shape:
        return Shape(*self.layers, self.baseline.beam)

    @property
    def patience(self) -> float:
        """The last timing goes on for about so many seconds."""
        return min(max(self.state.round.minutes * 60 / 50, 2), 90)

    @property
    def end(self) -> float:
        """Training ends at this time, which leaves enough for exporting and verifying."""
        state, sentences = self.state, sum(len(each.sources) for each in self.text.tests)
        translating = 1.7 * sentences * state.original_seconds  # three models, two of them faster
        return 60 * state.round.minutes - translating - 1.5 * self.patience - state.export_seconds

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


def _device(name: str | None) -> torch.device:
    if name is not None and (parsed := parse_device(name))[0] == "cuda":
        require_gpu(parsed[1], torch.cuda.device_count(), "torch")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
