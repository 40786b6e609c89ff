"""A checkpoint's subword model, in the role of ``--bpe`` for fairseq's commands."""

from fairseq_ext.text.byte_symbols import BYTE_SPACE
from fairseq_ext.text.subwords import WORD_START, JsonSubwords, open_subwords


class CommandSubwords:
    def __init__(
        self, model: bytes, already_joined: bool, target_model: bytes | None = None
    ) -> None:
        """`already_joined` says that ``--post-process sentencepiece`` has seen the output."""
        self.subwords = open_subwords(model)
        self._target = self.subwords if target_model is None else open_subwords(target_model)
        # That flag leaves bytes as they are.
        is_bytes = isinstance(self._target, JsonSubwords) and self._target.marker == BYTE_SPACE
        self.already_joined = already_joined and not is_bytes

    def encode(self, text: str) -> str:
        is_split = text.startswith(WORD_START) and not isinstance(self.subwords, JsonSubwords)
        return text if is_split else " ".join(self.subwords.split(text))

    def decode(self, text: str) -> str:
        return text if self.already_joined else self._target.join(text.split(" "))
