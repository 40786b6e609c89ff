"""Cuts a model's tables of words down to a smaller vocabulary."""

from dataclasses import replace

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.data.vocabulary import refill
from fairseq_ext.formats.description import Description
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.config import STACKS
from fairseq_ext.surgery.words import keep_words


def can_be_cut_to(own: Description, other: Description) -> bool:
    """Tell whether `other` has the vocabulary of `own`, trimmed.

    Trimming keeps the words' order, which tells it from other subwords that happen to be fewer.
    A converted model's tags may have moved, but its student is known to have its subwords.
    """

    def holds(words: list[str], wanted: list[str]) -> bool:
        rest = set(words) if own.framing else iter(words)
        return all(word in rest for word in wanted)

    sides = (own.source_words, other.source_words), (own.target_words, other.target_words)
    # Trimming keeps one vocabulary of both sides whole, as they may share a table.
    is_split = own.source_words == own.target_words and other.source_words != other.target_words
    return not is_split and all(holds(*side) for side in sides)


def cut_tables(trained: TrainedModel, smaller: Description) -> None:
    """Give `trained` the words, the tags and the subword models of `smaller`, in place."""
    old = trained.description
    new = replace(
        old,
        source_words=smaller.source_words,
        target_words=smaller.target_words,
        subword_model=smaller.subword_model,
        target_subword_model=smaller.target_subword_model,
        bpe_codes=smaller.bpe_codes,
        framing=old.framing and smaller.framing and old.framing | {"tags": smaller.framing["tags"]},
    )
    kept = {}
    for name in stacks_of(trained.model):
        row_of = {symbol: row for row, symbol in enumerate(old.symbols(name))}
        kept[name] = [row_of[symbol] for symbol in new.symbols(name)]
    keep_words(trained.model, kept)
    for side, dictionary in zip(STACKS, trained.task.dictionaries, strict=True):
        refill(dictionary, new.symbols(side))
    vars(old).update(vars(new))  # the task holds this very object in several places
