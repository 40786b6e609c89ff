"""What a user may ask of an export."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.serving.export.formats import CTRANSLATE2, FAIRSEQ, FORMATS
from fairseq_ext.text.languages import Pair

DTYPES = ("float32", "float16", "bfloat16")

_RIVALS = {
    "--keep-layers": ("--depth", "--decoder-depth", "--depths-from"),
    "--keep-encoder-layers": ("--depth", "--encoder-depth", "--depths-from"),
    "--depths-from": ("--depth", "--encoder-depth", "--decoder-depth"),
}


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
    keep_layers: tuple[int, ...] | None = None
    """The layers to keep of the decoder, or of a model's only stack; they count from 0."""
    keep_encoder_layers: tuple[int, ...] | None = None
    depths_from: Path | None = None
    """A file of ``fairseq-ext tradeoff --max-loss``, which has a depth for each pair."""
    data: Path | None = None
    """The data-bin, if it is no longer where the model was trained."""
    dtype: str | None = None
    trim_vocabulary: Path | None = None
    """A data-bin whose training text decides which words are kept."""
    vocabulary_map: Path | None = None
    """A data-bin from whose training text CTranslate2's vocabulary map is made."""

    @property
    def data_bins(self) -> list[Path]:
        return [each for each in (self.data, self.trim_vocabulary, self.vocabulary_map) if each]

    @property
    def rounds_to(self) -> str | None:
        return None if self.dtype == DTYPES[0] else self.dtype

    @property
    def changes_layers(self) -> bool:
        return any(value is not None for value in self._layer_flags().values())

    @property
    def prunes(self) -> bool:
        return self.changes_layers or self.pair is not None or self.format != FAIRSEQ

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
        yield from self._layer_conflicts()
        if self.dtype not in (None, *DTYPES):
            yield f"--dtype is {', '.join(DTYPES)}, not {self.dtype}"
        if self.vocabulary_map is not None and self.format != CTRANSLATE2:
            yield f"--vocabulary-map needs --format {CTRANSLATE2}"
        for name in ("data", "trim_vocabulary", "vocabulary_map"):
            if (folder := getattr(self, name)) is not None and not folder.is_dir():
                yield f"--{name.replace('_', '-')}: there is no data-bin at {folder}"
        if self.compact and (self.trim_vocabulary or self.rounds_to):
            yield "--compact keeps the pool as it is, so it takes no --trim-vocabulary or --dtype"
        if self.subword_model is not None and not self.subword_model.exists():
            yield f"--subword-model: there is no subword model at {self.subword_model}"
        if self.compact and self.prunes:
            yield "--compact keeps the whole pool, so it takes no --pair, --format or depth"

    def _layer_flags(self) -> dict[str, object]:
        return {
            "--depth": self.depth,
            "--encoder-depth": self.encoder_depth,
            "--decoder-depth": self.decoder_depth,
            "--keep-layers": self.keep_layers,
            "--keep-encoder-layers": self.keep_encoder_layers,
            "--depths-from": self.depths_from,
        }

    def _layer_conflicts(self) -> Iterator[str]:
        given = {flag: value for flag, value in self._layer_flags().items() if value is not None}
        for flag, value in given.items():
            if isinstance(value, int) and value < 1:
                yield f"{flag} must be at least 1"
            elif isinstance(value, tuple) and not 0 < len(value) == len(set(value)):
                yield f"{flag} must name each layer once"
            elif isinstance(value, Path) and not value.exists():
                yield f"{flag}: there is no {value}; write it with fairseq-ext tradeoff --max-loss"
        for first, others in _RIVALS.items():
            for second in others:
                if first in given and second in given:
                    yield f"{first} and {second} both choose layers; give one"
