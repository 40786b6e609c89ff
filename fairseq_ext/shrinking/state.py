"""How far a job has come. It is saved after each piece of work, so that a rerun goes on."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

from fairseq_ext.formats.folders import read_manifest, write_json
from fairseq_ext.formats.shrunk import Shape

_VERSION = 1


@dataclass
class Round:
    """One budget's work. A larger budget starts another round, from what the last one learned."""

    number: int
    minutes: float
    updates: int | None
    teach_until: float | None = None
    """This and the other times are seconds on the job's clock."""
    needs_training: bool | None = None
    is_taught: bool = False
    is_planned: bool = False
    train_from: float | None = None
    first_update: int = 0
    is_trained: bool = False

    @property
    def least_seconds(self) -> float:
        """Teaching and training each get a tenth of the budget, even where it is used up."""
        return 6 * self.minutes


@dataclass
class State:
    asked: dict[str, str]
    """What the job is made from, by the name under which a message speaks of it."""
    round: Round
    seconds: float = 0.0
    speedups: dict[str, float] = field(default_factory=dict)
    """The measured speed-up of each shape."""
    original_seconds: float = 0.0
    """The original takes so long for a sentence."""
    export_seconds: float = 0.0
    shape: Shape | None = None
    rows_taught: int = 0
    """The teacher has gone through so many of the shuffled rows."""
    rows_used: int = 0
    """The student learns from those, and from the rows with references among the first so many."""
    lr: float | None = None
    trial_updates: int | None = None
    trials: dict[str, float] = field(default_factory=dict)
    verified_on: str | None = None
    result: dict[str, Any] | None = None

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": _VERSION, **asdict(self)})

    @classmethod
    def load(cls, path: Path) -> "State":
        stored = read_manifest(path, _VERSION)
        del stored["format_version"]
        stored["round"] = Round(**stored["round"])
        stored["shape"] = stored["shape"] and Shape(**stored["shape"])
        return cls(**stored)


class Clock:
    """Counts a job's seconds over all of its runs."""

    def __init__(self) -> None:
        self._start = monotonic()

    def add(self, seconds: float) -> None:
        self._start -= seconds

    def now(self) -> float:
        return monotonic() - self._start
