"""A data-bin: fairseq's binary files and dictionaries, plus what `prepare` adds to describe them.

One made by ``fairseq-preprocess`` lacks the additions, and is described by its file names.
"""

import re
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import read_manifest
from fairseq_ext.formats.languages import Pair, list_pairs

VERSION = 1
MANIFEST = "data-bin.json"
SUBWORD_MODEL = "sentencepiece.model"
SPLITS = ("train", "valid", "test")


def dictionary_path(folder: Path, language: str) -> Path:
    return folder / f"dict.{language}.txt"


def text_path(folder: Path, split: str, pair: Pair, language: str) -> Path:
    return folder / "raw" / f"{split}.{pair}.{language}"


class DataBin:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"there is no data-bin at {folder}; make one with fairseq-ext prepare")
        self.folder = folder
        self.languages = sorted(path.name[5:-4] for path in folder.glob("dict.*.txt"))
        if not self.languages:
            raise UserError(
                f"{folder} is not a data-bin, as it has no dict.<language>.txt; "
                "make one with fairseq-ext prepare"
            )
        if (folder / MANIFEST).exists():
            names = read_manifest(folder / MANIFEST, VERSION)["pairs"]
        else:
            matches = (re.match(r"[^.]+\.(\w+-\w+)\.", path.name) for path in folder.iterdir())
            names = sorted({match[1] for match in matches if match})
        self.pairs = [Pair.parse(name) for name in names]

    def require(self, pair: Pair) -> None:
        """Refuse a pair for whose languages there is no dictionary."""
        if not set(pair) <= set(self.languages):
            raise UserError(f"{self.folder} has no {pair}; its pairs are {list_pairs(self.pairs)}")

    def subword_model(self) -> bytes | None:
        path = self.folder / SUBWORD_MODEL
        return path.read_bytes() if path.exists() else None

    def raw_text(self, split: str, pair: Pair, language: str) -> list[str] | None:
        """One side of a held-out split as it was before subwords, if it was kept."""
        for stored in (pair, pair.reversed()):
            path = text_path(self.folder, split, stored, language)
            if path.exists():
                return path.read_text(encoding="utf-8").split("\n")[:-1]
        return None
