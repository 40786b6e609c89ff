"""A checkpoint's way of splitting text, in the roles that fairseq's commands give to flags."""

from typing import Protocol

from fairseq_ext.formats.description import Description
from fairseq_ext.text.byte_symbols import BYTE_SPACE
from fairseq_ext.text.segmenting import Segmenter
from fairseq_ext.text.subwords import (
    CONTINUES,
    WORD_START,
    JsonSubwords,
    has_mark,
    join_tokens,
    open_splitter,
    subword_marker,
)


class Coder(Protocol):
    """What fairseq expects of a ``--tokenizer`` or a ``--bpe``."""

    def encode(self, text: str) -> str: ...

    def decode(self, text: str) -> str: ...


class CommandBpe:
    """The subword model or the BPE codes of a checkpoint, in the role of ``--bpe``."""

    def __init__(self, description: Description, already_joined: bool) -> None:
        """`already_joined` says that ``--post-process sentencepiece`` has seen the output."""
        splitter = open_splitter(description.subword_model, description.bpe_codes)
        self._source = Segmenter(splitter, description.source_words)
        self._has_codes = description.subword_model is None
        self._marker = CONTINUES if self._has_codes else subword_marker(description.target_words)
        self._already_joined = already_joined and self._marker != BYTE_SPACE  # it leaves bytes

    def encode(self, text: str) -> str:
        if self._is_split(text):
            return text
        return " ".join(self._source.split(self._source.plain(text), language=""))

    def decode(self, text: str) -> str:
        return text if self._already_joined else join_tokens(text.split(" "), self._marker)

    def _is_split(self, text: str) -> bool:
        if self._has_codes:
            return any(has_mark(word, CONTINUES) for word in text.split())
        return text.startswith(WORD_START) and not isinstance(self._source.splitter, JsonSubwords)


class PlainFormsFirst:
    """Wraps a ``--tokenizer``, which splits a word as in training only at a plain apostrophe."""

    def __init__(self, tokeniser: Coder, description: Description) -> None:
        splitter = open_splitter(description.subword_model, description.bpe_codes)
        self._source = Segmenter(splitter, description.source_words, description.moses)
        self._tokeniser = tokeniser

    def encode(self, text: str) -> str:
        return self._tokeniser.encode(self._source.plain(text))

    def decode(self, text: str) -> str:
        return self._tokeniser.decode(text)
