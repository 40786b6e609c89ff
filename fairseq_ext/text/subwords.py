"""Splits text into tokens and joins them again, alike in `prepare` and in translation."""

import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from sentencepiece import SentencePieceProcessor

from fairseq_ext.errors import UserError
from fairseq_ext.text.byte_symbols import BYTE_OF_PIECE, BYTE_OF_SYMBOL, BYTE_SPACE, decode_bytes
from fairseq_ext.text.framing import BOS, EOS, Framing

WORD_START = "▁"
CONTINUES = "@@"
SPARE_BOS = "madeupword<s>"
"""The name that conversion gives to Marian's own ``<s>``, since its ``<pad>`` becomes ours."""
_SILENT = (BOS, "<pad>", "<mask>")
UNKNOWN = "<unk>"
SPECIAL_TOKENS = (*_SILENT, EOS, UNKNOWN)


def is_tokenizer_json(model: bytes) -> bool:
    """Tell a ``tokenizer.json`` from a SentencePiece model, whose first byte is a line feed."""
    return model.startswith(b"{")


def normalise(text: str) -> str:
    """Compose the characters and leave single spaces, however the text was typed or saved."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Subwords:
    """A SentencePiece model."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.processor = SentencePieceProcessor(model_proto=model)

    def split(self, text: str) -> list[str]:
        return self.processor.encode(self._prepared(text), out_type=str)

    def split_all(self, texts: list[str]) -> list[list[str]]:
        return self.processor.encode(list(map(self._prepared, texts)), out_type=str)

    def join(self, tokens: Iterable[str]) -> str:
        return join_tokens(tokens, WORD_START)

    def can_produce(self, token: str) -> bool:
        return self.processor.piece_to_id(token) != self.processor.unk_id()

    def _prepared(self, text: str) -> str:
        return text if self.normalises_by_itself else normalise(text)

    @cached_property
    def normalises_by_itself(self) -> bool:
        """Such a model gets text as typed, so that it splits as it does in other programs."""
        return "é▁a" in self.processor.normalize("e\u0301\ta")


