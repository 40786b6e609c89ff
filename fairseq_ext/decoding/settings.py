"""What a search is asked to do. Tokens are ids, and lengths count the text without EOS."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fairseq_ext.decoding.sampling import TokenSampler


class GenerateRules(NamedTuple):
    """Where transformers' search is not fairseq's; `text.own_search.SearchRules` explains each."""

    early_stopping: bool | Literal["never"]
    forces_end: bool
    renormalises: bool


class Search(NamedTuple):
    beam: int
    max_length: int
    min_length: int = 1
    length_penalty: float = 1.0
    unk_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0
    forbidden: Sequence[Sequence[int]] = ()
    """These sequences are never written, and nor is padding."""
    forbidden_first: Sequence[int] = ()
    sampler: TokenSampler | None = None
    """With this, each place in the beam is an independent sample."""
    rules: GenerateRules | None = None
    """With these the results are those of transformers' ``generate``, and without, fairseq's."""

    @property
    def compares_hypotheses(self) -> bool:
        return self.beam > 1 and self.sampler is None
