"""What a user may ask of ``teach`` and ``shrink``. Each option has the meaning of its flag."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.serving.devices import parse_device
from fairseq_ext.serving.threads import require_threads
from fairseq_ext.text.languages import Pair

DEFAULT_MINUTES = 60.0


@dataclass(frozen=True)
class TextOptions:
    """Each file is named by a path, a glob or the start of a name, in TEXT or outside it."""

    train: tuple[str, ...] = ()
    valid: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    also_test: tuple[str, ...] = ()
    """These are scored to show what was lost, and play no part in the verdict."""
    general: tuple[str, ...] = ()
    """This text of other domains is mixed into the training text."""
    held_out: int = PrepareOptions.held_out
    columns: str | None = None
    encoding: str | None = None

    def for_reading(self) -> PrepareOptions:
        return PrepareOptions(held_out=self.held_out, columns=self.columns, encoding=self.encoding)


@dataclass(frozen=True, kw_only=True)
class _CommonOptions:
    text: TextOptions = field(default_factory=TextOptions)
    device: str | None = None
    threads: int | None = None

    def conflicts(self, text: Path, pairs: list[Pair]) -> Iterator[str]:
        require_threads(self.threads)
        if self.device is not None:
            parse_device(self.device)
        if not text.exists():
            yield f"there is no folder, archive or file at {text}"
        yield from (f"{pair} needs two different languages" for pair in pairs if len(set(pair)) < 2)
        yield from self.text.for_reading().conflicts()


@dataclass(frozen=True, kw_only=True)
class TeachOptions(_CommonOptions):
    keep_references: bool = False
    """A sentence that came with a translation keeps it, in place of the teacher's."""
    beam: int | None = None
    subword_model: Path | None = None

    def conflicts(self, text: Path, pairs: list[Pair]) -> Iterator[str]:
        yield from super().conflicts(text, pairs)
        if self.beam is not None and self.beam < 1:
            yield "--beam must be at least 1"


@dataclass(frozen=True, kw_only=True)
class ShrinkOptions(_CommonOptions):
    speedup: float = 3.0
    max_loss: float = 1.0
    min_agreement: float = 80.0
    """Where a test set has no references, its chrF against the original's output must be this."""
    minutes: float = DEFAULT_MINUTES
    keep_references: bool = True
    depths: tuple[str, ...] = ()
    """The decoder depths among which the plan chooses, as ``2`` or ``50%``."""
    keep_vocabulary: bool = False
    always_train: bool = False
    updates: int | None = None
    lr: float | None = None
    """The peak rate, as a share of each tensor's root mean square."""
    seed: int = 1
    restart: bool = False

    def conflicts(self, text: Path, pairs: list[Pair]) -> Iterator[str]:
        yield from super().conflicts(text, pairs)
        if not 1 <= self.speedup < inf:
            yield "--speedup must be at least 1, which is the original's speed"
        for flag, score in (("--max-loss", self.max_loss), ("--min-agreement", self.min_agreement)):
            if not 0 <= score <= 100:
                yield f"{flag} must be from 0 to 100"
        amounts = {"--minutes": self.minutes, "--updates": self.updates, "--lr": self.lr}
        for flag, amount in amounts.items():
            if amount is not None and not 0 < amount < inf:
                yield f"{flag} must be above 0"
        for depth in self.depths:
            if not re.fullmatch(r"[1-9][0-9]{0,3}|([1-9][0-9]?|100)%", depth):
                yield f"--depths takes numbers of layers or shares, as in 2,50%, not '{depth}'"
