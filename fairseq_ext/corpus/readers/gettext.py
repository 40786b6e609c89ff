"""gettext's catalogues. One holds both languages, or two are joined by their message ids."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from babel.messages.catalog import Catalog, Message
from babel.messages.pofile import PoFileError, PoFileParser

from fairseq_ext.corpus.readers.cells import holds_keys
from fairseq_ext.corpus.readers.kinds import head_of
from fairseq_ext.corpus.readers.record import UNTRANSLATED, Entry, Record
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.codes import likeness, split_words
from fairseq_ext.text.lines import read_lines

FUZZY = "marked as fuzzy"
OBSOLETE = "marked as obsolete"
PLURALS = "has plural forms that do not pair with singular and plural"


class _Catalogue(Catalog):
    """Keeps every message, where babel's own class merges those that have the same id."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[Message] = []
        self.headers: dict[str, str] = {}

    def __setitem__(self, key: object, message: Message) -> None:
        if message.id:
            self.messages.append(message)
            return
        fields = (line.partition(":") for line in str(message.string).split("\n"))
        self.headers = {name.strip().lower(): value.strip() for name, _, value in fields}

    @property
    def num_plurals(self) -> int:
        return 6  # the most that a language has; each message shows how many it uses


def read_gettext(path: Path, request: Request) -> Iterator[Record]:
    """Pair each message with its translation. gettext's messages are English unless it says so."""
    catalogue = _parse(path, request.encoding)
    forms = list(_forms(catalogue))
    if holds_keys([original for original, _ in forms]):
        raise UserError(
            f"{path} has keys such as {forms[0][0]!r} in place of sentences; "
            "put the catalogue of the other language beside it, as in en.po and es.po"
        )
    named_source = request.languages.source if request.is_named else ""
    if named_source == request.named_language:  # a folder's pair says nothing of en.po
        named_source = ""
    source = catalogue.headers.get("x-source-language") or named_source or "en"
    target = catalogue.headers.get("language") or request.named_target
    for original, entry in forms:
        yield request.in_order(Record((original, entry.text), entry.fault), (source, target))


def gettext_entries(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Yield one language's messages. In the language of the ids, an id needs no translation."""
    catalogue = _parse(path, encoding)
    forms = list(_forms(catalogue))
    declared = catalogue.headers.get("language")
    labels = [declared] if declared else [part.partition(".")[0] for part in path.parts[-3:]]
    source = catalogue.headers.get("x-source-language") or "en"
    is_original = any(likeness(split_words(label), source, True) for label in labels)
    is_original = is_original and not holds_keys([original for original, _ in forms])
    for original, entry in forms:
        is_filled = is_original and entry.fault == UNTRANSLATED
        yield entry._replace(text=original, fault=None) if is_filled else entry


def _parse(path: Path, encoding: str | None) -> _Catalogue:
    catalogue = _Catalogue()
    try:
        declared = re.search(r"Content-Type:.*charset=(?!CHARSET)([\w-]+)", head_of(path))
        encoding = encoding or (codecs.lookup(declared[1]).name if declared else None)
        lines = list(read_lines(path, encoding))
        PoFileParser(catalogue, abort_invalid=True).parse(lines)
    except UserError:
        raise
    except (PoFileError, ValueError, LookupError) as error:
        line = f", line {error.lineno + 1}," if isinstance(error, PoFileError) else ""
        reason = re.sub(r" on \d+$", "", str(error))
        raise UserError(f"{path}{line} is not a valid catalogue ({reason}); mend it") from None
    return catalogue


def _forms(catalogue: _Catalogue) -> Iterator[tuple[str, Entry]]:
    """Yield each message id with its translation. A singular and its plural are two records."""
    counted = re.search(r"nplurals\s*=\s*(\d+)", catalogue.headers.get("plural-forms", ""))
    current = ((message, FUZZY if message.fuzzy else None) for message in catalogue.messages)
    obsolete = ((message, OBSOLETE) for message in catalogue.obsolete.values())
    for message, fault in (*current, *obsolete):
        originals, texts = (
            [each] if isinstance(each, str) else list(each or ())
            for each in (message.id, message.string)
        )
        if len(originals) > 1 and (any(texts[2:]) or (counted and counted[1] != "2")):
            fault = fault or PLURALS
        for original, text in zip(originals, texts, strict=False):
            key = f"{message.context} | {original}" if message.context else original
            why = fault or (None if text.strip() else UNTRANSLATED)
            yield original, Entry(text, key, is_message=True, fault=why)
