"""The settings of `prepare`."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair, fold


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
    columns: str | None = None
    """The two columns of a table, as ``2,3``, ``text,translation`` or ``en=2,es=3``."""
    train: tuple[str, ...] = ()
    """The files of the split: each value is a path, a glob or the start of a name."""
    valid: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    keep_vocabulary: bool = False
    """Add no pieces to `subword_model`, whatever characters it lacks."""
    extend_vocabulary: bool = False
    """Add such pieces even to the vocabulary of a converted model."""
    trim_vocabulary: bool = False
    """Keep only the part of `subword_model` that the training text needs."""

    def named_files(self) -> dict[str, tuple[str, ...]]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    def inputs(self) -> list[Path]:
        """Return the files and folders that the flags name."""
        patterns = (*self.train, *self.valid, *self.test)
        parts = [part for pattern in patterns for part in (pattern, *pattern.split(","))]
        named = [path for part in parts for path in expand(part)]
        return named + ([self.subword_model] if self.subword_model else [])

    def columns_of(self, pair: Pair) -> dict[str, str]:
        """Return the column that `columns` gives each language of `pair`, or nothing."""
        if self.columns is None:
            return {}
        items = [item.strip() for item in self.columns.split(",")]
        if not all("=" in item for item in items):
            return dict(zip(pair, items, strict=True))
        named = {fold(k.strip()): v.strip() for k, _, v in (i.partition("=") for i in items)}
        if missing := [language for language in pair if fold(language) not in named]:
            raise UserError(f"--columns {self.columns} names no column for {missing[0]}")
        return {language: named[fold(language)] for language in pair}

    def conflicts(self) -> Iterator[str]:
        positive = {
            "--vocab-size": self.vocab_size,
            "--subword-temperature": self.subword_temperature,
            "--max-length": self.max_length,
            "--held-out": self.held_out,
        }
        yield from (f"{flag} must be above 0" for flag, value in positive.items() if not value > 0)
        if self.keep_vocabulary and self.subword_model is None:
            yield "--keep-vocabulary needs the --subword-model whose vocabulary it keeps"
        for verb in ("extend", "trim"):
            if getattr(self, f"{verb}_vocabulary") and self.subword_model is None:
                yield f"--{verb}-vocabulary needs the --subword-model whose vocabulary it {verb}s"
        if self.keep_vocabulary and self.extend_vocabulary:
            yield "give --keep-vocabulary or --extend-vocabulary, not both"
        if self.trim_vocabulary and self.extend_vocabulary:
            yield "--extend-vocabulary does not go with --trim-vocabulary; trim when you export"
        if self.columns is not None and not _are_columns(self.columns):
            yield (
                "--columns takes two different headings, or numbers from 1, as in --columns 2,3 "
                f"or --columns en=2,es=3, not '{self.columns}'"
            )
        for split, patterns in self.named_files().items():
            if not all(part.strip() for pattern in patterns for part in pattern.split(",")):
                yield f"--{split} needs the name of a file"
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


def expand(pattern: str) -> list[Path]:
    """Return what a path, a glob or the start of a name means from the current folder."""
    pattern = os.path.expanduser(pattern)
    if Path(pattern).exists():
        return [Path(pattern)]
    return sorted(map(Path, glob.glob(pattern) or glob.glob(f"{pattern}[-_.]*")))


def _are_columns(text: str) -> bool:
    items = text.split(",")
    named = sum("=" in item for item in items)
    columns = {item.split("=", 1)[-1].strip().lstrip("0") for item in items}
    is_well_formed = named == len(items) > 1 or (not named and len(items) == 2)
    return is_well_formed and "" not in columns and len(columns) == len(items)
