"""What ``fairseq-ext shrink`` made and measured, and the verdict that follows from it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_ext.formats.folders import output_file, write_json

VERSION = 1
FILE, REPORT, MODEL, CHECKPOINT = "shrink.json", "report.html", "model", "checkpoint"


@dataclass(frozen=True)
class Shape:
    encoder: int
    decoder: int
    beam: int
    is_trimmed: bool = False
    """The model writes only the words that its text needs."""

    def __str__(self) -> str:
        search = "greedy" if self.beam == 1 else f"beam {self.beam}"
        words = "fewer words" if self.is_trimmed else "all words"
        return f"{self.encoder}-{self.decoder} layers, {words}, {search}"


@dataclass(frozen=True)
class MeasuredModel:
    """One of the models that are compared."""

    shape: Shape
    engine: str
    target_words: int
    megabytes: float
    sentences_per_second: float


class Change(NamedTuple):
    source: str
    original: str
    shrunk: str
    reference: str


@dataclass(frozen=True)
class SetScores:
    """The scores on one held-out file. Each dictionary is by the system's name."""

    name: str
    pair: str
    sentences: int
    is_judged: bool
    agreement: dict[str, float]
    """This is the chrF against the original's output."""
    bleu: dict[str, float]
    """It is empty, like `chrf`, if the file has no references."""
    chrf: dict[str, float]
    loss_interval: list[float] | None
    """The loss in BLEU lies between these in 95% of the resamples of the file."""
    signature: str | None
    changed_most: list[Change]

    @property
    def loss(self) -> float | None:
        return self.bleu[ORIGINAL] - self.bleu[SHRUNK] if self.bleu else None


ORIGINAL, GREEDY, SHRUNK = "original", "original, greedy", "shrunk"


@dataclass(frozen=True)
class Targets:
    speedup: float
    max_loss: float
    min_agreement: float

    def shortfall(self, scores: SetScores) -> str | None:
        """Say by how much a file's quality misses, if it does."""
        where, loss = f"on {scores.name} ({scores.pair})", scores.loss
        if loss is None and (gap := self.min_agreement - scores.agreement[SHRUNK]) > 0:
            return (
                f"it agrees with the original at chrF {scores.agreement[SHRUNK]:.2f} {where}, "
                f"{gap:.2f} below --min-agreement {self.min_agreement:g}"
            )
        if loss is not None and not loss <= self.max_loss:
            return (
                f"it loses {loss:.2f} BLEU {where}, "
                f"{loss - self.max_loss:.2f} more than --max-loss {self.max_loss:g}"
            )
        return None


@dataclass(frozen=True)
class TrainingRecord:
    """What the student learned from. It has no updates where a smaller beam was enough."""

    files: list[str]
    general_files: list[str]
    unused: list[str]
    available: int
    """The training text has so many sentences."""
    taught: int
    """It learned from so many of the teacher's translations."""
    references: int
    """It learned from so many of the text's own translations."""
    dropped: dict[str, int]
    updates: int
    passes: float
    lr: float | None
    trials: dict[str, float]
    """The validation loss, in nats a token, after a short trial of each rate."""
    precision: str | None
    asked_updates: int | None = None
    """With this, the updates were counted, and the clock did not end the training."""


@dataclass(frozen=True)
class Shrunk:
    original: str
    pairs: list[str]
    targets: Targets
    systems: dict[str, MeasuredModel]
    threads: int
    timed_sentences: int
    tests: list[SetScores]
    candidates: dict[str, float]
    """The speed-up that the plan expected of each shape that it timed."""
    training: TrainingRecord
    minutes: float
    """The job has taken so long, over all of its runs."""
    budget: float
    """It was given so many minutes."""
    fairseq_ext: str

    def speedup(self, system: str = SHRUNK) -> float:
        systems = self.systems
        return systems[system].sentences_per_second / systems[ORIGINAL].sentences_per_second

    @property
    def is_fast_enough(self) -> bool:
        return self.speedup() >= self.targets.speedup

    @property
    def quality_misses(self) -> list[str]:
        found = (self.targets.shortfall(each) for each in self.tests if each.is_judged)
        return [each for each in found if each]

    @property
    def misses(self) -> list[str]:
        speedup, asked = self.speedup(), self.targets.speedup
        slow = (
            f"it is {speedup:.2f} times as fast, {asked - speedup:.2f} short of --speedup {asked:g}"
        )
        return [slow] * (not self.is_fast_enough) + self.quality_misses

    @property
    def holds(self) -> bool:
        return not self.misses

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        for each, scores in zip(content["tests"], self.tests, strict=True):
            each |= {
                "loss": scores.loss,
                "changed_most": [c._asdict() for c in scores.changed_most],
            }
        verdict = {"holds": self.holds, "misses": self.misses, "speedup": self.speedup()}
        return {"format_version": VERSION, **verdict, **content}

    def save(self, path: Path) -> None:
        with output_file(path) as partial:
            write_json(partial, self.to_json())

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Shrunk":
        def scores(loss: object, changed_most: list[dict[str, str]], **rest: Any) -> SetScores:
            return SetScores(**rest, changed_most=[Change(**each) for each in changed_most])

        def system(shape: dict[str, Any], **rest: Any) -> MeasuredModel:
            return MeasuredModel(Shape(**shape), **rest)

        parts: dict[str, Any] = {
            "targets": Targets(**stored["targets"]),
            "systems": {name: system(**each) for name, each in stored["systems"].items()},
            "tests": [scores(**each) for each in stored["tests"]],
            "training": TrainingRecord(**stored["training"]),
        }
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__} | parts)
