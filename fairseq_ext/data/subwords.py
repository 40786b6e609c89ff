"""A checkpoint's subword model, in the role of ``--bpe`` for fairseq's commands."""

from fairseq_ext.formats.subwords import WORD_START, Subwords, join_tokens


class CommandSubwords:
    def __init__(self, model: bytes, already_joined: bool) -> None:
        self.subwords = Subwords(model)
        self.already_joined = already_joined

    def encode(self, text: str) -> str:
        is_split_already = text.startswith(WORD_START)
        return text if is_split_already else " ".join(self.subwords.split(text))

    def decode(self, text: str) -> str:
        return text if self.already_joined else join_tokens(text.split(" "), WORD_START)
