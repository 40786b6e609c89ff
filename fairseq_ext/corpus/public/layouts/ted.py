"""TED talks (Qi et al., 2018): one table of 59 languages, or a folder for each pair."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.public.layouts.files import Files, Row
from fairseq_ext.corpus.readers.record import UNTRANSLATED, Record
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair, fold
from fairseq_ext.text.lines import clean, read_lines

_SPLITS = {"train": "train", "valid": "dev", "test": "test"}
_MISSING = ("__NULL__", "_ _ NULL _ _")


def read_ted(files: Files, pairs: list[Pair]) -> Iterator[Row]:
    """Yield the rows of those `pairs` that the archive has."""
    if files.find("all_talks_train.tsv"):
        for split, name in _SPLITS.items():
            yield from _read_table(files.require(f"all_talks_{name}.tsv"), split, pairs)
        return
    for pair in pairs:
        if folder := _folder_of(files, pair):
            yield from files.splits({s: f"{folder}/{{}}.{n}" for s, n in _SPLITS.items()}, pair)


def holds_ted(files: Files, pair: Pair) -> bool:
    tables = (f"all_talks_{name}.tsv" for name in _SPLITS.values())
    return files.has(tables, pair) or _folder_of(files, pair) is not None


def _folder_of(files: Files, pair: Pair) -> str | None:
    folders = ("_to_".join(order) for order in (pair, pair.reversed()))
    return next((name for name in folders if files.find(f"{name}/{pair.source}.train")), None)


def _read_table(path: Path, split: str, pairs: list[Pair]) -> Iterator[Row]:
    """Read the table of all languages, in which nothing is quoted."""
    lines = read_lines(path)
    header = [fold(name.strip()) for name in next(lines, "").split("\t")]
    columns = {
        pair: [header.index(fold(language)) for language in pair]
        for pair in pairs
        if set(map(fold, pair)) <= set(header)
    }
    for number, line in enumerate(lines, 2):
        cells = line.split("\t")
        if any(cells[len(header) :]):
            raise UserError(f"{path.name}, line {number}, has more columns than the header")
        cells += [""] * (len(header) - len(cells))
        for pair, places in columns.items():
            source, target = (clean(cells[place]) for place in places)
            is_whole = _is_present(source) and _is_present(target)
            yield split, pair, Record((source, target), None if is_whole else UNTRANSLATED)


def _is_present(cell: str) -> bool:
    return bool(cell) and not any(mark in cell for mark in _MISSING)
