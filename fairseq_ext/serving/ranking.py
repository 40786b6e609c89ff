"""Ranks the layers of a stack without gates, by removing the least missed one again and again."""

import logging
from collections.abc import Iterable
from pathlib import Path

from torch import nn

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.data.pairs import load_bitext
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.formats.languages import Pair
from fairseq_ext.models.base import stacks_of
from fairseq_ext.serving.engine import Tokens
from fairseq_ext.serving.fairseq_engine import FairseqEngine

logger = logging.getLogger(__name__)

_SENTENCES = 256  # shared among the pairs, since L layers cost L^2 / 2 passes over them
_LEAST_OF_A_PAIR = 16
_BATCH_SIZE = 32

Batch = tuple[list[Tokens], list[Tokens], Pair]


def rank_layers(
    trained: TrainedModel, data_bins: Iterable[Path], name: str, least: int = 1
) -> list[int]:
    """List the layers of the stack `name`, the most missed first, for all pairs together.

    The validation set comes from the first of `data_bins` that exists. The search stops when
    `least` layers are left, so those come in no particular order.
    """
    folder = next((each for each in data_bins if each.is_dir()), None)
    if folder is None or trained.description.task != TRANSLATION:
        raise UserError(
            f"the {name} was trained with neither gates nor LayerDrop, so its layers must be "
            "ranked on a validation set of translations. Give fairseq-ext export the data-bin "
            "with --data, or the layers with --keep-layers"
        )
    stack = stacks_of(trained.model)[name]
    engine = FairseqEngine(trained, next(trained.model.parameters()).device.type)
    batches, layers = _batches(trained, DataBin(folder)), stack.layers
    kept, removed = list(range(len(layers))), []

    def loss_without(candidate: int) -> float:
        stack.layers = nn.ModuleList(layers[index] for index in kept if index != candidate)
        scores = [score for batch in batches for row in engine.score(*batch) for score in row]
        return -sum(scores) / len(scores)

    try:
        while len(kept) > least:
            loss, layer = min((loss_without(index), index) for index in kept)
            kept.remove(layer)
            removed.append(layer)
            listed = ",".join(map(str, kept))
            logger.info("%s layers %s: validation loss %.3f nats a token", name, listed, loss)
    finally:
        stack.layers = layers
    return kept + removed[::-1]


def _batches(trained: TrainedModel, data: DataBin) -> list[Batch]:
    pairs = [p for p in trained.description.pairs if {p, p.reversed()} & set(data.pairs)]
    source, target = trained.task.dictionaries
    most_source, most_target = trained.model.max_positions()
    batches = []
    for pair in pairs:
        text = load_bitext(data.folder, "valid", pair, (source, target))
        if text.target is None:
            continue
        count = min(len(text.source), max(_SENTENCES // len(pairs), _LEAST_OF_A_PAIR))
        lines = (index * len(text.source) // count for index in range(count))
        rows = [(text.source[line][:-1], text.target[line][:-1]) for line in lines]
        rows = [row for row in rows if len(row[0]) < most_source and len(row[1]) < most_target]
        rows.sort(key=lambda row: len(row[1]))
        for start in range(0, len(rows), _BATCH_SIZE):
            chunk = rows[start : start + _BATCH_SIZE]
            sources = [[source[i] for i in row[0].tolist()] for row in chunk]
            targets = [[target[i] for i in row[1].tolist()] for row in chunk]
            batches.append((sources, targets, pair))
    if not batches:
        raise UserError(f"{data.folder} has no validation set for this model's pairs to rank on")
    return batches
