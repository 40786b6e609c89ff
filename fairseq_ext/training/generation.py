"""The parts of decoding that keep language tokens and subwords out of the user's way."""

from typing import Any

import torch
from fairseq.sequence_generator import EnsembleModelWithAlignment
from torch import Tensor

from fairseq_ext.formats.subwords import WORD_START, Subwords, join_tokens


class WordsOnlyEnsemble(EnsembleModelWithAlignment):
    """Predicts among the first `words` symbols, as if the language tokens after them were gone.

    An export has no language tokens, and must score as its source does.
    """

    def __init__(self, models: list[Any], words: int) -> None:
        super().__init__(models)
        self.words = words

    def forward_decoder(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = super().forward_decoder(*args, **kwargs)
        log_probs[:, self.words :] = -torch.inf
        return log_probs.log_softmax(-1), attention


class CommandSubwords:
    """The checkpoint's subword model, in the role of ``--bpe`` for fairseq's commands."""

    def __init__(self, model: bytes, already_joined: bool) -> None:
        self.subwords = Subwords(model)
        self.already_joined = already_joined

    def encode(self, text: str) -> str:
        is_split_already = text.startswith(WORD_START)
        return text if is_split_already else " ".join(self.subwords.split(text))

    def decode(self, text: str) -> str:
        return text if self.already_joined else join_tokens(text.split(" "), WORD_START)


def empty_hypothesis(like: dict[str, Any]) -> dict[str, Any]:
    """The translation of a blank line, in the form of another hypothesis."""
    attention = like["attention"]
    return {
        "tokens": like["tokens"][-1:],
        "score": torch.zeros(()),
        "positional_scores": torch.zeros(1),
        "attention": attention[:, -1:] if attention.dim() == 2 else attention,
        "alignment": [],
    }
