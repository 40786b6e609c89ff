"""What a user may ask of ``fairseq-ext tradeoff``."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.formats.tradeoff import ENGINES
from fairseq_ext.text.languages import Pair


@dataclass(frozen=True)
class TradeoffOptions:
    split: str = "test"
    pairs: list[Pair] | None = None
    depths: tuple[int, ...] | None = None
    engines: tuple[str, ...] = ENGINES
    max_loss: float | None = None
    original: Path | None = None
    """`max_loss` counts from this model, which is by default the one that was fine-tuned."""
    sentences: int | None = None
    """The most sentences of each pair to translate; they are evenly spaced in the split."""
    latency_sentences: int = 20
    beam: int | None = None
    length_penalty: float | None = None
    """This and the beam default to the model's own, or else to ours."""
    batch_size: int = 64
    device: str = "cpu"
    threads: int | None = None
    """Both engines get so many. The default is ``OMP_NUM_THREADS``, or else the cores at hand."""
    tokenize: str | None = None
    verbatim: bool = True

    def conflicts(self) -> Iterator[str]:
        if unknown := [engine for engine in self.engines if engine not in ENGINES]:
            yield f"--engines takes {' and '.join(ENGINES)}, not '{unknown[0]}'"
        if self.max_loss is not None and not 0 <= self.max_loss <= 100:
            yield "--max-loss is in BLEU, from 0 to 100"
        if self.original is not None and self.max_loss is None:
            yield "--original is what --max-loss compares with, so it needs that flag"
        if self.original is not None and not self.original.exists():
            yield f"--original: there is no model at {self.original}"
        for flag, least in (
            ("--depths", min(self.depths or [1])),
            ("--sentences", self.sentences),
            ("--latency-sentences", self.latency_sentences),
            ("--beam", self.beam),
            ("--batch-size", self.batch_size),
        ):
            if least is not None and least < 1:
                yield f"{flag} must be at least 1"
