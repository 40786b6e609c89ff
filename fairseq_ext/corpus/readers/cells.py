"""Tells a table's columns of sentences from those of numbers, ids, labels and credits."""

import re

from fairseq_ext.text.codes import is_language_tag, split_words

_NUMBER = re.compile(
    r"[-+#(]?[$€£]?[.,]?\d[\d.,:/'_-]*([eE][-+]?\d+)? ?[%€)]?|[\d/.-]+[T ]\d+:\d\S*( [AP]M)?"
    r"|(?i:true|false)"
)
_ADDRESS = re.compile(r"(\w+://|www\.)\S+")
_ID = re.compile(r"(?=.*[\d_/])[\w.:#/@+=|-]+(?<!\.)", re.ASCII)
_LABEL = re.compile(r"[\w./-]*\w( [\w&./-]+){0,2}(?<!\.)", re.ASCII)
_KEY = re.compile(r"(?=.*([\d_/]|\w\.\w|[a-z][A-Z]))[\w.:#/@+=|-]+(?<!\.)", re.ASCII)
_SENTENCE = re.compile(r"(?s).*[.!?…。！？؟।][\"'”’»)]*")
_CREDIT = re.compile(r"(?is)(cc[- ]?(by|0)\b|©|attribution:|\w+\.\w+ #\d).*")
_MISSING = {"", "nan", "na", "n/a", "null", "none", "-"}
_MOSTLY = 0.8


def is_code(cell: str) -> bool:
    """Tell whether a cell is a number or an id, and so cannot be the heading of its column."""
    return bool(_NUMBER.fullmatch(cell.strip()) or _ADDRESS.fullmatch(cell.strip()))


def columns_of(rows: list[list[str]]) -> list[list[str]]:
    """Return the cells of each column that are not blank."""
    width = max(map(len, rows), default=0)
    return [
        [row[place].strip() for row in rows if place < len(row) and row[place].strip()]
        for place in range(width)
    ]


def holds_codes(column: list[str]) -> bool:
    return _mostly(column, _NUMBER) or _mostly(column, _ADDRESS)


def holds_keys(column: list[str]) -> bool:
    """Tell whether the cells are a program's names for its messages, such as ``menu.open``."""
    return _mostly(column, _KEY)


def holds_sentences(column: list[str]) -> bool:
    """Tell whether the cells end as sentences do, which headings and speakers' names do not."""
    return 2 * sum(bool(_SENTENCE.fullmatch(cell)) for cell in column) > len(column)


def holds_languages(column: list[str]) -> bool:
    """Tell whether each cell is a language code, as in a table that mixes several pairs."""
    return 2 * sum(is_language_tag(split_words(cell)) for cell in column) > len(column)


def text_columns(columns: list[list[str]]) -> list[int]:
    """Return the places of the columns that can be sentences."""
    places = [place for place, cells in enumerate(columns) if cells and not holds_codes(cells)]
    places = [place for place in places if not _mostly(columns[place], _CREDIT)]
    # Symbols such as "a1" are ids only beside ordinary text.
    places = [place for place in places if not _mostly(columns[place], _ID)] or places
    if len(places) > 2:
        places = [place for place in places if not holds_languages(columns[place])]
    variety = max((len(set(columns[place])) for place in places), default=0)
    # A word list may give a word several translations, so one of only two columns gets more doubt.
    repeats = 3 if len(places) > 2 else 10

    def holds_labels(cells: list[str]) -> bool:
        enough = 2 if len(places) > 2 else 4  # rows
        is_constant = len(set(cells)) == 1 and min(len(cells), variety) >= enough
        return is_constant or (repeats * len(set(cells)) <= variety and _mostly(cells, _LABEL))

    return [place for place in places if not holds_labels(columns[place])]


def _mostly(column: list[str], pattern: re.Pattern[str]) -> bool:
    cells = [cell for cell in column if cell.lower() not in _MISSING]
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) > _MOSTLY * len(cells)
