"""Keeps the finished hypotheses of one sentence, and knows when it needs no more."""

from typing import NamedTuple

import numpy as np

from fairseq_ext.decoding.limits import EOS
from fairseq_ext.decoding.settings import Search


class Hypothesis(NamedTuple):
    tokens: np.ndarray
    """The text's tokens, and then EOS."""
    log_probs: np.ndarray
    """The log-probability of each of those."""
    score: float
    """Their sum over length^length_penalty."""


class Finished:
    """fairseq's way: the first `beam` hypotheses that end, in the order of their scores."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self._ranked: list[tuple[float, Hypothesis]] = []

    def add(self, text: np.ndarray, totals: np.ndarray) -> None:
        """End `text` [T]. `totals` [T + 2] has 0, and then the sum up to each token and to EOS."""
        if not self._is_full:
            hypothesis = self._ended(text, totals)
            self._ranked.append((hypothesis.score, hypothesis))

    def wants_more(self, best_total: float, length: int) -> bool:
        """The best unfinished hypothesis has the log-probability `best_total` at `length`."""
        return not self._is_full

    def best_first(self) -> list[Hypothesis]:
        return [each for _, each in sorted(self._ranked, key=lambda ranked: -ranked[0])]

    @property
    def _is_full(self) -> bool:
        return len(self._ranked) >= self.search.beam

    def _ended(self, text: np.ndarray, totals: np.ndarray) -> Hypothesis:
        score = totals[-1] / (len(text) + 1) ** self.search.length_penalty
        return Hypothesis(np.append(text, EOS), np.diff(totals), float(score))


class BestFinished(Finished):
    """transformers' way: a better hypothesis takes the place of the worst.

    It ranks them by a length that counts the `opening`, and makes nobody pay for an EOS at the
    limit. Their scores keep the one meaning that they have everywhere.
    """

    def __init__(self, search: Search, opening: int) -> None:
        super().__init__(search)
        assert search.rules is not None
        self.rules, self.opening = search.rules, opening
        self._longest = search.max_length + self.rules.forces_end

    def add(self, text: np.ndarray, totals: np.ndarray) -> None:
        if len(text) < self.search.max_length:
            rank = self._rank(totals[-1], len(text) + 1)
        else:
            rank = self._rank(totals[-2], self._longest)
        self._ranked.append((rank, self._ended(text, totals)))
        self._ranked.sort(key=lambda ranked: -ranked[0])
        del self._ranked[self.search.beam :]

    def wants_more(self, best_total: float, length: int) -> bool:
        # A hypothesis that the limit has cut off has ended already, and only awaits its score.
        if not self._is_full or length == self._longest:
            return True
        if self.rules.early_stopping is True:
            return False
        if self.rules.early_stopping == "never" and self.search.length_penalty > 0:
            length = self._longest
        return self._rank(best_total, length) > self._ranked[-1][0]

    def _rank(self, total: float, length: int) -> float:
        return float(total / (self.opening + length) ** self.search.length_penalty)
