"""Splits text into tokens and joins them again, alike in `prepare` and in translation."""

import io
import re
import unicodedata
from collections.abc import Iterable

from sentencepiece import SentencePieceProcessor

WORD_START = "▁"
CONTINUES = "@@"


def normalise(text: str) -> str:
    """Compose the characters and leave single spaces, however the text was typed or saved."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Subwords:
    """A SentencePiece model."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.processor = SentencePieceProcessor(model_proto=model)

    def split(self, text: str) -> list[str]:
        return self.processor.encode(normalise(text), out_type=str)

    def can_produce(self, token: str) -> bool:
        return self.processor.piece_to_id(token) != self.processor.unk_id()


class BpeCodes:
    """The merges that subword-nmt or fastBPE learned, whose tokens end in ``@@`` within a word."""

    def __init__(self, codes: str) -> None:
        from subword_nmt.apply_bpe import BPE

        if not re.fullmatch(r"(#version: 0\.[12]\n)?([^ \n]+ [^ \n]+( \d+)?\n)+", codes):
            raise ValueError("these are not BPE codes")
        # fastBPE adds a count to each merge, and means the version that it does not name.
        merges, counted = re.subn(r"(?m)^([^ \n]+ [^ \n]+) \d+$", r"\1", codes)
        self._bpe = BPE(io.StringIO("#version: 0.2\n" + merges if counted else merges))

    def split(self, text: str) -> list[str]:
        return self._bpe.segment_tokens(text.split())

    def can_produce(self, token: str) -> bool:
        piece = token.removesuffix(CONTINUES)
        merged = self._bpe.bpe_codes_reverse
        return len(piece) == 1 or piece in merged or f"{piece}</w>" in merged


def join_tokens(tokens: Iterable[str], marker: str | None) -> str:
    """Undo the segmentation that `marker` stands for: SentencePiece's, BPE's ``@@``, or none."""
    if marker == WORD_START:
        return "".join(tokens).replace(WORD_START, " ").strip()
    text = " ".join(tokens)
    return f"{text} ".replace(f"{CONTINUES} ", "").rstrip() if marker == CONTINUES else text


def has_mark(token: str, marker: str) -> bool:
    if marker == WORD_START:
        return token.startswith(WORD_START)
    return len(token) > len(CONTINUES) and token.endswith(CONTINUES)


def subword_marker(symbols: list[str]) -> str | None:
    """Find how a vocabulary marks the parts of words, if it does."""
    markers = (WORD_START, CONTINUES)
    return next((m for m in markers if any(has_mark(symbol, m) for symbol in symbols)), None)


def is_subword_vocabulary(symbols: list[str]) -> bool:
    """Tell subwords from whole words, among which a few may have a mark by accident."""
    marker = subword_marker(symbols)
    if marker is None:
        return False
    return WORD_START in symbols or 100 * sum(has_mark(s, marker) for s in symbols) >= len(symbols)
