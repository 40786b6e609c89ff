"""The settings of `prepare`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PrepareOptions:
    vocab_size: int = 8000
    subword_type: str = "bpe"
    subword_temperature: float = 5.0
    character_coverage: float = 1.0
    subword_model: Path | None = None
    max_length: int = 250
    max_ratio: float = 3.0
    held_out: int = 1000
    encoding: str | None = None
    seed: int = 1
    tokenised: bool = False

    def conflicts(self) -> Iterator[str]:
        for name in ("vocab_size", "subword_temperature", "max_length", "held_out"):
            if not getattr(self, name) > 0:
                yield f"--{name.replace('_', '-')} must be above 0"
        if not self.max_ratio >= 1:
            yield "--max-ratio must be at least 1"
        if not 0.98 <= self.character_coverage <= 1:
            yield "--character-coverage must be from 0.98 to 1"
        if self.subword_type not in ("bpe", "unigram"):
            yield f"--subword-type is bpe or unigram, not {self.subword_type}"
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            yield f"--encoding {self.encoding} is not an encoding that Python knows"
