"""Terms whose translations the user fixes."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import closest, is_language_tag, split_words
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.lines import clean, read_lines
from fairseq_ext.text.pipeline.spans import Role, Span, find_protected, without_invisibles
from fairseq_ext.text.pipeline.words import UNIT, units

Terms = str | PathLike[str] | Mapping[str, str]
"""The path of a file with a term, a tab and its translation on each line, or the same as a dict."""
Rows = dict[str, list[str]]
"""The cells of each entry, under the words by which a message names it."""

_MOST_WORDS = 50
_HEADINGS = {"source", "target", "term", "translation"}


def read_terms(terms: Terms | None, encoding: str | None = None) -> Rows | None:
    if terms is None:
        return None
    if isinstance(terms, Mapping):
        if not all(isinstance(cell, str) for entry in terms.items() for cell in entry):
            raise UserError("the glossary's terms and translations must all be text")
        entries = {f"the glossary's entry {term!r}": [term, terms[term]] for term in terms}
        return {"its header": ["source", "target"], **entries}
    if not isinstance(terms, str | PathLike):
        raise UserError(f"a glossary is the path of a file or a dict, not a {type(terms).__name__}")
    if not (path := Path(terms)).exists() or path.is_dir():
        raise UserError(f"--glossary: there is no file at {path}")
    lines = enumerate(read_lines(path, encoding), 1)
    return {f"{path}, line {number},": _cells(line) for number, line in lines if line.strip()}


def _cells(line: str) -> list[str]:
    """Undo a spreadsheet's quoting. Quotes that are not well-formed are text."""
    try:
        return next(csv.reader([line], delimiter="\t", strict=True))
    except csv.Error:
        return line.split("\t")


class Glossary:
    """A term in lower case matches in any case; any other as it is written, or in capitals."""

    def __init__(self, rows: Rows, pair: Pair) -> None:
        self._translations: dict[tuple[str, ...], str] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for place, term, translation in _entries(rows, pair):
            words = _spelling(without_invisibles(term, lambda _: False))
            if len(words) > _MOST_WORDS:
                raise UserError(f"{place} has a term of more than {_MOST_WORDS} words; shorten it")
            if any(isinstance(part, Span) for part in find_protected(term)):
                raise UserError(
                    f"{place} has a placeholder, address, tag or emoji in its term. Those are "
                    "always kept as they are, so leave it out"
                )
            if (earlier := self._translations.setdefault(words, translation)) != translation:
                raise UserError(
                    f"{place} translates '{term}' as '{translation}', but an earlier one has "
                    f"'{earlier}'; keep one of them"
                )
            self._lengths[words[0].casefold()].add(len(words))
        if not self._translations:
            raise UserError("the glossary holds no terms; add some, or translate without it")
        for words, translation in list(self._translations.items()):
            self._translations.setdefault(tuple(map(str.upper, words)), translation)

    def find(self, text: str) -> Iterator[str | Span]:
        """Cut a text into its terms and the rest. Of two that overlap, the first or longer wins."""
        found, words, done = list(UNIT.finditer(text)), _spelling(text), 0
        for place, first in enumerate(found):
            lengths = (
                self._lengths.get(words[place].casefold(), ()) if first.start() >= done else ()
            )
            for length in sorted(lengths, reverse=True):
                term = words[place : place + length]
                if translation := self._translation(term):
                    yield text[done : first.start()]
                    yield Span(translation, Role.WORD)
                    done = found[place + len(term) - 1].end()
                    break
        yield text[done:]

    def _translation(self, words: tuple[str, ...]) -> str | None:
        if words in self._translations:
            return self._translations[words]
        found = self._translations.get(tuple(map(str.lower, words)))
        return found[0].upper() + found[1:] if found and words[0].istitle() else found


def glossary_of(rows: Rows | None, pair: Pair) -> Glossary | None:
    return None if rows is None else Glossary(rows, pair)


def _spelling(text: str) -> tuple[str, ...]:
    return tuple(units(text.replace("’", "'")))


def _entries(rows: Rows, pair: Pair) -> Iterator[tuple[str, str, str]]:
    """Yield each term with its place and its translation. A header may choose the columns."""
    columns = _columns(next(iter(rows.values()), []), pair)
    for place, cells in list(rows.items())[columns is not None :]:
        term, translation = (clean(cells[i]) if i < len(cells) else "" for i in columns or (0, 1))
        if not (term and translation):
            raise UserError(
                f"{place} needs a term and its translation, with a tab between them; to keep a "
                "term as it is, write it twice"
            )
        yield place, term, translation


def _columns(first_row: list[str], pair: Pair) -> tuple[int, int] | None:
    labels = [split_words(cell) for cell in first_row]
    sources, targets = (closest(labels, language, any_region=True) for language in pair)
    if sources and targets and sources[0] != targets[0]:
        return sources[0], targets[0]
    if sources and not targets and len(labels) > 1 and all(map(is_language_tag, labels)):
        raise UserError(f"the glossary's header has no {pair.target}, only {', '.join(first_row)}")
    names = {clean(cell).lower() for cell in first_row[:2]}
    return (0, 1) if len(names) == 2 and names <= _HEADINGS else None
