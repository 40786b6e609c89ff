"""Checks an export against the model that it was made from."""

import random
from pathlib import Path

import torch

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import SPECIAL_SYMBOLS
from fairseq_ext.serving.engine import Engine, SearchSettings, Tokens
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import open_subwords

_SENTENCES = 8
_MAX_TOKENS = 20
# Nats a token. Rounding to 8 bits moves a score by hundredths; a wrong layer or token by far more.
_TOLERANCE = {None: 1e-3, "int8": 0.25, "float16": 0.1, "bfloat16": 0.25}


def verify(source: Engine, export: Engine, pair: Pair, data: Path, quantize: str | None) -> float:
    """Have both engines score a few translations, and return their mean gap in nats a token.

    `quantize` names the type to which the export's weights were rounded, if they were.
    """
    sentences = _sentences(source, pair, data)
    translations = source.decode(
        sentences, pair, SearchSettings(beam=1, length_penalty=1.0, max_length=_MAX_TOKENS)
    )
    if not all(translations):
        raise UserError("the model's scores are not numbers: its training diverged")
    targets = [found[0][0] for found in translations]
    expected, actual = (engine.score(sentences, targets, pair) for engine in (source, export))
    gaps = [
        abs(a - b)
        for rows in zip(expected, actual, strict=True)
        for a, b in zip(*rows, strict=True)
    ]
    gap = sum(gaps) / len(gaps)
    if not gap <= _TOLERANCE[quantize]:
        advice = "this is a bug in fairseq-ext"
        if quantize is not None:
            advice = f"export without {'--quantize' if quantize == 'int8' else '--dtype'}"
        raise UserError(
            f"the export of {pair} differs from its source by {gap:.3g} nats a token, above "
            f"{_TOLERANCE[quantize]}, so nothing was written; {advice}"
        )
    return gap


@torch.no_grad()
def verify_masked(source: TrainedModel, pruned: TrainedModel, pair: Pair) -> None:
    """Have both masked models predict a block of random words."""
    words = range(len(SPECIAL_SYMBOLS), len(source.description.source_words))
    tokens = torch.tensor([random.Random(0).choices(words, k=_MAX_TOKENS)])
    expected, actual = source.model(tokens, pairs=[str(pair)])[0], pruned.model(tokens)[0]
    if not (expected - actual).abs().mean() <= _TOLERANCE[None]:
        raise UserError("pruning changed the model's scores, or they are not numbers")


def _sentences(source: Engine, pair: Pair, data: Path) -> list[Tokens]:
    """Take validation sentences while the training data-bin is there, or else random words."""
    description, limit = source.description, min(_MAX_TOKENS, source.max_source_tokens)
    try:
        lines = DataBin(data).raw_text("valid", pair, pair.source)
    except UserError:
        lines = None
    if lines and description.subword_model is not None:
        subwords = open_subwords(description.subword_model)
        return [subwords.split(line)[:limit] for line in lines[:_SENTENCES]]
    words, rng = description.source_words[4:], random.Random(0)
    return [rng.choices(words, k=min(3 + extra, limit)) for extra in range(_SENTENCES)]
