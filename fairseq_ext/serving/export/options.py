"""What a user may ask of an export."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_ext.formats.languages import Pair
from fairseq_ext.serving.export.formats import FAIRSEQ, FORMATS


@dataclass(frozen=True)
class ExportOptions:
    pair: Pair | None = None
    format: str = FAIRSEQ
    quantize: str | None = None
    depth: int | None = None
    encoder_depth: int | None = None
    decoder_depth: int | None = None
    compact: bool = False
    subword_model: Path | None = None

    @property
    def prunes(self) -> bool:
        return replace(self, compact=False, subword_model=None) != ExportOptions()

    @property
    def separates_pairs(self) -> bool:
        """Tell whether each pair becomes a model of its own, without gates."""
        return self.pair is not None or not FORMATS[self.format].has_gates

    def conflicts(self) -> Iterator[str]:
        if self.format not in FORMATS:
            yield f"--format is {' or '.join(FORMATS)}, not {self.format}"
        if self.quantize is not None:
            able = [name for name, each in FORMATS.items() if self.quantize in each.quantisations]
            known = sorted({kind for each in FORMATS.values() for kind in each.quantisations})
            if not able:
                yield f"--quantize is {' or '.join(known)}, not {self.quantize}"
            elif self.format not in able:
                yield f"--quantize needs --format {' or '.join(able)}"
        for flag, depth in (
            ("--depth", self.depth),
            ("--encoder-depth", self.encoder_depth),
            ("--decoder-depth", self.decoder_depth),
        ):
            if depth is not None and depth < 1:
                yield f"{flag} must be at least 1"
        if self.subword_model is not None and not self.subword_model.exists():
            yield f"--subword-model: there is no subword model at {self.subword_model}"
        if self.compact and self.prunes:
            yield "--compact keeps the whole pool, so it takes no --pair, --format or depth"
