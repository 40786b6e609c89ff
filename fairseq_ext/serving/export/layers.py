"""Gives a model the layers that the flags of an export ask for."""

import logging
from collections.abc import Mapping
from functools import partial

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats.exported import CHECKPOINT, read_export
from fairseq_ext.formats.tradeoff import Tradeoff
from fairseq_ext.models.base import stacks_of
from fairseq_ext.serving.depth import keep_named_layers, set_depth
from fairseq_ext.serving.export.options import ExportOptions
from fairseq_ext.serving.ranking import rank_layers
from fairseq_ext.surgery.depths import adjustable_stacks, own_depth
from fairseq_ext.surgery.layers import open_layers
from fairseq_ext.text.languages import Pair, list_pairs

logger = logging.getLogger(__name__)


def choose_layers(
    trained: TrainedModel, checkpoints: list[Checkpoint], pairs: list[Pair], options: ExportOptions
) -> list[Pair]:
    """Change `trained` in place, and return those of `pairs` that were never trained so."""
    *_, last = stacks_of(trained.model)
    named = (("encoder", options.keep_encoder_layers), (last, options.keep_layers))
    untrained = keep_named_layers(trained, {n: kept for n, kept in named if kept}, pairs)

    depth: int | Mapping[Pair, int] | None = options.depth
    ranking = None
    if options.depths_from is not None:
        measured = Tradeoff.load(options.depths_from)
        depth, ranking = _chosen_depths(measured, pairs, options), measured.ranking
        _check_same_model(measured, trained, checkpoints, options)
    data_bins = [*options.data_bins, checkpoints[0].data_bin]
    rank = partial(rank_layers, trained, data_bins, task_flags=checkpoints[0].flags("task"))
    by_stack = {"encoder": options.encoder_depth, "decoder": options.decoder_depth}
    untrained += set_depth(
        trained, depth, by_stack, pairs, lambda name, least: ranking or rank(name, least)
    )
    untrained += _at_unequal_depths(trained, pairs)
    if not options.changes_layers:
        untrained += _untrained_in_the_source(checkpoints[0], pairs)
    return sorted(set(untrained))


def _at_unequal_depths(trained: TrainedModel, pairs: list[Pair]) -> list[Pair]:
    """Training runs each nested stack at the depth that goes with the last one's."""
    nested = [stacks_of(trained.model)[n] for n, g in trained.gates.items() if g.trained_depths]

    def is_untrained(pair: Pair) -> bool:
        depths = [len(open_layers(stack, pair)) for stack in nested]
        return depths != [own_depth(stack, depths[-1]) for stack in nested]

    found = list(filter(is_untrained, pairs))
    if found:
        logger.warning("the two stacks were never trained at unequal depths, so they may do worse")
    return found


def _untrained_in_the_source(source: Checkpoint, pairs: list[Pair]) -> list[Pair]:
    manifest = read_export(source.path.parent) if source.path.name == CHECKPOINT else None
    found = [pair for pair in pairs if manifest and str(pair) in manifest.get("untrained", ())]
    if found:
        logger.warning("%s has layers that were never trained together", source.path.parent)
    return found


def _chosen_depths(
    measured: Tradeoff, pairs: list[Pair], options: ExportOptions
) -> dict[Pair, int]:
    if missing := [pair for pair in pairs if str(pair) not in measured.choices]:
        raise UserError(
            f"--depths-from {options.depths_from} has no depth for {list_pairs(missing)}; run "
            "fairseq-ext tradeoff with --max-loss for every pair that is to be exported"
        )
    return {pair: measured.choices[str(pair)].depth for pair in pairs}


def _check_same_model(
    measured: Tradeoff, trained: TrainedModel, checkpoints: list[Checkpoint], options: ExportOptions
) -> None:
    layers = {name: len(stack.layers) for name, stack in adjustable_stacks(trained.model).items()}
    if measured.ranking is not None and measured.layers != layers:
        raise UserError(
            f"--depths-from {options.depths_from} ranks the layers of another model; "
            "run fairseq-ext tradeoff on this one"
        )
    if measured.updates not in [each.updates for each in checkpoints]:
        logger.warning(
            "the depths of %s were chosen for %s at update %d, which is not being exported",
            options.depths_from,
            measured.checkpoint,
            measured.updates,
        )
