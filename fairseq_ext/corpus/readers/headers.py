"""Reads the header of a table: which column holds which language."""

import re

from fairseq_ext.corpus.readers.cells import columns_of, holds_codes, is_code
from fairseq_ext.text.codes import Words, closest, is_language, name_in, split_words
from fairseq_ext.text.languages import Pair

_FILLERS = set(
    "text texts sentence sentences sent segment seg string word words phrase phrases line "
    "translation translated content data utterance".split()
)
_ROLES = (
    set("source src input inputs original orig".split()),
    set("target targets tgt trg translation translated output reference ref".split()),
)
_OTHER_HEADINGS = set(
    "id idx index unnamed column col field lang language score label split url a b x y".split()
)


def language_columns(header: list[str], pair: Pair) -> tuple[list[int], list[int]]:
    """Return the columns that are headed by each language, as in ``es`` or ``Spanish text``."""
    labels = [_language_part(cell) for cell in header]
    first, second = (
        closest(labels, language)
        or [i for i, label in enumerate(labels) if label and label == name_in(language, other)]
        for language, other in (pair, pair.reversed())
    )
    # A header may use the codes as they are, even if those are "src" and "tgt".
    exact = [[i for i, c in enumerate(header) if split_words(c) == split_words(x)] for x in pair]
    return exact[0][:1] or first, exact[1][:1] or second


def role_columns(header: list[str]) -> tuple[list[int], list[int]]:
    """Return the columns that are headed as the source, and those headed as the target."""
    labels = [set(_words(cell.rpartition(".")[2])) for cell in header]
    first, second = (
        [i for i, label in enumerate(labels) if label & role and label <= role | _FILLERS]
        for role in _ROLES
    )
    return first, [place for place in second if place not in first]


def other_languages(header: list[str], places: list[int]) -> list[str]:
    """Return the headings at `places` that are the codes or names of languages."""
    labels = {header[i]: _language_part(header[i]) for i in places if i < len(header)}
    return [cell for cell, label in labels.items() if 0 < len(label) < 3 and is_language(label[0])]


def is_heading(cell: str) -> bool:
    """Tell whether a cell is made of the words of headers, as ``sentence1`` and ``col_a`` are."""
    known = _FILLERS | _OTHER_HEADINGS | _ROLES[0] | _ROLES[1]
    words = _words(re.sub(r"\d+", " ", cell))
    return bool(words) and set(words) <= known and not re.search(r"[.!?]\s*$", cell)


def is_plain_header(first: list[str], rest: list[list[str]]) -> bool:
    """Tell whether a first row that names no language is a header all the same."""
    cells = [cell.strip() for cell in first if cell.strip()]
    numbered = [cell for cell in cells if not is_heading(cell)]
    if numbered in ([str(n) for n in range(start, start + len(numbered))] for start in (0, 1)):
        return len(numbered) != 1 or len(cells) > 2
    if all(re.fullmatch(r"[A-Za-z]+(_[A-Za-z\d]+)+", cell) for cell in numbered):
        return any(" " in cell.strip() for row in rest for cell in row)
    # A column of numbers or addresses starts with a word, or with nothing, as pandas's index does.
    return any(
        len(column) == len(rest) and holds_codes(column) and not is_code(cell)
        for cell, column in zip(first, columns_of(rest), strict=False)
    ) and all(len(cell.split()) < 4 and cell[-1] not in ".!?" for cell in cells)


def _words(cell: str) -> Words:
    return split_words(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", cell))


def _language_part(cell: str) -> Words:
    if re.search(r"[.!?]\s*$", cell):
        return ()
    words = _words(cell.rpartition(".")[2])
    rest = [word for word in words if word not in _FILLERS | _ROLES[0] | _ROLES[1]]
    return tuple(rest[:1] if len(rest) == 2 and closest([(rest[0],)], rest[1]) else rest)
