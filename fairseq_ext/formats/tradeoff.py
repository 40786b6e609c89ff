"""What ``fairseq-ext tradeoff`` measured, as ``report`` and ``export --depths-from`` read it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import output_file, read_manifest, write_json

VERSION = 2
FILE = "tradeoff.json"
ENGINES = ("torch", "int8")
MEAN = "mean"


@dataclass(frozen=True)
class Measurement:
    """The quality, speed and size of the export of one pair, at one depth, in one engine."""

    pair: str
    depth: int
    engine: str
    trained: bool
    """This is false if the model was never trained at this depth."""
    bleu: float
    chrf: float
    sentences: int
    sentences_per_second: float
    latency_ms: float
    """The median time that a sentence takes on its own."""
    megabytes: float


@dataclass(frozen=True)
class DepthChoice:
    """The cheapest depth of one pair whose validation BLEU is near enough to the baseline."""

    depth: int
    valid_bleu: dict[str, float]
    """The BLEU on the validation set, by depth."""
    engine: str = "torch"
    baseline: float | None = None
    """The original's BLEU, or else that of the best depth."""


@dataclass
class Tradeoff:
    checkpoint: str
    updates: int
    split: str
    beam: int
    device: str
    threads: int
    layers: dict[str, int]
    """The number of layers of each stack that the depths apply to."""
    ranking: list[int] | None = None
    """The layers of a model without gates, the most missed first."""
    measurements: list[Measurement] = field(default_factory=list)
    signatures: dict[str, dict[str, str]] = field(default_factory=dict)
    """sacreBLEU's signatures, by pair and then by metric."""
    max_loss: float | None = None
    original: str | None = None
    """The name of the model from which the loss counts, if that is not the best depth."""
    choices: dict[str, DepthChoice] = field(default_factory=dict)
    misses: dict[str, float] = field(default_factory=dict)
    """For each pair that has no good depth, the least BLEU that any depth loses."""
    notes: list[str] = field(default_factory=list)

    def grouped(self) -> list[list[Measurement]]:
        """Group the pairs' measurements, by engine and then by depth."""
        keys = sorted({(ENGINES.index(each.engine), each.depth) for each in self.measurements})
        return [
            [m for m in self.measurements if (m.engine, m.depth) == (ENGINES[engine], depth)]
            for engine, depth in keys
        ]

    def means(self) -> list[Measurement]:
        return list(map(_mean, self.grouped()))

    def to_json(self) -> dict[str, object]:
        means = list(map(asdict, self.means()))
        return {"format_version": VERSION, **asdict(self), "means": means}

    def save(self, path: Path) -> None:
        with output_file(path) as partial:
            write_json(partial, self.to_json())

    @classmethod
    def load(cls, path: Path) -> "Tradeoff":
        """`path` is the file, or the folder that holds it."""
        file = path / FILE if path.is_dir() else path
        if not file.is_file():
            raise UserError(f"there is no {file}; write it with fairseq-ext tradeoff")
        stored = read_manifest(file, VERSION)
        try:
            del stored["format_version"], stored["means"]
            stored["measurements"] = [Measurement(**each) for each in stored["measurements"]]
            stored["choices"] = {p: DepthChoice(**each) for p, each in stored["choices"].items()}
            return cls(**stored)
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{file} was not written by fairseq-ext tradeoff") from None


def cheapest_depth(
    bleu: dict[int, float],
    speed: dict[int, float],
    max_loss: float,
    original: float | None = None,
    engine: str = "torch",
) -> DepthChoice | None:
    """Choose the least depth within `max_loss` of the `original`'s BLEU, or else of the best one.

    A depth that is slower than the greatest saves nothing, and so is never chosen.
    """
    usable = {depth: each for depth, each in bleu.items() if speed[depth] >= speed[max(bleu)]}
    baseline = max(usable.values()) if original is None else original
    good = [depth for depth, each in usable.items() if each >= baseline - max_loss]
    scores = {str(depth): each for depth, each in bleu.items()}
    return DepthChoice(min(good), scores, engine, baseline) if good else None


def is_ours(path: Path) -> bool:
    try:
        Tradeoff.load(path)
    except UserError:
        return False
    return True


def _mean(group: Sequence[Measurement]) -> Measurement:
    sentences = sum(each.sentences for each in group)
    return Measurement(
        pair=MEAN,
        depth=group[0].depth,
        engine=group[0].engine,
        trained=all(each.trained for each in group),
        bleu=fmean(each.bleu for each in group),
        chrf=fmean(each.chrf for each in group),
        sentences=sentences,
        sentences_per_second=sentences / sum(m.sentences / m.sentences_per_second for m in group),
        latency_ms=fmean(each.latency_ms for each in group),
        megabytes=fmean(each.megabytes for each in group),
    )
