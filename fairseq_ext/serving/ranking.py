"""Ranks the layers of a stack without gates, by removing the least missed one again and again."""

import logging
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from omegaconf import OmegaConf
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
from fairseq_ext.tasks.language_modeling import ExtLanguageModelingTask

logger = logging.getLogger(__name__)

_SENTENCES = 256  # shared among the pairs, since L layers cost L^2 / 2 passes over them
_LEAST_OF_A_PAIR = 16
_BATCH_SIZE = 32
_BLOCK_TOKENS = 8192  # about as much text as that many sentences

Batch = tuple[list[Tokens], list[Tokens], Pair]


def rank_layers(
    trained: TrainedModel,
    data_bins: Iterable[Path],
    name: str,
    least: int = 1,
    task_flags: Namespace | None = None,
) -> list[int]:
    """List the layers of the stack `name`, the most missed first, for all pairs together.

    The validation set comes from the first of `data_bins` that exists. The search stops when
    `least` layers are left, so those come in no particular order. A language model needs the
    `task_flags` of its training, which say how text is cut into blocks.
    """
    folder = next((each for each in data_bins if each.is_dir()), None)
    if folder and trained.description.task == TRANSLATION:
        validation_loss = _translation_loss(trained, folder)
    elif folder and task_flags and isinstance(trained.task, ExtLanguageModelingTask):
        validation_loss = _language_model_loss(trained, folder, task_flags)
    else:
        raise UserError(
            f"the {name} was trained with neither gates nor LayerDrop, so its layers must be "
            "ranked on a validation set. Give fairseq-ext export the data-bin "
            "with --data, or the layers with --keep-layers"
        )
    stack = stacks_of(trained.model)[name]
    layers = stack.layers
    kept, removed = list(range(len(layers))), []

    def loss_without(candidate: int) -> float:
        stack.layers = nn.ModuleList(layers[index] for index in kept if index != candidate)
        return validation_loss()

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


def _translation_loss(trained: TrainedModel, folder: Path) -> Callable[[], float]:
    engine = FairseqEngine(trained, next(trained.model.parameters()).device.type)
    batches = _batches(trained, DataBin(folder))

    def loss() -> float:
        scores = [score for batch in batches for row in engine.score(*batch) for score in row]
        return -sum(scores) / len(scores)

    return loss


def _language_model_loss(
    trained: TrainedModel, folder: Path, task_flags: Namespace
) -> Callable[[], float]:
    """Evenly spaced blocks are drawn, and masked if at all, once, so that losses compare."""
    cfg = OmegaConf.create(vars(task_flags) | {"data": str(folder)})
    task, model = type(trained.task)(cfg, trained.description), trained.model
    blocks, pad = task.make_dataset("valid", 1, False), task.target_dictionary.pad()
    blocks.set_epoch(1)
    step = max(int(blocks.sizes.sum()) // _BLOCK_TOKENS, 1)
    batches = [blocks.collater([blocks[index]]) for index in range(0, len(blocks), step)]

    @torch.no_grad()
    def loss() -> float:
        total = 0.0
        for batch in batches:
            output = model(batch["net_input"]["src_tokens"])
            log_probs = model.get_normalized_probs(output, log_probs=True)[0]
            total += nn.functional.nll_loss(
                log_probs, batch["target"][0], ignore_index=pad, reduction="sum"
            ).item()
        return total / sum(batch["ntokens"] for batch in batches)

    return loss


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
