"""XLIFF 1.2 and 2, in which translators receive and return their work."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.readers.elements import (
    Element,
    language_of,
    name_of,
    read_elements,
    segment_text,
)
from fairseq_ext.corpus.readers.record import UNTRANSLATED, Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError

LOCKED = "marked as not to be translated"

_Segment = tuple[Element | None, Element | None, str]
"""A segment has a source, a target and a state."""


def read_xliff(path: Path, request: Request) -> Iterator[Record]:
    """Yield a record for each segment. A tool's suggestions, such as alt-trans, are no records."""
    for unit in read_elements(path, ("trans-unit", "unit"), request.encoding):
        for source, target, state in _segments(unit):
            texts = segment_text(source), segment_text(target)
            # Version 2 calls a segment "initial" until somebody says otherwise.
            is_copy = state == "initial" and texts[0] == texts[1]
            if _inherited(unit, "translate") == "no":
                yield Record(fault=LOCKED)
            elif is_copy or state in ("new", "needs-translation") or not texts[1].strip():
                yield Record(fault=UNTRANSLATED)
            else:
                yield request.in_order(Record(texts), _languages(path, unit, request))


def _segments(unit: Element) -> Iterator[_Segment]:
    if name_of(unit) == "unit":
        for segment in unit.iterfind("{*}segment"):
            yield segment.find("{*}source"), segment.find("{*}target"), segment.get("state", "")
        return
    target = unit.find("{*}target")
    state = "" if target is None else target.get("state", "")
    # Version 1.2 may mark the sentences of a unit, on both sides.
    sources, targets = _sentences(unit.find("{*}seg-source")), _sentences(target)
    if sources and targets:
        yield from ((source, targets.get(key), state) for key, source in sources.items())
    else:
        yield unit.find("{*}source"), target, state


def _sentences(side: Element | None) -> dict[str, Element]:
    marks = () if side is None else side.iter("{*}mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}


def _languages(path: Path, unit: Element, request: Request) -> tuple[str, str]:
    """A file need not declare its target language, which its name must then give."""
    source = _inherited(unit, "source-language", "srcLang")
    declared = (language_of(each) for each in unit.iterfind("{*}target"))
    target = next(declared, "") or _inherited(unit, "target-language", "trgLang")
    if not (source and (target := target or request.named_target)):
        raise UserError(
            f"{path}, line {unit.sourceline}, does not declare both of its languages; "
            "add source-language and target-language, or in XLIFF 2 srcLang and trgLang"
        )
    return source, target


def _inherited(unit: Element, *attributes: str) -> str:
    values = (each.get(name) for each in (unit, *unit.iterancestors()) for name in attributes)
    return next(filter(None, values), "")
