"""What readers yield. A reader skips nothing: a record that is no pair comes with the reason."""

from collections.abc import Iterable
from typing import NamedTuple

OTHER_LANGUAGES = "lacks a language of the pair"
UNTRANSLATED = "not translated"
EXTRA_CELLS = "more cells than the other rows, as from a tab inside a sentence"
MISSING_CELLS = "fewer cells than the other rows, as from a lost tab"


class Record(NamedTuple):
    """A row, line, unit or entry of a corpus."""

    texts: tuple[str, ...] = ()
    """A sentence and its translation, or in monolingual text a sentence alone."""
    fault: str | None = None
    """Why the record cannot be used."""
    split: str | None = None
    """The split to which the file itself assigns the record."""
    further: tuple[tuple[str, ...], ...] = ((), ())
    """The further references of each side. An empty one is a reference that skips this record."""
    found: tuple[str, ...] = ()
    """What the record holds in place of the languages that were asked for."""
    line: int = 0

    @classmethod
    def of_other_languages(cls, found: Iterable[str]) -> "Record":
        return cls(fault=OTHER_LANGUAGES, found=tuple(filter(None, found)))

    def reversed(self) -> "Record":
        return self._replace(texts=self.texts[::-1], further=self.further[::-1])

    def pairs(self) -> list[tuple[str, ...]]:
        """Return the texts, and then each further reference together with the other side."""
        if self.fault or not any(self.further):
            return [self.texts]
        first, second = self.texts
        return [
            self.texts,
            *((text, second) for text in self.further[0] if text),
            *((first, text) for text in self.further[1] if text),
        ]

    def with_gaps_filled(self) -> "Record":
        """Move a later reference up where the first one skips this record."""
        if self.fault or all(self.texts) or not any(self.further):
            return self
        sides = zip(self.texts, self.further, strict=True)
        versions = [sorted((text, *rest), key=lambda each: not each) for text, rest in sides]
        further = tuple(tuple(side[1:]) for side in versions)
        return self._replace(texts=tuple(side[0] for side in versions), further=further)


class Entry(NamedTuple):
    """One side of a record, from a file that holds one language."""

    text: str
    key: str | None = None
    """The id or the name by which the other side knows it. Without one, the order decides."""
    is_message: bool = False
    """The key names a message of a catalogue, which another language's catalogue may lack."""
    fault: str | None = None
    split: str | None = None
    further: tuple[str, ...] = ()
