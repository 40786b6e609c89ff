"""An exported folder: a model, its dictionaries and subword model, a card, and a manifest."""

from pathlib import Path
from typing import Any

from fairseq_ext.formats.databin import SUBWORD_MODEL, dictionary_path
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.folders import read_manifest
from fairseq_ext.formats.languages import Pair

VERSION = 1
MANIFEST = "export.json"
CHECKPOINT = "model.pt"
CARD = "README.md"

_SPECIAL_SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>"]  # implied by a fairseq dictionary file


def read_export(folder: Path) -> dict[str, Any] | None:
    """The manifest, if `folder` is an export."""
    return read_manifest(folder / MANIFEST, VERSION) if (folder / MANIFEST).is_file() else None


def write_vocabulary(folder: Path, description: Description) -> None:
    """As in a data-bin, so that fairseq-interactive takes the folder for one."""
    for side, words in enumerate((description.source_words, description.target_words)):
        entries = "".join(f"{word} 1\n" for word in words[len(_SPECIAL_SYMBOLS) :])
        for language in {pair[side] for pair in description.pairs}:
            dictionary_path(folder, language).write_text(entries, encoding="utf-8")
    if description.subword_model is not None:
        (folder / SUBWORD_MODEL).write_bytes(description.subword_model)


def read_vocabulary(folder: Path, pairs: list[Pair]) -> Description:
    def words(language: str) -> list[str]:
        entries = dictionary_path(folder, language).read_text(encoding="utf-8").split("\n")[:-1]
        return _SPECIAL_SYMBOLS + [entry.rpartition(" ")[0] for entry in entries]

    subwords = (folder / SUBWORD_MODEL).read_bytes() if (folder / SUBWORD_MODEL).exists() else None
    return Description(pairs, words(pairs[0].source), words(pairs[0].target), subwords)
