"""Bytes to lines: the one place that knows about compression, encodings and line ends."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from fairseq_ext.errors import UserError

COMPRESSIONS: dict[str, Callable] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
MAX_LINE = 1_000_000
"""A line may have so many characters."""

_BREAKS = re.compile("[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
# What surrogateescape leaves of a bad byte, and the zeros of UTF-16 read as UTF-8.
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")
_BLOCK = 2**16


def clean(text: str) -> str:
    """Return one line in composed characters, with a space for each kind of line break."""
    return unicodedata.normalize("NFC", _BREAKS.sub(" ", text)).strip()


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and decompress it if its suffix says so."""
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    with opener(path, "rb") as stream:
        try:
            yield stream
        except (OSError, lzma.LZMAError, zlib.error, EOFError) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            raise UserError(f"{path} is cut off, or is not a {path.suffix} file: {error}") from None


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file as text, for formats whose lines mean nothing. Bad bytes become surrogates."""
    encoding = applicable(path, encoding)
    with open_bytes(path) as stream:
        yield _as_text(stream, encoding)[0]


def applicable(path: Path, encoding: str | None) -> str | None:
    """Return the user's `encoding` unless the file is UTF-8, so that a corpus may mix the two."""
    if encoding is None:
        return None
    with open_bytes(path) as stream:
        texts = codecs.iterdecode(iter(lambda: stream.read(_BLOCK), b""), "utf-8")
        try:
            return encoding if any("\0" in text for text in texts) else None
        except UnicodeError:
            return encoding


def read_lines(path: Path, encoding: str | None = None, shorten: bool = False) -> Iterator[str]:
    """Yield the lines of a file, without their ends. `encoding` applies if it is not UTF-8."""
    encoding = applicable(path, encoding)
    with open_bytes(path) as stream:
        yield from decode_lines(stream, str(path), encoding, shorten)


def decode_lines(
    stream: BinaryIO, name: str, encoding: str | None = None, shorten: bool = False
) -> Iterator[str]:
    """Yield the lines of a stream. One longer than MAX_LINE is refused, unless `shorten` is set."""
    text, head = _as_text(stream, encoding)
    line_end, number = _line_end(head), 0
    try:
        while line := text.readline(MAX_LINE + len("\r\n")):
            if _NOT_TEXT.search(line):
                if line.count("\0") == 1 and 8 * head.count(0) < len(head):  # so not UTF-16
                    raise UserError(f"{name}, line {number + 1}, holds a NUL character; remove it")
                raise UnicodeError
            number += 1
            if len(line.rstrip("\r\n")) > MAX_LINE:
                if not shorten:
                    raise UserError(
                        f"{name}, line {number}, is longer than the limit of {MAX_LINE:,} "
                        "characters; put one sentence or paragraph on each line"
                    )
                rest = line
                while rest and not rest.endswith(line_end):
                    rest = text.readline(MAX_LINE)
            yield line.rstrip("\r\n").replace("\ufeff", "")
    except UnicodeError:
        likely = "utf-16-le" if b"\0" in head else "cp1252"
        raise UserError(
            f"{name}, line {number + 1}, is not {text.encoding.upper().removesuffix('-SIG')} text; "
            f"name the file's encoding with --encoding, as in --encoding {likely}"
        ) from None


def _as_text(stream: BinaryIO, encoding: str | None) -> tuple[io.TextIOWrapper, bytes]:
    """Return the decoded stream and its first bytes. A byte-order mark overrules `encoding`."""
    buffered = cast(io.BufferedReader, stream)
    if not hasattr(stream, "peek"):
        buffered = io.BufferedReader(buffered, _BLOCK)
    head = buffered.peek(_BLOCK)
    marked = json.detect_encoding(head)
    codec = marked if marked in ("utf-8-sig", "utf-16", "utf-32") else encoding or "utf-8"
    try:
        return io.TextIOWrapper(buffered, codec, "surrogateescape", _line_end(head)), head
    except LookupError:
        raise UserError(f"--encoding {encoding} is not an encoding that Python knows") from None


def _line_end(head: bytes) -> str:
    """Only a line feed ends a line, except in a file that has carriage returns alone."""
    return "\r" if b"\r" in head and b"\n" not in head else "\n"
