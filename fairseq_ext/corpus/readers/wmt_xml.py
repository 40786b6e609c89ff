"""WMT's test sets since 2021: one XML file with the source, the references and the systems."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.readers.elements import Element, language_of, read_elements
from fairseq_ext.corpus.readers.request import OtherLanguages, Request
from fairseq_ext.text.codes import closest, split_words


def read_wmt_xml(path: Path, request: Request) -> Iterator[tuple[str, str]]:
    """Yield each segment with its first reference. Test suites, which have none, are left out."""
    seen: set[str] = set()
    is_empty = True
    for document in read_elements(path, "doc", request.encoding):
        references = sorted(document.findall("{*}ref"), key=lambda ref: ref.get("translator", ""))
        versions = [*document.findall("{*}src"), *references]
        seen.update(map(language_of, versions))
        first, second = (_segments(versions, language) for language in request.languages)
        for number in (number for number in first if number in second):
            is_empty = False
            yield first[number], second[number]
    if is_empty:
        raise OtherLanguages.seen(path, request.languages, seen)


def _segments(versions: list[Element], language: str) -> dict[str, str]:
    """Return a document's text by segment id. A later reference fills the gaps of an earlier."""
    labels = [split_words(language_of(version)) for version in versions]
    texts: dict[str, str] = {}
    for place in closest(labels, language, True):
        for number, segment in enumerate(versions[place].iter("{*}seg"), 1):
            key = segment.get("id", str(number))
            texts[key] = texts.get(key) or "".join(segment.itertext())
    return texts