class JsonSubwords:
    """The ``tokenizer.json`` of a Hugging Face model, without the symbols that frame a text."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._tokenizer = _load_tokenizer(model.decode(errors="replace"))
        added = self._tokenizer.get_added_tokens_decoder().items()
        self._reserved = {t.content: number for number, t in added if t.special}
        is_bytes = all(map(self.can_produce, BYTE_OF_SYMBOL)) and not self.can_produce(WORD_START)
        self.marker = BYTE_SPACE if is_bytes else WORD_START

    def split(self, text: str) -> list[str]:
        return self._tokens(text, self._tokenizer.encode(text, add_special_tokens=False))

    def split_all(self, texts: list[str]) -> list[list[str]]:
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return list(map(self._tokens, texts, encodings))

    def join(self, tokens: Iterable[str]) -> str:
        return join_tokens(tokens, self.marker)

    def can_produce(self, token: str) -> bool:
        return token not in self._reserved and self._tokenizer.token_to_id(token) is not None

    def pieces(self) -> list[str]:
        ids = self._tokenizer.get_vocab()
        return sorted(ids, key=ids.__getitem__)

    def normalised(self, text: str) -> str:
        normaliser = self._tokenizer.normalizer
        return text if normaliser is None else normaliser.normalize_str(text)

    def _tokens(self, text: str, encoding: Any) -> list[str]:
        tokens = encoding.tokens
        # BPE gives <unk> for a character that it lacks, whatever was typed.
        if any(t != UNKNOWN or t in text for t in self._reserved.keys() & tokens):
            return self._literal_tokenizer.encode(text, add_special_tokens=False).tokens
        return tokens

    @cached_property
    def _literal_tokenizer(self) -> Any:
        """A unigram model holds ``</s>`` and the tags as pieces, and would find them in a text."""
        stored = json.loads(self.model)
        if not isinstance(stored["model"]["vocab"], list):
            return self._tokenizer
        for entry in stored["model"]["vocab"]:
            if entry[0] in self._reserved:
                entry[0] = f" {entry[0]}"  # no word holds a space
        return _load_tokenizer(json.dumps(stored))


def _load_tokenizer(text: str) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise UserError(
            "this model splits text with a tokenizer.json, which needs the tokenizers package: "
            "pip install 'fairseq-ext[transformers]'"
        ) from None
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # tokenizers raises nothing narrower
        raise UserError(f"this is no tokenizer.json that tokenizers can read: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def open_subwords(model: bytes) -> Subwords | JsonSubwords:
    """Open a SentencePiece model, or the text of a ``tokenizer.json``."""
    return JsonSubwords(model) if is_tokenizer_json(model) else Subwords(model)


class BpeCodes:
    """The merges that subword-nmt or fastBPE learned, whose tokens end in ``@@`` within a word."""

    def __init__(self, codes: str) -> None:
        from subword_nmt.apply_bpe import BPE

        if not re.fullmatch(r"(#version: 0\.[12]\n)?([^ \n]+ [^ \n]+( \d+)?\n)+", codes):
            raise ValueError("these are not BPE codes")
        # fastBPE adds a count to each merge, and means the version that it does not name.
        merges, counted = re.subn(r"(?m)^([^ \n]+ [^ \n]+) \d+$", r"\1", codes)
        self.has_counts = bool(counted)
        self._bpe = BPE(io.StringIO("#version: 0.2\n" + merges if counted else merges))

    def split(self, text: str) -> list[str]:
        return self._bpe.segment_tokens(text.split())

    def split_all(self, texts: list[str]) -> list[list[str]]:
        return list(map(self.split, texts))

    def can_produce(self, token: str) -> bool:
        piece = token.removesuffix(CONTINUES)
        merged = self._bpe.bpe_codes_reverse
        return len(piece) == 1 or piece in merged or f"{piece}</w>" in merged


Splitter = Subwords | JsonSubwords | BpeCodes


def open_splitter(model: bytes | None, bpe_codes: str | None) -> Splitter | None:
    """Open whichever of the two a model has."""
    if model is not None:
        return open_subwords(model)
    return None if bpe_codes is None else BpeCodes(bpe_codes)


def join_tokens(tokens: Iterable[str], marker: str | None) -> str:
    """Undo the segmentation that `marker` stands for: ``▁``, ``Ġ``, ``@@`` or none.

    The result is one line, though bytes can spell a line break.
    """
    if marker in (BYTE_SPACE, WORD_START):
        if marker == BYTE_SPACE:
            text = decode_bytes("".join(tokens), BYTE_OF_SYMBOL)
        else:
            text = decode_bytes(tokens, BYTE_OF_PIECE).replace(WORD_START, " ")
        return re.sub(r"[\r\n]+", " ", text).strip()
    text = " ".join(tokens)
    return f"{text} ".replace(f"{CONTINUES} ", "").rstrip() if marker == CONTINUES else text


def silent_symbols(framing: Framing | None) -> list[str]:
    """List the symbols that a converted model may write, and that are no part of the text."""
    if framing is None:
        return []
    spare = [SPARE_BOS] * bool(framing.get("special_ids"))
    return [*_SILENT, *spare, *framing.get("silent", ()), *dict.fromkeys(framing["tags"].values())]


def output_joiner(words: list[str], framing: Framing | None) -> Callable[[Iterable[str]], str]:
    """Return the function that turns the output of a model with these target `words` into text."""
    marker, silent = subword_marker(words), set(silent_symbols(framing))
    return lambda tokens: join_tokens((t for t in tokens if t not in silent), marker)


def has_mark(token: str, marker: str) -> bool:
    if marker in (WORD_START, BYTE_SPACE):
        return token.startswith(marker)
    return len(token) > len(CONTINUES) and token.endswith(CONTINUES)


def subword_marker(symbols: list[str]) -> str | None:
    """Find how a vocabulary marks the parts of words, if it does."""
    if any(has_mark(symbol, WORD_START) for symbol in symbols):
        return WORD_START
    if BYTE_SPACE in symbols and BYTE_OF_SYMBOL.keys() <= set(symbols):
        return BYTE_SPACE
    return CONTINUES if any(has_mark(symbol, CONTINUES) for symbol in symbols) else None


def is_subword_vocabulary(symbols: list[str]) -> bool:
    """Tell subwords from whole words, among which a few may have a mark by accident."""
    marker = subword_marker(symbols)
    if marker is None:
        return False
    return WORD_START in symbols or 100 * sum(has_mark(s, marker) for s in symbols) >= len(symbols)
