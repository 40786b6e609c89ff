"""Words that a model copies, which it reads in place of the spans that it must not change."""

from collections.abc import Callable, Iterator

import regex

from fairseq_ext.text.pipeline.spans import Parts, Role, Span
from fairseq_ext.text.pipeline.words import units

StandIns = dict[Span, str]

BRACKETS = ("()", '""', "[]")
"""These stand for a pair of tags, and are tried in this order."""

_NUMBER, _NAME, _LETTER = ("", 12), ("ZQ", 1), ("X", 1)  # a prefix, and the first number
# A number makes the nouns after a count plural, and disturbs a sentence least as an address.
_LIKE_A_NUMBER = regex.compile(r"(?i)^%.*[dif]$|^\W+(?:n\b|num|.*count\b)|^\W?\d|://|^www\.|\w@")
_SPACE_BEFORE_STOP = regex.compile(r"[.,;:!?)]")


def choices(sentence: Parts, spans: list[Span], lacks: Callable[[str], bool]) -> Iterator[StandIns]:
    """Yield a stand-in for each of `spans`, in each style that the model can spell."""
    text = " ".join(part for part in sentence if isinstance(part, str)).upper()
    usable = [s for s in (_NAME, _NUMBER, _LETTER) if not any(map(lacks, s[0] + str(s[1])))]
    for attempt in range(len(usable)):
        unused = {style: _names(*style, text, lacks) for style in usable}
        found = {}
        for span in spans:
            prefers_number = _LIKE_A_NUMBER.search(span.text[:100]) is not None
            styles = sorted(usable, key=lambda style: not (prefers_number and style is _NUMBER))
            if name := next(unused[styles[attempt]], None):
                found[span] = name
        yield found


def _names(prefix: str, first: int, text: str, lacks: Callable[[str], bool]) -> Iterator[str]:
    names = (f"{prefix}{number}" for number in range(first, 1000))
    return (name for name in names if name not in text and not any(map(lacks, name)))


def render(sentence: Parts, stand_ins: StandIns) -> tuple[str, dict[Span, int]]:
    """Write a sentence for the model. Also return each span left out, with the units before it."""
    if len(sentence) == 1 and isinstance(sentence[0], str):
        return sentence[0], {}
    text, left_out, previous = "", {}, None
    for part in sentence:
        if isinstance(part, Span) and part not in stand_ins:
            left_out[part] = len(units(text))
            previous = previous if part.role is Role.TAG else part
            continue
        written = part if isinstance(part, str) else stand_ins[part]
        is_word = isinstance(part, Span) and part.role is Role.WORD
        if (previous or is_word) and text[-1:].isalnum() and written[0].isalnum():
            text += " "
        elif previous and previous not in stand_ins and _SPACE_BEFORE_STOP.match(written):
            text = text.rstrip()
        text += written
        previous = part if isinstance(part, Span) and is_word else None
    return " ".join(text.split()), left_out


def locate(translation: str, stand_ins: StandIns) -> dict[Span, tuple[int, int]]:
    """Find the stand-ins that a translation has exactly once, in an order that a program takes."""
    places = {}
    for span, name in stand_ins.items():
        found = list(regex.finditer(rf"(?i)(?<![a-z\d]){name}(?!\d)", translation))
        if len(found) == 1:
            places[span] = found[0].span()
    positional = [places.get(span) for span in stand_ins if span.is_positional]
    if not all(positional) or positional != sorted(filter(None, positional)):
        return {span: place for span, place in places.items() if not span.is_positional}
    return places
