"""Turns a user's lines into a model's tokens, and its tokens back into text."""

import logging
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property

from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.serving.engine import Tokens
from fairseq_ext.text.characters import DOUBLE_QUOTES
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.segmenting import Segmenter
from fairseq_ext.text.subwords import (
    WORD_START,
    JsonSubwords,
    has_mark,
    is_subword_vocabulary,
    open_splitter,
    output_joiner,
    subword_marker,
)

logger = logging.getLogger(__name__)

_MOST_WARNINGS = 5
_ESCAPE = re.compile(r"&#?\w+;")


class TextRules:
    """How a model's training text was tokenised and split, as far as its description tells."""

    def __init__(self, description: Description, trusts_input: bool = False) -> None:
        """With `trusts_input`, lines are never refused for looking unsplit."""
        self.splitter = open_splitter(description.subword_model, description.bpe_codes)
        self.segmenter = Segmenter(self.splitter, description.source_words, description.moses)
        self.known = self.segmenter.known
        self.lacks = cache(self._lacks)
        """Tells whether a character would be lost on its way through the model."""
        self.marker = subword_marker(description.source_words)
        self.needs_split_input = (
            self.splitter is None
            and not trusts_input
            and is_subword_vocabulary(description.source_words)
        )
        self._description = description
        self._join = output_joiner(description.target_words, description.framing)
        self._moses = description.moses
        # Only fairseq's users split text by hand. To transformers, a typed mark is text.
        framing = description.framing
        self._takes_split_text = not isinstance(self.splitter, JsonSubwords) and (
            framing is None or framing["family"] == "fairseq"
        )

    def tokens(self, text: str, pair: Pair) -> Tokens:
        """Split a line as the training text was, unless the user has done so."""
        words = text.split()
        if not words or self.needs_split_input:
            return words
        if self._takes_split_text and self.shows_marks(words):
            return words
        text = self.segmenter.plain(text.rstrip("\r\n"))
        if not (words := text.split()):
            return []
        # Tokenising twice would escape an escape, as in &amp; apos ; s.
        if self._moses is not None and self._is_tokenised(words):
            return words if self.splitter is None else self.splitter.split(text)
        return self.segmenter.split(text, pair.source)

    def is_prepared(self, text: str) -> bool:
        """Tell whether the user has split a line into subwords."""
        return self._takes_split_text and self.shows_marks(text.split())

    def _lacks(self, character: str) -> bool:
        if character.isspace():
            return False
        if not self.segmenter.lacks(character):
            is_symbol = unicodedata.category(character).startswith("S")  # alike in all languages
            return is_symbol and self._reversed.segmenter.lacks(character)
        # A model that has only the apostrophe would take a quotation mark for one.
        form = self.segmenter.plain_forms.get(character)
        return not form or (form == "'" and character in DOUBLE_QUOTES)

    def target_tokens(self, text: str, pair: Pair) -> Tokens:
        """Split a translation as the training targets were, without the opening or the end."""
        return self._reversed.tokens(text, pair.reversed())

    @cached_property
    def _reversed(self) -> "TextRules":
        own = self._description
        if own.target_subword_model is None and own.source_words == own.target_words:
            return self
        model = own.target_subword_model or own.subword_model
        other = replace(own, source_words=own.target_words, subword_model=model)
        return TextRules(other, trusts_input=not self.needs_split_input)

    def text(self, tokens: Tokens, pair: Pair) -> str:
        text = self._join(tokens)
        if self._moses is None:
            return text
        from fairseq_ext.text.moses import detokenise

        return detokenise(text, pair.target)

    def shows_marks(self, words: Tokens) -> bool:
        marker = self.marker
        return marker is not None and any(has_mark(w, marker) and w in self.known for w in words)

    def _is_tokenised(self, words: Tokens) -> bool:
        has_escape = any(_ESCAPE.match(word) and word in self.known for word in words)
        return self.marker != WORD_START and (has_escape or self.known.issuperset(words))


def require_text(number: int, text: str) -> str:
    if not isinstance(text, str):
        raise UserError(f"sentence {number} is {text!r}, not text")
    return text


class InputReader:
    """Reads the lines of one input, and speaks up where the model cannot make sense of them."""

    def __init__(self, rules: TextRules, pair: Pair, limit: int) -> None:
        """`limit` is the most tokens that the model takes."""
        self._rules, self._pair, self._limit = rules, pair, limit
        self._may_be_unsplit = rules.needs_split_input
        self._warnings = 0

    def read(self, numbered_lines: Iterable[tuple[int, str]]) -> list[Tokens]:
        lines = {n: self._rules.tokens(require_text(n, t), self._pair) for n, t in numbered_lines}
        self.require_split(lines)
        for number, tokens in lines.items():
            self.warn(number, tokens)
        return [tokens[: self._limit] for tokens in lines.values()]

    def warn(self, number: int, tokens: Tokens) -> None:
        """Speak up if a line that the model gets whole is unknown to it, or too long."""
        self.warn_if_unknown(number, tokens)
        if len(tokens) > self._limit:
            logger.warning(
                "line %d is too long: only the first %d of its %d tokens are translated",
                number,
                self._limit,
                len(tokens),
            )

    def require_split(self, lines: dict[int, Tokens]) -> None:
        """SentencePiece marks every line; BPE leaves one unmarked if it knows all of its words."""
        rules = self._rules
        if not self._may_be_unsplit or any(map(rules.shows_marks, lines.values())):
            self._may_be_unsplit = False
            return
        for number, words in lines.items():
            if any(
                rules.marker == WORD_START or (len(w) > 1 and w not in rules.known) for w in words
            ):
                raise UserError(
                    f"line {number} is not split into subwords, but this model's vocabulary is "
                    f"(with {rules.marker}), and it holds no subword model. Name the SentencePiece "
                    "model or the BPE codes of its training text with --subword-model, or split "
                    "the input with them"
                )

    def warn_if_unknown(self, number: int, tokens: Tokens) -> None:
        """Characters count, not tokens: SentencePiece makes one token of a run of unknown ones."""
        tokens = ["\ufffd" if t == "<unk>" else t for t in tokens]  # as NLLB's splitter gives it
        unknown = "".join(t for t in tokens if t not in self._rules.known).replace(WORD_START, "")
        whole = "".join(tokens).replace(WORD_START, "")
        if 2 * len(unknown) > len(whole) and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            logger.warning(
                "line %d is mostly unknown to this model (%d of %d characters); is it %s?%s",
                number,
                len(unknown),
                len(whole),
                self._pair.source,
                " Further such lines get no warning" if self._warnings == _MOST_WARNINGS else "",
            )
