"""Lets the work on each sentence read as a plain function, while all sentences share batches.

A job is a generator. It yields the texts that it wants decoded, and is sent their hypotheses.
"""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import NamedTuple, TypeVar


class Query(NamedTuple):
    text: str
    forbids_repeats: bool = False


class Draft(NamedTuple):
    text: str
    log_prob: float = 0.0
    length: int = 0
    """The number of tokens that `log_prob` covers."""
    faults: tuple[str, ...] = ()

    def with_faults(self, *faults: str) -> "Draft":
        return self._replace(faults=tuple(dict.fromkeys((*self.faults, *faults))))


_Result = TypeVar("_Result")
Ranked = list[Draft]
Job = Generator[list[Query], list[Ranked], _Result]


def together(jobs: Iterable[Job[_Result]]) -> Job[list[_Result]]:
    """Make one job of several, which asks for all that they want at once."""
    running = dict(enumerate(jobs))
    results: dict[int, _Result] = {}
    answers: dict[int, list[Ranked]] = {}
    while True:
        asked = {}
        for number, job in running.items():
            try:
                asked[number] = job.send(answers[number]) if answers else next(job)
            except StopIteration as stop:
                results[number] = stop.value
        if not asked:
            return [results[number] for number in range(len(results))]
        decoded = iter((yield [query for each in asked.values() for query in each]))
        answers = {number: list(islice(decoded, len(each))) for number, each in asked.items()}
        running = {number: running[number] for number in asked}


def run(job: Job[_Result], decode: Callable[[list[Query]], list[Ranked]]) -> _Result:
    try:
        queries = next(job)
        while True:
            queries = job.send(decode(queries))
    except StopIteration as stop:
        return stop.value
