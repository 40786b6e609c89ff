"""An exported folder: a model, its dictionaries and subword model, a card, and a manifest."""

from pathlib import Path
from typing import TypedDict, cast

from fairseq_ext.formats.databin import (
    TARGET_SUBWORD_MODEL,
    dictionary_path,
    find_subword_model,
    subword_file_name,
)
from fairseq_ext.formats.description import UNNAMED, Description, MosesOptions
from fairseq_ext.formats.dictionaries import dictionary_text, read_symbols
from fairseq_ext.formats.folders import read_manifest, write_manifest
from fairseq_ext.text.framing import Framing
from fairseq_ext.text.languages import Pair

VERSION = 3
"""Version 2 adds converted models, and 3 their own search. The oldest that fits is written."""
MANIFEST = "export.json"
CHECKPOINT = "model.pt"
CARD = "README.md"
BPE_CODES = "bpe.codes"


class ExportedFrom(TypedDict):
    """A checkpoint that an export was made from."""

    file: str
    updates: int


class _KeysOfEveryExport(TypedDict):
    format: str
    quantize: str | None
    stock: bool
    """A stock model loads in fairseq without the plugin."""
    pairs: list[str]
    origin: list[ExportedFrom]
    fairseq_ext: str


class ExportManifest(_KeysOfEveryExport, total=False):
    """What ``export.json`` holds."""

    moses: MosesOptions
    framing: Framing
    beam: int
    dtype: str
    one_model: bool
    """All pairs share the model in the folder itself, where each could have had its own."""
    has_map: bool
    """Each CTranslate2 model has a vocabulary map."""

    # A Transformer that translates has these.
    depths: dict[str, dict[str, int]]
    """The layers in use, by pair and then by stack."""
    parameters: dict[str, int]
    trained_depths: dict[str, int]
    """The layers that each stack of the source has."""
    untrained: list[str]
    """The pairs that run at a depth at which they were never trained."""
    max_positions: list[int]
    gaps: dict[str, float]
    """By pair, how far the scores lie from the source's at the same depth, in nats a token."""

    gap_to_original: float
    """For a model that ``convert`` wrote, how far its scores lie from the original's."""

    # Any other model has these.
    task: str
    compact: bool


def read_export(folder: Path) -> ExportManifest | None:
    """Read the manifest, if `folder` is an export."""
    path = folder / MANIFEST
    return cast(ExportManifest, read_manifest(path, VERSION)) if path.is_file() else None


def write_export_manifest(folder: Path, manifest: ExportManifest) -> None:
    framing = manifest.get("framing")
    has_search = "beam" in manifest or "search" in (framing or ())
    version = 3 if has_search else 1 if framing is None else 2
    write_manifest(folder / MANIFEST, version, manifest)


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def write_vocabulary(folder: Path, description: Description) -> None:
    """Write dictionaries as a data-bin has them, so that fairseq-interactive takes the folder."""
    for side, words in enumerate((description.source_words, description.target_words)):
        entries = dictionary_text(words)
        for language in {pair[side] for pair in description.pairs or [UNNAMED]}:
            dictionary_path(folder, language).write_text(entries, encoding="utf-8")
    if description.subword_model is not None:
        name = subword_file_name(description.subword_model)
        (folder / name).write_bytes(description.subword_model)
    if description.target_subword_model is not None:
        (folder / TARGET_SUBWORD_MODEL).write_bytes(description.target_subword_model)
    if description.bpe_codes is not None:
        (folder / BPE_CODES).write_text(description.bpe_codes, encoding="utf-8")


def read_words(folder: Path, language: str) -> list[str]:
    """Read a dictionary's symbols, the special ones first, without loading fairseq."""
    return read_symbols(dictionary_path(folder, language))


def read_vocabulary(folder: Path, pairs: list[Pair]) -> Description:
    model, codes = find_subword_model(folder), folder / BPE_CODES
    target_model = folder / TARGET_SUBWORD_MODEL
    source, target = pairs[0] if pairs else UNNAMED
    return Description(
        pairs=pairs,
        source_words=read_words(folder, source),
        target_words=read_words(folder, target),
        subword_model=None if model is None else model.read_bytes(),
        target_subword_model=target_model.read_bytes() if target_model.exists() else None,
        bpe_codes=codes.read_text(encoding="utf-8") if codes.exists() else None,
    )


def read_description(folder: Path, manifest: ExportManifest) -> Description:
    """Describe an export's model from its files alone, without loading torch."""
    description = read_vocabulary(folder, list(map(Pair.parse, manifest["pairs"])))
    description.moses, description.framing = manifest.get("moses"), manifest.get("framing")
    description.beam = manifest.get("beam")
    description.task = manifest.get("task", description.task)
    return description
