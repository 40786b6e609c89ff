"""An LSTM language model on a data-bin of one language."""

import math
from pathlib import Path

import torch
from fairseq.data import data_utils
from torch import Tensor, nn

from fairseq_ext.data.vocabulary import read_dictionary
from fairseq_ext.domains.base import Domain
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import TEXT_DICTIONARY, TextBin

_WIDTH, _LENGTH, _DROPOUT = 256, 35, 0.2


class LanguageModel(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, _WIDTH)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.dropout = nn.Dropout(_DROPOUT)
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, 2, batch_first=True, dropout=_DROPOUT)
        self.output = nn.Linear(_WIDTH, words)
        self.output.weight = self.embedding.weight

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens [B, T] to the next token's logits [B, T, words]."""
        return self.output(self.dropout(self.lstm(self.dropout(self.embedding(tokens)))[0]))


class Text(Domain, key="text"):
    """The text is cut into pieces of 35 tokens, and the LSTM starts each from rest."""

    batch_size = 20
    metric = "perplexity"

    def __init__(self, path: Path) -> None:
        data = TextBin(path)
        if len(data.languages) > 1:
            raise UserError(f"{path} has several languages, and the text domain takes one")
        super().__init__(data.folder_of(data.languages[0]))
        self.dictionary = read_dictionary(path / TEXT_DICTIONARY)
        self.outputs = len(self.dictionary)

    @staticmethod
    def network(outputs: int) -> nn.Module:
        return LanguageModel(outputs)

    def examples(self, split: str) -> tuple[Tensor, Tensor]:
        lines = data_utils.load_indexed_dataset(str(self.path / split), self.dictionary)
        if lines is None:
            raise UserError(f"{self.path} has no split '{split}'")
        tokens = torch.cat(
            [torch.tensor([self.dictionary.eos()]), *map(lines.__getitem__, range(len(lines)))]
        )
        length = min(_LENGTH, len(tokens) - 1)
        pieces = tokens.unfold(0, length + 1, length)
        return pieces[:, :-1], pieces[:, 1:]

    def score(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(outputs, targets)

    def summarise(self, mean_score: float) -> float:
        return math.exp(min(mean_score, 700))
