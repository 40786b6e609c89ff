"""What a reader is asked for, and how it says that a file does not hold it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import likeness, split_words
from fairseq_ext.text.languages import Pair


@dataclass(frozen=True)
class Request:
    """The two languages to read from a file, and what is known about where they are."""

    languages: Pair
    encoding: str | None = None
    is_named: bool = True
    """The file's name gives the languages, in this order."""
    is_only_pair: bool = True
    """No other pair is prepared, so ``source`` and ``target`` can only mean these languages."""
    columns: tuple[str, str] | None = None
    """The user's name or number for the column of each language."""
    named_language: str | None = None
    """The one language that the file's name gives, as that of ``es.po`` does."""

    @property
    def named_target(self) -> str:
        """Return the language into which the file's name says that it translates, if any."""
        return self.named_language or (self.languages.target if self.is_named else "")

    def in_order(self, record: Record, labels: Sequence[str]) -> Record:
        """Put the sides of a record, whose languages the file calls `labels`, in our order."""
        forward, backward = (
            min(
                likeness(split_words(label), language, True)
                for label, language in zip(labels, order, strict=True)
            )
            for order in (self.languages, self.languages.reversed())
        )
        if not (forward or backward):
            return Record.of_other_languages(labels)
        return record if forward >= backward else record.reversed()


class OtherLanguages(UserError):
    """A file is sound, but does not hold the languages that were asked for."""

    @classmethod
    def seen(cls, path: Path | str, wanted: Pair, found: Iterable[str]) -> "OtherLanguages":
        listed = ", ".join(sorted(set(found))[:12]) or "no sentences"
        return cls(f"{path} has no {wanted}: it holds {listed}; check --lang-pairs")
