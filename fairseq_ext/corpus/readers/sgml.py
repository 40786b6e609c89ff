"""The SGML of WMT's test sets until 2020 and of IWSLT's, which has a file for each language."""

import html
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import read_lines

START = re.compile(r"\s*<(\?xml|mteval|srcset|refset|tstset|seg id|doc [^>]*docid)\b", re.I)
"""The first line of such a file matches this."""

# These files are not well-formed: a sentence may hold a bare & or <.
_LITERAL = re.compile(r"&(?!#?\w+;)|<(?!/?(seg|doc|refset)[\s>])", re.I)

_Key = tuple[str, str]


def read_sgml(paths: tuple[Path, ...], encoding: str | None) -> Iterator[tuple[str, str]]:
    """Pair the segments of two files by document and id, or in order if those differ."""
    first, second = (read_segments(path, encoding) for path in paths)
    if len(first) != len(second):
        raise UserError(
            f"{paths[0]} has {len(first)} segments, but {paths[1]} has {len(second)}; "
            "the two sides must match"
        )
    by_key = dict(second)
    if len(by_key) == len(second) and by_key.keys() == dict(first).keys():
        return ((text, by_key[key]) for key, text in first)
    return ((one[1], other[1]) for one, other in zip(first, second, strict=True))


def read_segments(path: Path, encoding: str | None) -> list[tuple[_Key, str]]:
    """Return each segment with its document and id. Of several references, the first is read."""
    parser = _SegmentParser()
    for line in read_lines(path, encoding):
        parser.feed(_LITERAL.sub(lambda found: html.escape(found[0]), line) + "\n")
    parser.close()
    return [(key, " ".join("".join(parts).split())) for key, parts in parser.segments]


class _SegmentParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.segments: list[tuple[_Key, list[str]]] = []
        self._document = self._reference = self._translator = ""
        self._first_translators: dict[str, str] = {}
        self._parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = {name: value or "" for name, value in attrs}
        self._parts = []
        if tag == "refset":
            self._reference = named.get("refid", "")
        elif tag == "doc":
            self._document = named.get("docid", "")
            self._translator = self._reference + named.get("sysid", "")
        elif self._first_translators.setdefault(self._document, self._translator) == (
            self._translator
        ):
            self.segments.append(((self._document, named.get("id", "")), self._parts))

    def handle_endtag(self, tag: str) -> None:
        self._parts = []

    def handle_data(self, data: str) -> None:
        self._parts.append(data)
