"""Splits a line into sentences, and a sentence that is too long into clauses."""

from collections.abc import Iterator
from itertools import groupby, pairwise

import regex
from sentencex import get_sentence_boundaries

from fairseq_ext.text.pipeline.spans import Parts, Role, Span
from fairseq_ext.text.pipeline.words import UNSPACED, has_letters

_MOST_CHARACTERS = 1000
_LONGEST_UNSPLIT_QUOTATION = 150
# In the view of a line, from which its sentences are found, each span is one character.
_VIEWS = {Role.WORD: "\ufffc", Role.MARK: " ", Role.TAG: " ", Role.BREAK: "\v"}
_QUOTE = regex.compile(r"""["“”„«»()\[\]「」]|(?<!\w)['‘]|['’](?!\w)""")
_OPENING_QUOTES = regex.compile(r"""(?r)(?<=\s)["“„«(\['‘]+""")
# No sentence ends in "Node.JS", '"Why?" he asked', "Well... yes" or "the U.S. army".
_NO_END = regex.compile(r"""(?<=[!-~])[!-~]|(?<=(?:["”’»)]|\.\pL?\.|…)\s{1,9})\p{Ll}""")
_PAUSES = [
    regex.compile(each)
    for each in (r"[.!?;:]\s+|[。！？；：]|\s[-–—]+\s+", r"[,،]\s+|[，、]", r"\s+", r"\W")
]
_ENDS_UNSPACED = regex.compile(rf"(?r)[\u3000-\u303f\uff01-\uff1f]|(?!\p{{Thai}}){UNSPACED}")


def split_line(parts: Parts, language: str) -> list[Parts]:
    """Return what stands before the first sentence, then each sentence and what follows it.

    Marks at the edge of a sentence, and stretches without a letter, belong to no sentence.
    """
    items = [item for part in parts for item in (part if isinstance(part, str) else [part])]
    view = "".join(part if isinstance(part, str) else _VIEWS[part.role] for part in parts)
    cuts = [0]
    for start, end in _sentences(view, language):
        for first, last in _clauses(view, start, end):
            if has_letters(view[first:last]):
                cuts += _with_partners(items, view, first, last, cuts[-1])
    return [_joined(items[start:end]) for start, end in pairwise([*cuts, len(view)])]


def middle_pause(text: str) -> int:
    """Find where to cut a text in two: at the strongest pause that is near its middle."""
    middle, margin = len(text) // 2, len(text) // 5
    for pause in _PAUSES:
        places = (found.end() for found in pause.finditer(text, margin, len(text) - margin))
        if inside := [place for place in places if place < len(text)]:
            return min(inside, key=lambda place: abs(place - middle))
    return middle


def spacing(before: str, gap: str) -> str:
    """Fit the `gap` between two sentences to the script of the translation `before` it."""
    if gap not in ("", " ") or not before:
        return gap
    return "" if _ENDS_UNSPACED.match(before) else " "


def _sentences(view: str, language: str) -> Iterator[tuple[int, int]]:
    for block in regex.finditer(r"[^\v]+", view):
        for start, end in _between_ends(block[0], block[0], language, block.start()):
            # sentencex keeps a quotation whole, but a model would drop sentences of a long one.
            text = view[start:end]
            if end - start > _LONGEST_UNSPLIT_QUOTATION or _QUOTE.match(text):
                yield from _between_ends(text, _QUOTE.sub(" ", text), language, start)
            else:
                yield start, end


def _between_ends(text: str, shown: str, language: str, offset: int) -> Iterator[tuple[int, int]]:
    """Split `text` where sentencex splits `shown`, which has the same length."""
    starts = [0]
    for found in get_sentence_boundaries(language, shown)[1:]:
        start = found["start_index"]
        if opening := _OPENING_QUOTES.match(text, starts[-1], start):
            start = opening.start()
        if not _NO_END.match(text, start):
            starts.append(start)
    return pairwise(offset + start for start in (*starts, len(text)))


def _clauses(
    view: str, start: int, end: int, most: int = _MOST_CHARACTERS
) -> Iterator[tuple[int, int]]:
    """Once a sentence must be split, its pieces stay well below the limit."""
    text = view[start:end].strip()
    start = view.index(text, start)
    if len(text) <= most:
        yield start, start + len(text)
    else:
        cut = start + middle_pause(text)
        yield from _clauses(view, start, cut, _MOST_CHARACTERS // 2)
        yield from _clauses(view, cut, start + len(text), _MOST_CHARACTERS // 2)


def _with_partners(items: Parts, view: str, start: int, end: int, floor: int) -> tuple[int, int]:
    """Widen a sentence over the tags at its edges whose partners are inside it."""
    partners = {item.partner for item in items[start:end] if isinstance(item, Span)}

    def outermost(places: range, found: int) -> int:
        for place in places if partners else ():
            if view[place] != " ":
                break
            found = place if items[place] in partners else found
        return found

    first = outermost(range(start - 1, floor - 1, -1), start)
    return first, outermost(range(end, len(view)), end - 1) + 1


def _joined(items: Parts) -> Parts:
    parts: Parts = []
    for is_text, group in groupby(items, key=lambda item: isinstance(item, str)):
        run = list(group)
        parts += ["".join(map(str, run))] if is_text else run
    return parts
