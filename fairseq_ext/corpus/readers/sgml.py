"""The SGML of WMT's test sets until 2020 and of IWSLT's, which has a file for each language."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

from fairseq_ext.corpus.readers.record import Entry
from fairseq_ext.text.lines import read_lines

# These files are not well-formed: a sentence may hold a bare & or <.
_LITERAL = re.compile(r"&(?!#?\w+;)|<(?!/?(seg|doc|refset)[\s>])", re.I)


def sgml_entries(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Yield each segment under its document and id, with what further references have for it."""
    parser = _SegmentParser()
    for line in read_lines(path, encoding):
        parser.feed(_LITERAL.sub(lambda found: html.escape(found[0]), line) + "\n")
    parser.close()
    for (document, number, _), versions in parser.segments.items():
        first, *further = (" ".join("".join(parts).split()) for parts in versions)
        yield Entry(first, f"{document} {number}".strip(), further=tuple(further))


class _SegmentParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.segments: dict[tuple[str, str, int], list[list[str]]] = {}
        """The versions of each segment, by its document, its id and which repeat of those it is."""
        self._document = self._reference = self._translator = ""
        self._repeats: Counter[tuple[str, str, str]] = Counter()
        self._parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = {name: value or "" for name, value in attrs}
        self._parts = []
        if tag == "refset":
            self._reference = named.get("refid", "")
        elif tag == "doc":
            self._document = named.get("docid", "")
            self._translator = self._reference + named.get("sysid", "")
        else:
            place = self._document, named.get("id", "")
            self._repeats[own := (self._translator, *place)] += 1
            self.segments.setdefault((*place, self._repeats[own]), []).append(self._parts)

    def handle_endtag(self, tag: str) -> None:
        self._parts = []

    def handle_data(self, data: str) -> None:
        self._parts.append(data)
