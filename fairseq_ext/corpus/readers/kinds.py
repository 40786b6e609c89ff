"""Decides what kind of file a path holds, so that no structured file is read as plain lines."""

import re
from enum import Enum
from pathlib import Path

from fairseq_ext.corpus.filenames import format_of
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import open_bytes


class Kind(Enum):
    LINES = "plain text"
    TABLE = "a table"
    JSON = "JSON"
    PARQUET = "Parquet"
    WORKBOOK = "an Excel workbook"
    GETTEXT = "a gettext catalogue"
    TMX = "a translation memory"
    XLIFF = "XLIFF"
    WMT_XML = "a WMT test set"
    SGML = "SGML"


KINDS = {
    **dict.fromkeys(("tsv", "csv", "tab"), Kind.TABLE),
    **dict.fromkeys(("json", "jsonl", "ndjson"), Kind.JSON),
    **dict.fromkeys(("parquet", "arrow"), Kind.PARQUET),
    **dict.fromkeys(("xlsx", "xlsm"), Kind.WORKBOOK),
    **dict.fromkeys(("xlf", "xliff", "sdlxliff", "mqxliff", "mxliff"), Kind.XLIFF),
    **dict.fromkeys(("sgm", "sgml"), Kind.SGML),
    "po": Kind.GETTEXT,
    "tmx": Kind.TMX,
}
"""The kind for which each suffix stands. The content decides for every other suffix."""

_ROOTS = {"tmx": Kind.TMX, "xliff": Kind.XLIFF, "dataset": Kind.WMT_XML}
_HEAD = 2**14  # bytes

_SUBTITLES = "holds subtitles, whose cues seldom align between languages; align them into a table"
_RESOURCES = "holds a program's messages in a format that is not read; export them as XLIFF or .po"
_DOCUMENT = "is a document in a format that is not read; save it as plain text, .xlsx or CSV"
UNREAD_SUFFIXES = {
    **dict.fromkeys(("srt", "vtt", "ass", "sbv", "ttml"), _SUBTITLES),
    **dict.fromkeys("properties strings resx arb ftl yaml yml toml ini pot".split(), _RESOURCES),
    **dict.fromkeys(("xls", "ods", "docx", "odt", "pdf", "rtf"), _DOCUMENT),
}
_UNREAD_STARTS = {
    r"WEBVTT|\[Script Info]|(\d+\s+)?[\d:]+[.,]\d+ *--> *\d": _SUBTITLES,
    r"%PDF-|\{\\rtf|PK\x03\x04|\xd0\xcf\x11\xe0": _DOCUMENT,
}
_NOT_THE_CORPUS = re.compile(r"version https://git-lfs|<(!doctype html|html[ >])", re.I)
_JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:|(\[\s*){1,2}"[^"\n]*"\s*,\s*"')


class UnreadFormat(UserError):
    """A file has a structure that no reader knows."""


def kind_of(path: Path) -> Kind:
    """Return the kind of a file, or refuse one whose structure no reader knows."""
    suffix = format_of(path)
    head = head_of(path)
    if _NOT_THE_CORPUS.match(head):
        raise UserError(f"{path} is a web page or a Git LFS pointer; download the file itself")
    if KINDS.get(suffix) in (Kind.WORKBOOK, Kind.PARQUET):
        return KINDS[suffix]
    objections = (why for start, why in _UNREAD_STARTS.items() if re.match(start, head))
    if why := next(objections, UNREAD_SUFFIXES.get(suffix)):
        raise UnreadFormat(f"{path} {why}")
    if suffix in KINDS:
        return KINDS[suffix]
    if _JSON_START.match(head):
        return Kind.JSON
    if re.search(r'^msgid ".*"\s*^(msgstr|msgid_plural|")', head, re.M):
        return Kind.GETTEXT
    return _markup_kind(path, head) or Kind.LINES


def head_of(path: Path) -> str:
    """Return the start of a file, in which ASCII is legible whatever the encoding."""
    with open_bytes(path) as stream:
        head = stream.read(_HEAD).replace(b"\0", b"")
    return head.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").decode("latin-1").replace("\r", "\n")


def _markup_kind(path: Path, head: str) -> Kind | None:
    is_xml = format_of(path) == "xml" or head.startswith("<?xml")
    if not (is_xml or head.startswith("<")):
        return None
    root = re.search(r"<(?:\w+:)?(\w+)", re.sub(r"(?s)<!--.*?(-->|$)", "", head))
    if root and root[1] in _ROOTS:
        return _ROOTS[root[1]]
    if re.search(r"(?i)<seg[ >]", head):
        return Kind.SGML
    if is_xml:
        raise UnreadFormat(
            f"{path} is XML{f' with the root <{root[1]}>' if root else ''}, and not TMX, XLIFF or "
            "a WMT test set; export its text in one of those formats, or as a table"
        )
    return None  # Europarl and IWSLT have lines of markup between plain sentences
