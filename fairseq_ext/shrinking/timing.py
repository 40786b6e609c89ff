"""Measures speed as a user meets it: from raw text to raw text, through a Translator."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import inf
from statistics import fmean
from time import perf_counter
from typing import TypeVar

from fairseq_ext.serving.text import TextRules
from fairseq_ext.serving.translator import Translator
from fairseq_ext.shrinking.teacher import translate_lines
from fairseq_ext.shrinking.text import HeldOut

_MOST_ROUNDS = 5
_SENTENCES = 128  # two full batches

Name = TypeVar("Name")
Work = Callable[[], object]


def translating(
    translator: Translator,
    sets: Sequence[HeldOut],
    beam: int | None = None,
    length: int | None = None,
) -> Work:
    """Return the work of translating `sets`, with the model loaded and warm.

    With `length`, every output has so many tokens. A model that is cut but not yet trained writes
    nonsense of any length, and this makes it do the work that it will do once it is trained.
    """

    def work(count: int | None = None) -> None:
        for each in sets:
            lines = each.sources[:count]
            translate_lines(
                translator, lines, each.pair, beam=beam, min_len=length, max_len_b=length
            )

    work(2)
    return work


def best_seconds(works: Mapping[Name, Work], patience: float) -> dict[Name, float]:
    """Time the works in turns, so that a slow spell of the machine falls on all, and keep the best.

    No new round starts once `patience` seconds have passed.
    """
    best, start = dict.fromkeys(works, inf), perf_counter()
    for _ in range(_MOST_ROUNDS):
        for name, work in works.items():
            before = perf_counter()
            work()
            best[name] = min(best[name], perf_counter() - before)
        if perf_counter() - start > patience:
            break
    return best


def evenly(sets: Sequence[HeldOut], sentences: int) -> list[HeldOut]:
    """Sample about so many sentences in all, with as many from each set."""
    return [each.sample(max(1, sentences // len(sets))) for each in sets]


class SpeedMeter:
    """Measures how many times as fast as the original a shape would be, on validation text."""

    def __init__(self, original: Translator, sets: Sequence[HeldOut], patience: float):
        self._original, self._patience = original, patience
        self._sets = evenly(sets, _SENTENCES)

    def seconds_at(self, beams: Sequence[int]) -> dict[int, float]:
        """Return the seconds that the original takes for a sentence, at each beam."""
        works = {beam: translating(self._original, self._sets, beam) for beam in beams}
        sentences = sum(len(each.sources) for each in self._sets)
        seconds = best_seconds(works, 2 * self._patience)  # every estimate rests on these
        return {beam: each / sentences for beam, each in seconds.items()}

    def gain_of(self, student: Translator) -> float:
        """Return how many times as fast an untrained student is as the original, both greedy."""
        works = {
            each: translating(each, self._sets, 1, self._length)
            for each in (self._original, student)
        }
        before, after = best_seconds(works, self._patience).values()
        return before / after

    @cached_property
    def _length(self) -> int:
        """This is the mean number of tokens in the original's translations."""
        rules = TextRules(self._original.engine.description)
        lengths = [
            len(rules.target_tokens(line, each.pair))
            for each in self._sets
            for line in translate_lines(self._original, each.sources, each.pair, beam=1)
        ]
        return max(1, min(round(fmean(lengths)), self._original.engine.max_target_tokens))
