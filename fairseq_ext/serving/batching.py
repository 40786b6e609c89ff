"""Hands an engine its sentences in batches of like length, and puts its answers back in order."""

from collections.abc import Callable, Iterator
from itertools import groupby
from math import inf

from fairseq_ext.formats.description import EOS
from fairseq_ext.serving.engine import Engine, Scored, SearchSettings, Tokens, tokens_scored_at_once
from fairseq_ext.text.languages import Pair

_TOKENS_IN_A_BATCH = 4096


def decode_in_batches(
    engine: Engine,
    sentences: list[Tokens],
    pair: Pair,
    search_for: Callable[[int], SearchSettings],
    batch_size: int,
) -> list[list[Scored]]:
    """Return the hypotheses of each sentence, best first; a blank sentence has one, blank.

    `search_for` gives the settings for a source of so many tokens.
    """
    results: list[list[Scored]] = [[([], 0.0)] for _ in sentences]
    lengths = _longest_first({index: len(tokens) for index, tokens in enumerate(sentences)})
    searches = {length: search_for(length) for length in set(lengths.values())}
    for search, group in groupby(lengths.items(), key=lambda each: searches[each[1]]):
        for batch in _batches(dict(group), batch_size, _TOKENS_IN_A_BATCH):
            decoded = engine.decode([sentences[index] for index in batch], pair, search)
            for index, hypotheses in zip(batch, decoded, strict=True):
                results[index] = hypotheses
    return results


def score_in_batches(
    engine: Engine, sources: list[Tokens], targets: list[Tokens], pair: Pair, batch_size: int
) -> list[list[float]]:
    """Return the log-probability of each token of each target, which may end in EOS or not."""
    # A blank source stays blank, so that any other translation of it is impossible.
    results = [[0.0 if tokens == [EOS] else -inf] * len(tokens) for tokens in targets]
    lengths = {i: max(len(each), len(targets[i])) for i, each in enumerate(sources) if each}
    most_tokens = tokens_scored_at_once(engine.description)
    for batch in _batches(_longest_first(lengths), batch_size, most_tokens):
        texts = [targets[i][:-1] if targets[i][-1] == EOS else targets[i] for i in batch]
        scores = engine.score([sources[i] for i in batch], texts, pair)
        for index, log_probs in zip(batch, scores, strict=True):
            results[index] = log_probs[: len(targets[index])]
    return results


def in_batches(sentences: list[Tokens]) -> Iterator[list[Tokens]]:
    """Yield the sentences that are not blank, in batches, the longest first."""
    lengths = _longest_first({index: len(tokens) for index, tokens in enumerate(sentences)})
    for batch in _batches(lengths, len(lengths), _TOKENS_IN_A_BATCH):
        yield [sentences[index] for index in batch]


def _longest_first(lengths: dict[int, int]) -> dict[int, int]:
    """Sort the lengths of numbered sentences, and leave out the blank ones."""
    return {i: lengths[i] for i in sorted(lengths, key=lambda i: -lengths[i]) if lengths[i]}


def _batches(lengths: dict[int, int], most_sentences: int, most_tokens: int) -> Iterator[list[int]]:
    """Cut the numbered sentences, which come longest first, into batches of their numbers."""
    numbers, start = list(lengths), 0
    while start < len(numbers):
        size = min(most_sentences, max(1, most_tokens // lengths[numbers[start]]))
        yield numbers[start : start + size]
        start += size
