"""Parallel text with a file for each language."""

import re
from collections.abc import Iterator
from itertools import repeat, zip_longest
from pathlib import Path

from fairseq_ext.corpus.discovery.names import format_of
from fairseq_ext.corpus.readers import sgml
from fairseq_ext.corpus.readers.json_records import json_records
from fairseq_ext.corpus.readers.parquet import parquet_records
from fairseq_ext.corpus.readers.records import read_texts
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import read_lines

_RECORDS = ("json", "jsonl", "ndjson", "parquet", "arrow")
_NOT_THE_CORPUS = re.compile(r"version https://git-lfs|\s*<(!doctype html|html[ >])", re.I)


def read_side(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield the sentences of a file in one language."""
    if format_of(path) in ("parquet", "arrow"):
        return read_texts(path, parquet_records(path))
    if format_of(path) in _RECORDS:
        return read_texts(path, json_records(path, encoding))
    if _is_sgml(path, encoding):
        return (text for _, text in sgml.read_segments(path, encoding))
    return read_lines(path, encoding)


def read_sides(paths: tuple[Path, ...], encoding: str | None) -> Iterator[tuple[str, str]]:
    """Pair two files line for line. The blank lines that editors leave at the end are ignored."""
    if all(_is_sgml(path, encoding) for path in paths):
        yield from sgml.read_sgml(paths, encoding)
        return
    counts, unmatched, waiting_blanks = [0, 0], False, 0
    for lines in zip_longest(*(read_side(path, encoding) for path in paths)):
        counts = [count + (line is not None) for count, line in zip(counts, lines, strict=True)]
        if not any(line and line.strip() for line in lines):
            waiting_blanks += 1
        elif None in lines:
            unmatched = True
        else:
            yield from repeat(("", ""), waiting_blanks)
            yield lines[0], lines[1]
            waiting_blanks = 0
    if unmatched:
        raise UserError(
            f"{paths[0]} has {counts[0]} lines, but {paths[1]} has {counts[1]}; "
            "the two sides must match line for line"
        )


def _is_sgml(path: Path, encoding: str | None) -> bool:
    if format_of(path) in _RECORDS:
        return False
    first = next(filter(str.strip, read_lines(path, encoding)), "")
    if _NOT_THE_CORPUS.match(first):
        raise UserError(f"{path} is a web page or a Git LFS pointer; download the file itself")
    return format_of(path) in ("sgm", "sgml") or bool(sgml.START.match(first))
