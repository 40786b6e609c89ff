"""A data-bin: fairseq's binary files and dictionaries, plus what `prepare` adds to describe them.

One made by ``fairseq-preprocess`` lacks the additions, and is described by its file names.
"""

import re
from itertools import count, takewhile
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import read_manifest
from fairseq_ext.text.languages import Pair, list_pairs
from fairseq_ext.text.subwords import is_tokenizer_json

VERSION = 1
MANIFEST = "data-bin.json"
SUBWORD_MODEL = "sentencepiece.model"
TOKENIZER = "tokenizer.json"
TARGET_SUBWORD_MODEL = "sentencepiece.target.model"
BPE_CODES = "bpe.codes"
TEXT_DICTIONARY = "dict.txt"
SPLITS = ("train", "valid", "test")


def dictionary_path(folder: Path, language: str) -> Path:
    return folder / f"dict.{language}.txt"


def text_path(folder: Path, split: str, pair: Pair, language: str) -> Path:
    return folder / "raw" / f"{split}.{pair}.{language}"


def further_reference_path(
    folder: Path, split: str, pair: Pair, language: str, number: int
) -> Path:
    """Locate reference 2, 3, ... of a split. An empty line is a segment that it does not cover."""
    return text_path(folder, split, pair, f"{language}.ref{number}")


def subword_file_name(model: bytes) -> str:
    return TOKENIZER if is_tokenizer_json(model) else SUBWORD_MODEL


def find_subword_model(folder: Path) -> Path | None:
    """Return the file in a data-bin or an export that splits its source text, if it has one."""
    paths = (folder / SUBWORD_MODEL, folder / TOKENIZER)
    return next((path for path in paths if path.is_file()), None)


class _Folder:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"there is no data-bin at {folder}; make one with fairseq-ext prepare")
        self.folder = folder
        has_manifest = (folder / MANIFEST).exists()
        self.manifest = read_manifest(folder / MANIFEST, VERSION) if has_manifest else {}

    def subword_model(self) -> bytes | None:
        path = find_subword_model(self.folder)
        return None if path is None else path.read_bytes()

    def target_subword_model(self) -> bytes | None:
        """Return the model that split the target side, if that side has its own."""
        path = self.folder / TARGET_SUBWORD_MODEL
        return path.read_bytes() if path.exists() else None

    def bpe_codes(self) -> str | None:
        path = self.folder / BPE_CODES
        return path.read_text(encoding="utf-8") if path.exists() else None


class TextBin(_Folder):
    """Monolingual text in fairseq's layout: one language in the folder, several in subfolders."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        if not (folder / TEXT_DICTIONARY).exists():
            raise UserError(
                f"{folder} holds no monolingual text, as it has no {TEXT_DICTIONARY}; "
                "make such a data-bin with fairseq-ext prepare --langs"
            )
        in_subfolders = sorted({path.parent.name for path in folder.glob("*/*.idx")})
        self.languages: list[str] = self.manifest.get("languages") or in_subfolders or ["text"]

    def folder_of(self, language: str) -> Path:
        if language not in self.languages:
            raise UserError(
                f"{self.folder} has no {language}; choose among its languages, "
                f"{', '.join(self.languages)}, with --langs"
            )
        return self.folder / language if (self.folder / language).is_dir() else self.folder


class DataBin(_Folder):
    """A data-bin that holds parallel text."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.languages = sorted(path.name[5:-4] for path in folder.glob("dict.*.txt"))
        if not self.languages:
            raise UserError(
                f"{folder} holds no parallel text, as it has no dict.<language>.txt; "
                "make such a data-bin with fairseq-ext prepare --lang-pairs"
            )
        names = self.manifest.get("pairs")
        if names is None:
            matches = (re.match(r"[^.]+\.(\w+-\w+)\.", path.name) for path in folder.iterdir())
            names = sorted({match[1] for match in matches if match})
        self.pairs = [Pair.parse(name) for name in names]

    @property
    def is_tokenised(self) -> bool:
        """Tell whether Moses had tokenised the text before `prepare` saw it."""
        return self.manifest.get("options", {}).get("tokenised", False)

    def require(self, pair: Pair) -> None:
        """Refuse a pair for whose languages there is no dictionary."""
        if not set(pair) <= set(self.languages):
            raise UserError(f"{self.folder} has no {pair}; its pairs are {list_pairs(self.pairs)}")

    def raw_text(self, split: str, pair: Pair, language: str) -> list[str] | None:
        """Return one side of a held-out split as it was before subwords, if it was kept."""
        for stored in (pair, pair.reversed()):
            path = text_path(self.folder, split, stored, language)
            if path.exists():
                return _lines(path)
        return None

    def further_references(self, split: str, pair: Pair) -> list[list[str]]:
        """Return the references after the first, each with a line for every source."""
        for stored in (pair, pair.reversed()):
            paths = (
                further_reference_path(self.folder, split, stored, pair.target, number)
                for number in count(2)
            )
            if text_path(self.folder, split, stored, pair.target).exists():
                return [_lines(path) for path in takewhile(Path.exists, paths)]
        return []


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").split("\n")[:-1]
