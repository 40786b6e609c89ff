"""The decoding settings that a converted model came with, as its framing stores them.

They name symbols and not ids, so they outlast a change of vocabulary. Lengths count the text's
tokens alone: not the decoder's start, the opening or EOS.
"""

from typing import Literal, TypedDict


class OwnSampling(TypedDict):
    topk: int | None
    topp: float | None
    temperature: float


class SearchRules(TypedDict):
    """The settings of transformers' ``generate`` for which we have no option.

    Wherever these apply, the decoder's start and the opening count as written tokens when repeats
    are looked for, and the opening counts in the length by which hypotheses are ranked.
    """

    early_stopping: bool | Literal["never"]
    """With True a search ends at `beam` finished hypotheses, as fairseq's does.

    Otherwise it goes on while the best unfinished one beats the worst of those: at its present
    length with False, and at the greatest length with ``never``.
    """
    forces_end: bool
    """An output that meets the limit gets an EOS, which counts in its length but costs nothing."""
    renormalises: bool
    """The probabilities of the tokens that are allowed are scaled to add up to one."""
    forbidden: list[list[str]]
    """The sequences of symbols that are never written."""
    forbidden_first: list[str]
    """The symbols with which the text never starts."""


class SearchDefaults(TypedDict):
    """The values of the decoding options that a user does not give."""

    beam: int
    length_penalty: float
    min_length: int
    max_length: int | None
    """With None the model names no limit, and gets ours."""
    no_repeat_ngram_size: int
    repetition_penalty: float
    sampling: OwnSampling | None


class OwnSearch(SearchDefaults):
    rules: SearchRules


def plain_search(beam: int) -> OwnSearch:
    """Return our own defaults, but for the width of the beam."""
    return OwnSearch(
        beam=beam,
        length_penalty=1.0,
        min_length=1,
        max_length=None,
        no_repeat_ngram_size=0,
        repetition_penalty=1.0,
        sampling=None,
        rules=SearchRules(
            early_stopping=True,
            forces_end=False,
            renormalises=False,
            forbidden=[],
            forbidden_first=[],
        ),
    )
