"""The shape of a batch of text, which fairseq passes around as a plain dictionary.

A batch has B sentences, whose sources have S tokens and whose targets have T.
"""

from collections.abc import Sequence
from typing import TypedDict

from torch import Tensor


class Example(TypedDict):
    """One item of a dataset, as its ``collater`` takes it."""

    id: int
    source: Tensor
    target: Tensor


class NetInput(TypedDict, total=False):
    """The model's arguments, by name."""

    src_tokens: Tensor
    """[B, S]"""
    src_lengths: Tensor
    """[B]"""
    prev_output_tokens: Tensor
    """[B, T]"""
    pairs: Sequence[str]
    """Only our own models are told each sentence's pair."""
    continues: bool
    """Each row goes on with the text of the same row of the batch before."""


class Batch(TypedDict, total=False):
    """A worker that has run out of sentences collates a batch with no keys."""

    id: Tensor
    """Each sentence has an index in the dataset, so the shape is [B]."""
    net_input: NetInput
    target: Tensor
    """[B, T]"""
    ntokens: int
    nsentences: int
    pairs: Sequence[str]
    """Each sentence's pair is written as in ``en-es``."""
    lines: list[int]
    """Each sentence has a line in its pair's text, counted from 0."""
    origin: tuple[str, str]
    """The sentences come from this data-bin and this split."""
    for_bleu: list[bool]
    """Under ``--eval-bleu-sentences``, only the marked sentences are translated."""
    is_bare: bool
    """A converted model's openings have been taken out."""
