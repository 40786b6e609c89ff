"""Reads the header of a table: which column holds which language."""

import re

from fairseq_ext.corpus.readers.cells import (
    columns_of,
    holds_codes,
    holds_languages,
    holds_sentences,
    is_code,
    text_columns,
)
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.text.codes import (
    Words,
    closest,
    is_language,
    is_language_tag,
    names_in,
    split_words,
)
from fairseq_ext.text.languages import Pair

_HEADER_WITHIN = 6  # rows
_FILLERS = set(
    "text texts sentence sentences sent segment seg string word words phrase phrases line "
    "translation translated content data utterance".split()
)
_ROLES = (
    set("source src input inputs original orig".split()),
    set("target targets tgt trg translation translated output reference ref".split()),
)
_OTHER_HEADINGS = set(
    "id idx index unnamed column col field lang language score label split url a b x y "
    "key description comment comments context note notes".split()
)
_HEADER_LANGUAGES = (
    "de fr es pt it nl sv da nb fi pl cs hu ro el tr ru uk ar he fa hi id vi th zh ja ko".split()
)
"""A header may be written in one of these, or in a language of the pair."""


def find_header(top: list[list[str]], request: Request) -> int | None:
    """Return the place of the header among the first rows. Above it there may be a title."""
    names = [column for column in request.columns or () if not column.isdecimal()]
    for place, cells in enumerate(top[:_HEADER_WITHIN]):
        below = columns_of(top[place + 1 :])
        # In a table that gives the languages of each row, every row looks like a header.
        cells = [
            "" if at < len(below) and holds_languages(below[at]) else cell
            for at, cell in enumerate(cells)
        ]
        found = language_columns(cells, request.languages), role_columns(cells)
        if any(first and second and first != second for first, second in found):
            return place
        if names and all(column_named(name, cells) is not None for name in names):
            return place
    start = next((at for at, row in enumerate(top) if sum(map(bool, row)) > 1), _HEADER_WITHIN)
    is_header = start < _HEADER_WITHIN and _is_other_header(top[start], top[start + 1 :], request)
    return start if is_header else None


def column_named(name: str, header: list[str]) -> int | None:
    """Find a column by its heading, or a nested field by the last part of its name."""
    headings = [cell.strip().casefold() for cell in header]
    for labels in (headings, [heading.rpartition(".")[2] for heading in headings]):
        if name.casefold() in labels:
            return labels.index(name.casefold())
    return None


def language_columns(header: list[str], pair: Pair) -> tuple[list[int], list[int]]:
    """Return the columns that are headed by each language, as in ``es`` or ``Spanish text``."""
    labels = _labels(header, pair)
    first, second = (closest(labels, language) for language in pair)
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


def any_languages(header: list[str], places: list[int], pair: Pair) -> list[str]:
    """Return the headings at `places` that are the codes or names of languages."""
    labels = _labels(header, pair)
    return [header[i] for i in places if i < len(header) and _names_a_language(labels[i])]


def is_heading(cell: str) -> bool:
    """Tell whether a cell is made of the words of headers, as ``sentence1`` and ``col_a`` are."""
    known = _FILLERS | _OTHER_HEADINGS | _ROLES[0] | _ROLES[1]
    words = _words(re.sub(r"\d+", " ", cell))
    return bool(words) and set(words) <= known and not re.search(r"[.!?]\s*$", cell)


def _is_other_header(first: list[str], rest: list[list[str]], request: Request) -> bool:
    """Recognise a header that names other languages, only one of ours, or none."""
    texts = text_columns(columns_of(rest))
    languages = set(any_languages(first, texts, request.languages))
    is_ours = any(language_columns(first, request.languages))
    known = [i for i in texts if i < len(first) and is_heading(first[i])]
    if languages and len(languages) + len(known) >= 2 and (is_ours or not request.is_named):
        return True
    return _is_plain_header(first, rest)


def _is_plain_header(first: list[str], rest: list[list[str]]) -> bool:
    """Tell whether a first row that names no language is a header all the same."""
    cells = [cell.strip() for cell in first if cell.strip()]
    numbered = [cell for cell in cells if not is_heading(cell)]
    if len(cells) - len(numbered) > 1 and not holds_sentences(cells):
        return True
    if numbered in ([str(n) for n in range(start, start + len(numbered))] for start in (0, 1)):
        return len(numbered) != 1 or len(cells) > 2
    if all(re.fullmatch(r"[A-Za-z]+(_[A-Za-z\d]+)+", cell) for cell in numbered):
        return any(" " in cell.strip() for row in rest for cell in row)
    # A column of numbers or addresses starts with a word, or with nothing, as pandas's index does.
    return any(
        len(column) == len(rest) and holds_codes(column) and not is_code(cell)
        for cell, column in zip(first, columns_of(rest), strict=False)
    ) and all(len(cell.split()) < 4 and cell[-1] not in ".!?" for cell in cells)


def _labels(header: list[str], pair: Pair) -> list[Words]:
    """Return what each heading says of a language, with ``es`` for ``Spanisch`` or ``espagnol``."""
    labels = [_language_part(cell) for cell in header]
    if sum(0 < len(label) < 4 for label in labels) < 2 or sum(map(_is_one_code, labels)) > 1:
        return labels
    for names in map(names_in, (*pair, *_HEADER_LANGUAGES)):
        codes = [_code_among(label, names) for label in labels]
        if len(set(codes) - {None}) > 1:
            return [(code,) if code else label for code, label in zip(codes, labels, strict=True)]
    return labels


def _code_among(label: Words, names: dict[Words, str]) -> str | None:
    """Find a language's name in a short heading, as in ``Texte espagnol`` or ``Spanischer``."""
    stems = [(word[:end],) for word in label for end in (None, -1, -2) if len(word[:end]) > 4]
    return next((names[each] for each in (label, *stems) if each in names and len(label) < 4), None)


def _is_one_code(label: Words) -> bool:
    return is_language_tag(label) and label not in (("id",), ("no",))  # these head numbers


def _names_a_language(label: Words) -> bool:
    """``Spanish (Mexico)`` does, but ``is_bad`` is not Icelandic."""
    is_name = len(label) == 2 and len(label[0]) > 3 and is_language(label[0])
    return is_name or is_language_tag(label)


def _words(cell: str) -> Words:
    return split_words(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", cell))


def _language_part(cell: str) -> Words:
    if re.search(r"[.!?]\s*$", cell):
        return ()
    words = _words(cell.rpartition(".")[2])
    rest = [word for word in words if word not in _FILLERS | _ROLES[0] | _ROLES[1]]
    return tuple(rest[:1] if len(rest) == 2 and closest([(rest[0],)], rest[1]) else rest)
