"""Translation memories in TMX."""

import re
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from fairseq_ext.corpus.readers.elements import Element, language_of, read_elements
from fairseq_ext.corpus.readers.request import OtherLanguages, Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import closest, split_words

_PAIRED_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ut")


def read_tmx(path: Path, request: Request) -> Iterator[tuple[str, str]]:
    """Yield the units that have both languages. ``en-US`` serves for ``en`` in its absence."""
    seen: set[str] = set()
    is_empty = True
    for unit in read_elements(path, "tu", request.encoding):
        variants = unit.findall("{*}tuv")
        codes = [language_of(variant) for variant in variants]
        labels = [split_words(code) for code in codes]
        seen.update(codes)
        first, second = (closest(labels, language, True) for language in request.languages)
        first, second = _without(first, second), _without(second, first)
        if not first or not second or first == second:
            continue
        for language, places in zip(request.languages, (first, second), strict=True):
            if len({labels[place] for place in places}) > 1:
                raise UserError(
                    f"{path}, line {unit.sourceline}, has {language} as "
                    f"{' and '.join(codes[place] for place in places)}; choose one in "
                    f"--lang-pairs, by a code such as {'_'.join(labels[places[0]])}"
                )
        is_empty = False
        yield _text(variants[first[0]]), _text(variants[second[0]])
    if is_empty:
        raise OtherLanguages.seen(path, request.languages, seen)


def _without(places: list[int], others: list[int]) -> list[int]:
    """Under ``pt-pt_br``, ``pt-BR`` serves only the second language."""
    return [place for place in places if place not in others] or places


def _text(variant: Element) -> str:
    """Return a segment without the formatting codes of the document that it came from."""
    segment = variant.find("{*}seg")
    if segment is None:
        return ""
    if len(segment) == 0:
        return re.sub(r"\s*\n\s*", " ", segment.text or "")
    for placeholder in segment.iter("{*}ph"):  # often a line break
        placeholder.tail = re.sub(r"^(?=\w)", " ", placeholder.tail or "")
    etree.strip_elements(segment, "{*}ph", *_PAIRED_CODES, with_tail=False)
    return re.sub(r"[ \t\n]+", " ", "".join(segment.itertext()))
