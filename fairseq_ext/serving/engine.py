"""What a Translator needs of a decoder."""

from typing import NamedTuple, Protocol

from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.own_search import SearchRules

Tokens = list[str]
Scored = tuple[Tokens, float]
"""A hypothesis has its log-probability in nats over length^length_penalty; both count EOS."""


class Sampling(NamedTuple):
    """Draw from softmax(logits / temperature), cut to the `topk` and then to the mass `topp`."""

    topk: int | None = None
    topp: float | None = None
    temperature: float = 1.0


class SearchSettings(NamedTuple):
    """The settings of a beam search. Its lengths count the output's tokens, without EOS."""

    beam: int
    length_penalty: float
    max_length: int
    min_length: int = 1
    no_repeat_ngram_size: int = 0
    sampling: Sampling | None = None
    """With this, the result is `beam` independent samples, scored without the temperature."""
    needs_scores: bool = True
    """Without this only the best hypothesis is wanted, and its score may be anything."""
    repetition_penalty: float = 1.0
    """The score of a token that is already written is made worse by this factor."""
    rules: SearchRules | None = None
    """A model that came from transformers is searched by these; any other, as fairseq does."""

    def within(self, most: int) -> "SearchSettings":
        """Fit the limits to a model that can write only `most` tokens."""
        if self.min_length > most:
            raise UserError(f"--min-len {self.min_length} is above this model's {most} tokens")
        return self._replace(max_length=min(self.max_length, most))


class Footprint(NamedTuple):
    """The layers and parameters that a model uses to translate one pair."""

    depths: dict[str, int]
    """The number of layers in each stack."""
    parameters: int


def opening_lengths(description: Description) -> tuple[int, int]:
    """Count the positions that a converted model's openings take, in the source and the target."""
    pairs = description.pairs or [description.any_pair()]
    source = max(len(description.source_opening(pair)) for pair in pairs)
    return source, len(description.target_opening(pairs[0]))


def tokens_scored_at_once(description: Description) -> int:
    """Scoring holds a whole distribution for each token, so large vocabularies take few."""
    return max(1, min(4096, 2**26 // len(description.target_words)))


class Engine(Protocol):
    """It takes and returns the text's tokens alone, without EOS or a converted model's openings."""

    description: Description
    gates_by: str | None
    max_source_tokens: int
    max_target_tokens: int

    @property
    def threads(self) -> int:
        """The number of threads that it computes on, on a CPU."""

    def use_threads(self, count: int) -> None: ...

    def compute_in(self, dtype: str) -> None:
        """Compute in a type of `serving.devices` from now on."""

    def seed(self, seed: int | None) -> None:
        """Start the samples that follow from `seed`, or from chance."""

    def footprint(self, pair: Pair) -> Footprint:
        """Measure the model without the layers that `pair` skips."""

    def decode(
        self, sentences: list[Tokens], pair: Pair, search: SearchSettings
    ) -> list[list[Scored]]:
        """Return the hypotheses of each sentence, best first."""

    def score(
        self, sentences: list[Tokens], targets: list[Tokens], pair: Pair
    ) -> list[list[float]]:
        """Return the log-probability of each token of each target, and then of its EOS."""
