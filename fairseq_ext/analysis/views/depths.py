"""How many decoder layers the sentences of a held-out split get, by the length of their source."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypedDict

import numpy as np

from fairseq_ext.analysis.scoring.scores import choose_pairs
from fairseq_ext.data.held_out import read_sources
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.serving.translator import Translator
from fairseq_ext.text.languages import Pair

_GROUPS = 5


class Use(TypedDict):
    """The layers of the sentences whose sources have from `shortest` to `longest` tokens."""

    shortest: int
    longest: int
    sentences: int
    mean_depth: float
    masks: int
    """So many different sets of layers occur."""
    shares: list[float]
    """This is the share of the sentences that use each layer."""


class PairUse(TypedDict):
    all: Use
    by_length: list[Use]


def depths_by_length(
    translator: Translator,
    data: DataBin,
    split: str = "test",
    pairs: list[Pair] | None = None,
    bounds: Sequence[int] | None = None,
) -> dict[str, PairUse]:
    """Describe each pair's use of the decoder. Only the encoder runs.

    `bounds` are the longest sources of each group but the last; by default they are the quintiles.
    """
    engine = translator.engine
    if not (isinstance(engine, FairseqEngine) and "decoder" in gates_of(engine.model)):
        raise UserError("this model's decoder has no gates, so every sentence uses every layer")
    translator = translator.for_corpus(data)
    chosen = choose_pairs(translator, data, pairs)
    found = {pair: _lengths_and_masks(translator, engine, data, split, pair) for pair in chosen}
    if bounds is None:
        pooled = np.concatenate([lengths for lengths, _ in found.values()])
        bounds = np.quantile(pooled, np.arange(1, _GROUPS) / _GROUPS, method="lower").tolist()
    edges = [-np.inf, *sorted(set(bounds)), np.inf]
    result = {}
    for pair, (lengths, masks) in found.items():
        groups = ((low < lengths) & (lengths <= high) for low, high in pairwise(edges))
        by_length = [_use(lengths[group], masks[group]) for group in groups if group.any()]
        result[str(pair)] = PairUse(all=_use(lengths, masks), by_length=by_length)
    return result


def _lengths_and_masks(
    translator: Translator, engine: FairseqEngine, data: DataBin, split: str, pair: Pair
) -> tuple[np.ndarray, np.ndarray]:
    """Return each source's tokens [sentences], without EOS, and its mask [sentences, layers]."""
    lines = read_sources(data, split, pair, translator.splits_words)
    batches = list(translator.source_batches(lines, pair))
    if not batches:
        raise UserError(f"{data.folder} has no sentence in its split '{split}' of {pair}")
    lengths = np.array([len(tokens) for batch in batches for tokens in batch])
    return lengths, np.concatenate([engine.decoder_masks(batch, pair) for batch in batches])


def _use(lengths: np.ndarray, masks: np.ndarray) -> Use:
    return Use(
        shortest=int(lengths.min()),
        longest=int(lengths.max()),
        sentences=len(masks),
        mean_depth=float(masks.sum(1).mean()),
        masks=len(np.unique(masks, axis=0)),
        shares=masks.mean(0).tolist(),
    )
