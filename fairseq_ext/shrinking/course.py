"""A student's training within its budget: short trials of the rate, and then the run itself."""

import logging
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch
from rich.progress import Progress

from fairseq_ext.checkpoints.saving import write_state
from fairseq_ext.shrinking.distilling import (
    USUAL_RATE,
    Distiller,
    StudentBatch,
    in_passes,
    rate_at,
    search_rate,
    train_briefly,
)
from fairseq_ext.shrinking.state import Clock, State

logger = logging.getLogger(__name__)

SAVE_SECONDS, _WORK_PER_SAVE = 60.0, 50  # so that saving takes a fiftieth of the time at most
_TRIAL_SHARE = 0.02
_TRIAL_UPDATES = 10, 150  # a shorter trial tells nothing, and a longer one little more
_HOPELESS = 99.0  # this loss stands for any worse one, and for NaN, which JSON cannot hold
_MOST_PASSES = 30  # in one round; small text is known by heart before that
_PLAIN_PASSES = 2  # until text comes round again, dropout would only cost time


class Course:
    """It goes on from the checkpoint at `path`, if that is of a student with the same layers."""

    def __init__(
        self,
        distiller: Distiller,
        path: Path,
        state: State,
        clock: Clock,
        save_state: Callable[[], None],
        seed: int,
    ) -> None:
        assert state.shape is not None
        self._distiller, self._path, self._state, self._clock = distiller, path, state, clock
        self._save_state, self._seed = save_state, seed
        self._layers = [state.shape.encoder, state.shape.decoder]
        self.updates, self.sentences = 0, 0
        saved = torch.load(path, "cpu", weights_only=True) if path.exists() else None
        if saved is not None and saved["layers"] == self._layers:
            distiller.load(saved)
            self.updates, self.sentences = saved["updates"], saved["sentences"]

    def find_rate(
        self, batches: list[StudentBatch], valid: list[StudentBatch], end: float, progress: Progress
    ) -> float:
        """Give each rate the same first updates, and choose by the loss on `valid`."""
        state, distiller, start = self._state, self._distiller, self._distiller.weights()
        if state.trial_updates is None:
            state.trial_updates = int(_TRIAL_SHARE * self._expected_updates(batches, end))
        count = min(state.trial_updates, _TRIAL_UPDATES[1])
        if count < _TRIAL_UPDATES[0] or not valid:
            return USUAL_RATE
        bar = progress.add_task("Trying rates", total=None)

        def loss_at(rate: float) -> float:
            if (name := f"{rate:.2g}") not in state.trials:
                distiller.restart(start)
                train_briefly(distiller, batches, count, rate, self._seed)
                state.trials[name] = min(_HOPELESS, distiller.loss_on(valid))
                logger.info("Rate %s: validation loss %.3f", name, state.trials[name])
                self._save_state()
            return state.trials[name]

        best = search_rate(loss_at)
        distiller.restart(start)
        progress.update(bar, total=1, completed=1)
        return best

    def _expected_updates(self, batches: list[StudentBatch], end: float) -> float:
        if (asked := self._state.round.updates) is not None:
            return asked
        seconds = []
        for batch in islice(in_passes(batches, self._seed), 4):
            before = self._clock.now()
            self._distiller.update(batch, rate=0)
            seconds.append(self._clock.now() - before)
        self._distiller.restart()
        return min((end - self._clock.now()) / min(seconds), _MOST_PASSES * len(batches))

    def train(
        self,
        batches: list[StudentBatch],
        valid: list[StudentBatch],
        rate: float,
        end: float,
        progress: Progress,
    ) -> None:
        """Warm up, and decay to zero at the time `end`, or at the round's number of updates."""
        plan, clock = self._state.round, self._clock
        if plan.train_from is None:
            plan.train_from, plan.first_update = clock.now(), self.updates
        start, seconds = plan.train_from, max(end - plan.train_from, plan.least_seconds)
        count = _MOST_PASSES * len(batches)
        if plan.updates is not None:
            count = max(plan.updates - plan.first_update, 0)
        bar, saved_at, pause = progress.add_task("Training", total=1), clock.now(), SAVE_SECONDS
        for batch in in_passes(batches, self._seed, self.updates):
            done = (self.updates - plan.first_update + 0.5) / count if count else 1
            if plan.updates is None:
                done = max(done, (clock.now() - start) / seconds)
            if done >= 1:
                break
            is_repeated = self.updates >= _PLAIN_PASSES * len(batches)
            self._distiller.update(batch, rate * rate_at(done), drops_out=is_repeated)
            self.updates, self.sentences = self.updates + 1, self.sentences + len(batch.source)
            progress.update(bar, completed=done)
            if (now := clock.now()) - saved_at >= pause:
                self._save(valid, done)
                saved_at = clock.now()
                pause = max(SAVE_SECONDS, _WORK_PER_SAVE * (saved_at - now))
        plan.is_trained = True
        self._save(valid, 1)
        progress.update(bar, completed=1)

    def _save(self, valid: list[StudentBatch], done: float) -> None:
        counts = {"layers": self._layers, "updates": self.updates, "sentences": self.sentences}
        write_state(self._path, self._distiller.state() | counts)
        self._save_state()
        loss = f", validation loss {self._distiller.loss_on(valid):.3f}" if valid else ""
        logger.info("Training: %.0f%% done, update %d%s", 100 * done, self.updates, loss)
