"""Parallel text with a file for each language."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, repeat, zip_longest
from pathlib import Path

from fairseq_ext.corpus.filenames import format_of
from fairseq_ext.corpus.readers.fields import item_entries
from fairseq_ext.corpus.readers.gettext import gettext_entries
from fairseq_ext.corpus.readers.json_items import json_items
from fairseq_ext.corpus.readers.kinds import Kind, head_of, kind_of
from fairseq_ext.corpus.readers.parquet import parquet_items
from fairseq_ext.corpus.readers.record import OTHER_LANGUAGES, Entry, Record
from fairseq_ext.corpus.readers.sgml import sgml_entries
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import read_lines

_NUMBERED = re.compile(r"([\w.:-]{0,40}\d[\w.:-]{0,40})\t(.*)", re.S)

_Entries = Sequence[Entry | None]
"""What each file has for one record."""


def read_side(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Yield the entries of a file in one language."""
    kind = kind_of(path)
    if kind is Kind.JSON:
        return item_entries(path, json_items(path, encoding, is_table=False))
    if kind is Kind.PARQUET:
        return item_entries(path, parquet_items(path))
    if kind is Kind.GETTEXT:
        return gettext_entries(path, encoding)
    if kind is Kind.SGML:
        return sgml_entries(path, encoding)
    head = head_of(path)
    lines = list(filter(str.strip, head.split("\n")[:-1]))
    if len(lines) > 1 and all(map(_NUMBERED.fullmatch, lines)):
        return map(_numbered, read_lines(path, encoding))
    if kind is Kind.LINES or (format_of(path) == "tsv" and "\t" not in head):
        return map(Entry, read_lines(path, encoding))
    raise UserError(
        f"{path} is {kind.value}, and not the text of one language; give it alone with "
        "--lang-pairs, or save the sentences of one language as plain text"
    )


def read_sides(paths: Sequence[Path], encoding: str | None, side: int = 1) -> Iterator[Record]:
    """Pair two files, by their ids if they have any. Further files are references of `side`."""
    for first, second, *others in _aligned(paths, [read_side(path, encoding) for path in paths]):
        if first is None or second is None:
            yield Record(fault=OTHER_LANGUAGES)
            continue
        further = [first.further, second.further]
        if others:
            further[side] += tuple(each.text if each and not each.fault else "" for each in others)
        fault, split = first.fault or second.fault, first.split or second.split
        yield Record((first.text, second.text), fault, split, tuple(further))


def _numbered(line: str) -> Entry:
    found = _NUMBERED.fullmatch(line)
    return Entry(found[2], found[1]) if found else Entry(line)


def _aligned(paths: Sequence[Path], files: list[Iterator[Entry]]) -> Iterator[_Entries]:
    """Go line for line while the ids agree. The blank lines at the end of a file are ignored."""
    rows = zip_longest(*files)
    blanks = no_blanks = [0] * len(files)  # how many blank lines of each file wait for a sentence
    for done, entries in enumerate(rows):
        keys = {entry.key for entry in entries if entry and entry.key is not None}
        if not keys and not any(entry and entry.text.strip() for entry in entries):
            blanks = _counted(blanks, entries)
        elif None in entries and not keys:
            start = [done - max(blanks) + count for count in blanks]
            raise _unequal(paths, reduce(_counted, chain([entries], rows), start))
        else:
            if blanks is not no_blanks:
                yield from repeat([Entry("")] * len(files), max(blanks))
                blanks = no_blanks
            if None in entries or len(keys) > 1:
                columns = zip(entries, *rows, strict=True)
                rest = [[e for e in each if e and (e.key or e.text.strip())] for each in columns]
                yield from _joined(paths, rest, done)
                return
            yield entries


def _joined(paths: Sequence[Path], files: list[list[Entry]], done: int) -> Iterator[_Entries]:
    """Join by key. Only catalogues may lack each other's keys: other ids may be out of step."""
    indexes = [{entry.key: entry for entry in entries} for entries in files]
    is_catalogue = all(entry.is_message for entries in files for entry in entries)
    if not is_catalogue:
        if len(set(map(len, files))) > 1:
            raise _unequal(paths, [done + len(entries) for entries in files], "segments")
        for path, entries, index in zip(paths, files, indexes, strict=True):
            if index.keys() != indexes[0].keys() or len(index) < len(entries):
                twos = zip(files[0], entries, strict=True)
                odd = next(((a.key, b.key) for a, b in twos if a.key != b.key), None)
                if odd is not None:
                    raise UserError(
                        f"{paths[0]} has the id {odd[0]} where {path} has {odd[1]}, and their ids "
                        "do not match one to one; give both sides the same ids, or remove the ids"
                    )
    for entries, index in zip(files, indexes, strict=True):
        repeats = len(entries) - len(index)
        yield from repeat([Entry("", fault="repeats a key")] * len(files), repeats)
    for key in dict.fromkeys(key for index in indexes for key in index):
        yield [index.get(key) for index in indexes]


def _counted(counts: list[int], entries: _Entries) -> list[int]:
    return [count + (entry is not None) for count, entry in zip(counts, entries, strict=True)]


def _unequal(paths: Sequence[Path], counts: list[int], unit: str = "lines") -> UserError:
    odd = next(place for place, count in enumerate(counts) if count != counts[0])
    return UserError(
        f"{paths[0]} has {counts[0]} {unit}, but {paths[odd]} has {counts[odd]}; "
        "the two sides must match line for line"
    )
