"""Puts the spans that a model did not see into its translation.

A place is a gap between two units of a text, and is numbered by the units before it.
"""

from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

from fairseq_ext.text.characters import DOUBLE_QUOTES
from fairseq_ext.text.pipeline.spans import Parts, Role, Span
from fairseq_ext.text.pipeline.words import UNIT, units

Places = dict[Span, int]

_PLAIN_QUOTES = str.maketrans(dict.fromkeys(DOUBLE_QUOTES, '"'))
_OPENERS = "([„«/"


class Alignment:
    """Carries places from one text to another, by the units that the two have in common."""

    def __init__(self, one: list[str], other: list[str]) -> None:
        one, other = ([unit.casefold() for unit in each] for each in (one, other))
        blocks = SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks()
        self._same = {a + step: b + step for a, b, size in blocks for step in range(size)}
        self._ends = len(one), len(other)

    def carry(self, place: int, leans_right: bool) -> int:
        same, (length, other_length) = self._same, self._ends
        if place in (0, length):
            return other_length if place else 0
        if place in same and (leans_right or place - 1 not in same):
            return same[place]
        left = max((unit for unit in same if unit < place), default=-1)
        right = min((unit for unit in same if unit >= place), default=length)
        start, end = same.get(left, -1) + 1, same.get(right, other_length)
        return start + round((end - start) * (place - left - 1) / max(right - left - 1, 1))


class Guide(NamedTuple):
    """A second translation of a sentence, which had `brackets` in place of a pair of tags."""

    text: str
    brackets: str

    def find_in(self, translation: str) -> tuple[int, int] | None:
        """Find the words of a `translation` that this one has in its brackets."""
        words = units(self.text.translate(_PLAIN_QUOTES))
        found = [number for number, word in enumerate(words) if word in self.brackets]
        if [words[number] for number in found] != list(self.brackets):
            return None
        target = units(translation)
        alignment = Alignment([w for w in words if w not in self.brackets], target)
        start = alignment.carry(found[0], leans_right=True)
        end = alignment.carry(found[1] - 1, leans_right=False)
        return (start, end) if any(map(str.isalnum, target[start:end])) else None


def enclosing_pairs(marks: Places) -> list[tuple[Span, Span]]:
    """List the pairs of tags that have text between them."""
    pairs = [(mark, mark.partner) for mark in marks if mark.opens and mark.partner]
    return [(first, last) for first, last in pairs if marks[first] < marks.get(last, 0)]


def carry_marks(
    marks: Places, source: str, translation: str, guides: dict[tuple[Span, Span], Guide]
) -> tuple[Places, bool]:
    """Carry the marks to the translation. Also tell whether a guide placed each pair of tags."""
    if not marks:
        return {}, True
    guessed = _by_position(marks, source, translation)
    guided: Places = {}
    for tags, guide in guides.items():
        guided |= zip(tags, guide.find_in(translation) or (), strict=False)
    if not (merged := _merged(guessed, guided) if guided else guessed):
        return guessed, False
    return merged, len(guided) == 2 * len(enclosing_pairs(marks))


def _by_position(marks: Places, source: str, translation: str) -> Places:
    """Give each mark about the place that it had in the `source`. They keep their order."""
    target = units(translation)
    alignment, least = Alignment(units(source), target), 0
    last_word = max((number for number, unit in enumerate(target) if unit.isalnum()), default=0)
    found: Places = {}
    for mark, place in marks.items():
        if (opening := mark.partner) and opening in found and marks[opening] < place:
            least = max(least, min(found[opening] + 1, len(target)))  # so that it is not empty
        carried = alignment.carry(place, mark.opens)
        if mark.opens and marks.get(mark.partner or mark, 0) > place:
            carried = min(carried, last_word)  # so that it encloses more than a full stop
        found[mark] = least = max(least, carried)
    return found


def _merged(guessed: Places, guided: Places) -> Places | None:
    """Prefer the `guided` places, unless the tags would then nest otherwise than they did."""
    places = guessed | guided
    order = sorted(places, key=lambda mark: (places[mark], not (mark in guided and mark.closes)))
    nesting = _nesting(order)
    is_kept = nesting is not None and nesting == _nesting(list(guessed))
    return {mark: places[mark] for mark in order} if is_kept else None


def _nesting(marks: list[Span]) -> dict[Span, tuple[Span | None, int]] | None:
    """Map each tag to the pair around it and the count of lone tags before it, unless pairs cross.

    A lone tag may open or close an element of another sentence, so no pair may pass it.
    """
    parents, lone = {}, 0
    stack: list[Span] = []
    for tag in (mark for mark in marks if mark.role is Role.TAG):
        is_paired = tag.partner in marks
        if is_paired and tag.closes and (not stack or stack.pop() is not tag.partner):
            return None
        parents[tag] = stack[-1] if stack else None, lone
        lone += not is_paired
        if is_paired and tag.opens:
            stack.append(tag)
    return parents


def fill(
    translation: str, stand_ins: dict[Span, tuple[int, int]], marks: Places, sentence: Parts
) -> Parts:
    """Put each span where its stand-in is, and add the `marks`, spaced as in the `sentence`."""
    edits: list[tuple[int, int, Parts]] = [(*where, [span]) for span, where in stand_ins.items()]
    edges = [0, *(edge for unit in UNIT.finditer(translation) for edge in unit.span())]
    edges.append(len(translation))
    for place, run in groupby(marks, key=marks.__getitem__):
        start, end = edges[2 * place : 2 * place + 2]
        around = translation[start - 1 : start], translation[start:end], translation[end : end + 1]
        edits.append((start, end, _spaced(list(run), sentence, *around)))
    parts: Parts = []
    done = 0
    for start, end, written in sorted(edits, key=lambda edit: edit[:2]):
        parts += [translation[done:start], *written]
        done = end
    return [part for part in (*parts, translation[done:]) if part]


def _spaced(run: list[Span], sentence: Parts, left: str, gap: str, right: str) -> Parts:
    """Write the marks that share the `gap` between the characters `left` and `right`."""
    sides = [_spaces_around(mark, sentence) for mark in run]
    spaces = [sides[0][0], *(a[1] or b[0] for a, b in pairwise(sides)), sides[-1][1]]
    if gap and not any(spaces):
        spaces[next((i for i, mark in enumerate(run) if mark.opens), -1)] = True
    elif not gap:
        spaces[0] &= left not in _OPENERS and run[0].role is not Role.TAG
        spaces[-1] &= right.isalnum() and run[-1].role is not Role.TAG
    written = (
        part for both in zip(run, spaces[1:], strict=True) for part in (both[0], " " * both[1])
    )
    return [" " * spaces[0], *written]


def _spaces_around(mark: Span, sentence: Parts) -> tuple[bool, bool]:
    place = sentence.index(mark)
    before, after = (
        part if isinstance(part, str) else "" if part.role is Role.TAG else "a"
        for part in (["", *sentence][place], [*sentence, ""][place + 1])
    )
    if mark.role is Role.WORD:
        return bool(before), bool(after)
    ends_phrase = bool(after) and not after[0].isalnum() and not mark.opens
    return before[-1:].isspace(), after[:1].isspace() or ends_phrase
