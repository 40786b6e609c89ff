"""Translation memories in TMX."""

import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.filenames import split_called
from fairseq_ext.corpus.readers.elements import (
    Element,
    language_of,
    name_of,
    read_elements,
    segment_text,
)
from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import closest, split_words

_OMEGAT_CODE = re.compile(r"</?[a-zA-Z]+\d+/?>")


def read_tmx(path: Path, request: Request) -> Iterator[Record]:
    """Yield a record for each unit. ``en-US`` serves for ``en`` in its absence."""
    is_omegat = False
    for element in read_elements(path, ("header", "tu"), request.encoding):
        if name_of(element) == "header":
            is_omegat = "omegat" in element.get("creationtool", "").lower()
            continue
        record = _unit(path, element, request)
        if is_omegat:  # it stores its formatting codes as text
            record = record._replace(texts=tuple(map(_without_codes, record.texts)))
        yield record


def _unit(path: Path, unit: Element, request: Request) -> Record:
    variants = unit.findall("{*}tuv")
    codes = [language_of(variant) for variant in variants]
    labels = [split_words(code) for code in codes]
    first, second = (closest(labels, language, True) for language in request.languages)
    first, second = _without(first, second), _without(second, first)
    if not first or not second or first == second:
        return Record.of_other_languages(codes)
    for language, places in zip(request.languages, (first, second), strict=True):
        if len({labels[place] for place in places}) > 1:
            raise UserError(
                f"{path}, line {unit.sourceline}, has {language} as "
                f"{' and '.join(codes[place] for place in places)}; choose one in "
                f"--lang-pairs, by a code such as {'_'.join(labels[places[0]])}"
            )
    sides = [[segment_text(variants[i].find("{*}seg")) for i in side] for side in (first, second)]
    marks = (each.text for each in unit.iterfind("{*}prop") if "split" in each.get("type", ""))
    return Record(
        texts=tuple(side[0] for side in sides),
        split=split_called(next(marks, None) or ""),
        further=tuple(tuple(side[1:]) for side in sides),
    )


def _without(places: list[int], others: list[int]) -> list[int]:
    """Under ``pt-pt_br``, ``pt-BR`` serves only the second language."""
    return [place for place in places if place not in others] or places


def _without_codes(text: str) -> str:
    return re.sub(" +", " ", _OMEGAT_CODE.sub("", re.sub(r"<br\d+/>", " ", text)))
