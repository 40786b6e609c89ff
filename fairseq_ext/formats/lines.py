"""Bytes to lines: the one place that knows about compression, encodings and line ends."""

import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_ext.errors import UserError

COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}
MAX_LINE = 1_000_000
"""Characters."""

_BYTE_ORDER_MARKS = (  # UTF-32's begins like UTF-16's, so it comes first
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
_BREAKS = re.compile("[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
# What surrogateescape leaves of a bad byte, and the zeros of UTF-16 read as UTF-8.
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")
_BLOCK = 2**16


def clean(text: str) -> str:
    """One line in composed characters: whatever any program would take for a break is a space."""
    return unicodedata.normalize("NFC", _BREAKS.sub(" ", text)).strip()


def read_lines(path: Path, encoding: str | None = None, shorten: bool = False) -> Iterator[str]:
    """The lines of a file, without their ends. `encoding` applies if it is not UTF-8."""
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    try:
        if encoding is not None:
            with opener(path, "rb") as stream:
                encoding = None if _is_utf8(stream) else encoding
        with opener(path, "rb") as stream:
            yield from decode_lines(stream, str(path), encoding, shorten)
    except (gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError) as error:
        raise UserError(f"{path} is cut off, or is not a {path.suffix} file: {error}") from None


def decode_lines(
    stream: Any, name: str, encoding: str | None = None, shorten: bool = False
) -> Iterator[str]:
    """Only a line feed ends a line, except in a file that has carriage returns alone.

    A line longer than MAX_LINE is refused, unless one may `shorten` it.
    """
    buffered = io.BufferedReader(stream, _BLOCK) if not hasattr(stream, "peek") else stream
    head = buffered.peek(_BLOCK)
    marked = next((codec for marks, codec in _BYTE_ORDER_MARKS if head.startswith(marks)), None)
    codec = marked or encoding or "utf-8"
    line_end = "\r" if b"\r" in head and b"\n" not in head else "\n"
    number = 0
    try:
        text = io.TextIOWrapper(buffered, codec, "surrogateescape", newline=line_end)
        while line := text.readline(MAX_LINE + len("\r\n")):
            if _NOT_TEXT.search(line):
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
    except LookupError:
        raise UserError(f"--encoding {encoding} is not an encoding that Python knows") from None
    except UnicodeError:
        likely = "utf-16-le" if b"\0" in head else "cp1252"
        raise UserError(
            f"{name}, line {number + 1}, is not {codec.upper().removesuffix('-SIG')} text; "
            f"name the file's encoding with --encoding, as in --encoding {likely}"
        ) from None


def _is_utf8(stream: Any) -> bool:
    blocks = iter(lambda: stream.read(_BLOCK), b"")
    try:
        return not any("\0" in text for text in codecs.iterdecode(blocks, "utf-8"))
    except UnicodeError:
        return False
