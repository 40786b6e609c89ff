"""What a search needs of a model, and how our Transformer gives it.

There are G unfinished sentences of K hypotheses with T tokens, and V words.
"""

from typing import Protocol

from torch import Tensor

from fairseq_ext.nn.beam_cache import Moves
from fairseq_ext.nn.decoder import Decoder
from fairseq_ext.nn.encoder import Encoded


class Stepper(Protocol):
    """A model that has read a batch of sources, and writes their translations token by token."""

    def read(self, tokens: Tensor) -> None:
        """Take in the last of `tokens` [G, T], after which comes a token that is already known."""

    def logits(self, tokens: Tensor) -> Tensor:
        """Take in the last of `tokens` [G * K, T], and score the next, as [G * K, V]."""

    def advance(self, moves: Moves) -> None:
        """Keep the states of the hypotheses that go on."""


class TransformerStepper:
    def __init__(self, decoder: Decoder, source: Encoded) -> None:
        self.decoder, self.cache = decoder, decoder.start(source)

    def read(self, tokens: Tensor) -> None:
        self.decoder.step(tokens, self.cache)

    def logits(self, tokens: Tensor) -> Tensor:
        return self.decoder.logits(self.decoder.step(tokens, self.cache))

    def advance(self, moves: Moves) -> None:
        self.cache.advance(moves)
