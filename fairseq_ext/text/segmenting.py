"""The way from text to the tokens of one side of a model: plain forms, Moses, then subwords."""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Any

from fairseq_ext.text.characters import plain_forms
from fairseq_ext.text.subwords import CONTINUES, SPECIAL_TOKENS, UNKNOWN, WORD_START, Splitter


class Segmenter:
    """`prepare`, `translate`, fairseq's commands and the cards all take their rules from this."""

    def __init__(
        self,
        splitter: Splitter | None,
        words: Iterable[str],
        moses: Mapping[str, Any] | None = None,
    ) -> None:
        """`words` is that side's vocabulary, and `moses` the options of its tokeniser, if any."""
        self.splitter, self.moses = splitter, moses
        self.known = set(words).difference(SPECIAL_TOKENS)
        self.lacks = cache(self._lacks)
        """Tells whether the model has no way to read or write a character."""

    def lacking(self, text: str) -> list[str]:
        """List the characters of `text` that the model lacks, each once, in the text's order.

        Ask this of ``plain(text)`` for those that have no plain form either.
        """
        return list(filter(self.lacks, dict.fromkeys(text)))

    @cached_property
    def plain_forms(self) -> dict[str, str]:
        """What `plain` writes for each character that it replaces."""
        return plain_forms(self.lacks)

    def plain(self, text: str) -> str:
        """Give each character that the model lacks its plain form, where the model has that."""
        return text.translate(self._table)

    def split(self, text: str, language: str) -> list[str]:
        """Tokenise and split a text as it stands, which is usually what `plain` returned."""
        text = self._tokenised(text, language)
        return text.split() if self.splitter is None else self.splitter.split(text)

    def split_all(self, texts: list[str], language: str) -> list[list[str]]:
        texts = [self._tokenised(text, language) for text in texts]
        return list(map(str.split, texts)) if not self.splitter else self.splitter.split_all(texts)

    def _tokenised(self, text: str, language: str) -> str:
        if self.moses is None:
            return text
        from fairseq_ext.text.moses import tokenise  # takes a second to import

        return tokenise(text, language, **self.moses)

    def _lacks(self, character: str) -> bool:
        # Splitting it shows what the normaliser, Moses's escapes or a fallback to bytes make of it.
        tokens = [] if character == " " else self.split(character, "en")
        unknown = (character if t == UNKNOWN else t for t in tokens if t not in self.known)
        return not all(self._holds(t.removesuffix(CONTINUES).lstrip(WORD_START)) for t in unknown)

    def _holds(self, part: str) -> bool:
        """A dictionary that was counted from text may have a piece only inside longer tokens."""
        holders = (word for word in self.known if part in word) if part in self._spelt else ()
        return any(self.splitter is None or self.splitter.can_produce(word) for word in holders)

    @cached_property
    def _spelt(self) -> str:
        return " ".join(self.known)

    @cached_property
    def _table(self) -> dict[int, str]:
        return str.maketrans(self.plain_forms)
