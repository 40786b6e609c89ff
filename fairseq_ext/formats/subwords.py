"""From text to tokens and back, alike in `prepare` and in every way of translating."""

import unicodedata
from collections.abc import Iterable

from sentencepiece import SentencePieceProcessor

WORD_START = "▁"


def normalise(text: str) -> str:
    """Composed characters and single spaces, however the text was typed or saved."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Subwords:
    """A SentencePiece model."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.processor = SentencePieceProcessor(model_proto=model)

    def split(self, text: str) -> list[str]:
        return self.processor.encode(normalise(text), out_type=str)


def join_tokens(tokens: Iterable[str], marker: str | None) -> str:
    """Undo the segmentation that `marker` stands for: SentencePiece's, BPE's ``@@``, or none."""
    if marker == WORD_START:
        return "".join(tokens).replace(WORD_START, " ").strip()
    text = " ".join(tokens)
    return f"{text} ".replace("@@ ", "").rstrip() if marker == "@@" else text


def subword_marker(symbols: list[str]) -> str | None:
    """How a vocabulary marks the parts of words, if it does."""
    if any(symbol.startswith(WORD_START) for symbol in symbols):
        return WORD_START
    return "@@" if any(len(symbol) > 2 and symbol.endswith("@@") for symbol in symbols) else None
