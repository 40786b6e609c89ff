"""WMT's test sets since 2021: one XML file with the source, the references and the systems."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.readers.elements import Element, language_of, read_elements
from fairseq_ext.corpus.readers.record import UNTRANSLATED, Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.text.codes import closest, split_words


def read_wmt_xml(path: Path, request: Request) -> Iterator[Record]:
    """Yield each segment with all its references, in the order of their translators' names."""
    for document in read_elements(path, ("doc",), request.encoding):
        references = sorted(document.findall("{*}ref"), key=lambda ref: ref.get("translator", ""))
        versions = [*document.findall("{*}src"), *references]
        codes = [language_of(version) for version in versions]
        texts = [_segments(version) for version in versions]
        labels = [split_words(code) for code in codes]
        places = [closest(labels, language, True) for language in request.languages]
        for key in dict.fromkeys(key for version in texts for key in version):
            sides = [[texts[place].get(key, "") for place in side] for side in places]
            if not all(places):  # as in a test suite, which has no reference
                yield Record.of_other_languages(codes)
            elif not all(map(any, sides)):
                yield Record(fault=UNTRANSLATED)
            else:
                further = tuple(tuple(side[1:]) for side in sides)
                yield Record(tuple(side[0] for side in sides), further=further)


def _segments(version: Element) -> dict[str, str]:
    segments = enumerate(version.iter("{*}seg"), 1)
    return {each.get("id", str(number)): "".join(each.itertext()) for number, each in segments}
