"""The steps of an export: average, choose the layers, prune, write, check."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fairseq_ext.checkpoints.averaging import average
from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.preprocessing import carry_over
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.data.vocabulary_map import vocabulary_map
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats import exported
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.formats.exported import ExportedFrom, ExportManifest
from fairseq_ext.formats.folders import replacing
from fairseq_ext.methods.generated import generators_of
from fairseq_ext.models.base import DeepModel, stacks_of
from fairseq_ext.models.transformer import DeepTransformer
from fairseq_ext.serving.ctranslate2_engine import VOCABULARY_MAP, CTranslate2Engine
from fairseq_ext.serving.departures import ctranslate2_departures
from fairseq_ext.serving.depth import footprint
from fairseq_ext.serving.export import pruning
from fairseq_ext.serving.export.card import card, snippet_section, weights_card
from fairseq_ext.serving.export.fairseq_format import open_as_fairseq_does
from fairseq_ext.serving.export.formats import CTRANSLATE2, FAIRSEQ, FORMATS, HUGGINGFACE
from fairseq_ext.serving.export.layers import choose_layers
from fairseq_ext.serving.export.options import ExportOptions
from fairseq_ext.serving.export.record import PlainModel
from fairseq_ext.serving.export.verification import verify, verify_masked
from fairseq_ext.serving.export.vocabulary import choose_pairs, trim
from fairseq_ext.serving.export.whole import write_whole
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.surgery.obstacles import beyond_stock_sizes, flags_beyond_stock
from fairseq_ext.text.languages import Pair
from fairseq_ext.version import __version__

logger = logging.getLogger(__name__)


def write_export(models: list[Path], out: Path, options: ExportOptions) -> ExportManifest:
    checkpoints = [Checkpoint(find_checkpoint(path)) for path in models]
    inputs = [each.path for each in checkpoints]
    inputs += [options.subword_model] if options.subword_model else []
    with replacing(out, exported.MANIFEST, exported.VERSION, inputs) as folder:
        trained = _open(checkpoints, options)
        description = trained.description
        carry_over(checkpoints[0], description, options.subword_model)
        manifest = new_manifest(trained, checkpoints, options)
        translates = isinstance(trained.model, DeepTransformer) and not options.compact
        if translates or (options.format == HUGGINGFACE and isinstance(trained.model, DeepModel)):
            snippet = _write_pruned(trained, checkpoints, folder, options, manifest)
            splitters = description.subword_model is not None, bool(description.bpe_codes)
            text = card(manifest, *splitters) if translates else weights_card(manifest)
            text += snippet_section(manifest, snippet)
        else:
            _write_other(trained, checkpoints, folder, options, manifest)
            text = weights_card(manifest)
        (folder / exported.CARD).write_text(text, encoding="utf-8")
        exported.write_export_manifest(folder, manifest)
    return manifest


def new_manifest(
    trained: TrainedModel, checkpoints: list[Checkpoint], options: ExportOptions
) -> ExportManifest:
    manifest = ExportManifest(
        format=options.format,
        quantize=options.quantize,
        stock=False,
        pairs=list(map(str, trained.description.pairs)),
        origin=[ExportedFrom(file=each.path.name, updates=each.updates) for each in checkpoints],
        fairseq_ext=__version__,
    )
    if trained.description.moses is not None:
        manifest["moses"] = trained.description.moses
    if trained.description.beam is not None:
        manifest["beam"] = trained.description.beam
    if options.rounds_to is not None:
        manifest["dtype"] = options.rounds_to
    if trained.description.framing is not None:
        manifest["framing"] = trained.description.framing
    return manifest


def _open(checkpoints: list[Checkpoint], options: ExportOptions) -> TrainedModel:
    if not options.compact:
        return average(checkpoints, options.pair, options.data_bins)
    if len(checkpoints) > 1:
        raise UserError("--compact takes one checkpoint: pools with other alignments have no mean")
    trained = TrainedModel.from_checkpoint(checkpoints[0])
    if not generators_of(trained.model):
        raise UserError(f"--compact needs a model trained with --muir, not {checkpoints[0].path}")
    return trained


def _write_other(
    trained: TrainedModel,
    checkpoints: list[Checkpoint],
    folder: Path,
    options: ExportOptions,
    manifest: ExportManifest,
) -> None:
    """Write a model that is not a translating Transformer. A language model can lose layers."""
    if options.separates_pairs or (options.prunes and not isinstance(trained.model, DeepModel)):
        raise UserError(
            "--pair, --format and the depths need a Transformer that translates, and this is "
            f"--arch {trained.args.arch} of --task {trained.description.task}"
        )
    changed_flags = {}
    if options.changes_layers:
        pairs = trained.description.pairs or [trained.description.any_pair()]
        choose_layers(trained, checkpoints, pairs, options)
        pruned = pruning.prune_unused(trained, keep_trained_depths=False)
        changed_flags = {name: value for name, value in pruned.flags.items() if name != "arch"}
        flags = trained.flags | changed_flags
        trained = TrainedModel.build(pruned.description, flags, pruned.weights)
    if options.trim_vocabulary is not None:
        if not isinstance(trained.model, DeepModel):
            raise UserError(f"--trim-vocabulary needs our Transformer, not {trained.args.arch}")
        trim(trained, options.trim_vocabulary, trained.description.pairs)
    write_whole(trained, checkpoints[-1], folder, manifest, changed_flags)


def _write_pruned(
    trained: TrainedModel,
    checkpoints: list[Checkpoint],
    folder: Path,
    options: ExportOptions,
    manifest: ExportManifest,
) -> str | None:
    """Return a program that uses what was written without fairseq-ext, if there can be one."""
    named = choose_pairs(trained, options)
    pairs = _shape(trained, checkpoints, named, options, manifest)
    kind, data = FORMATS[options.format], [*options.data_bins, checkpoints[0].data_bin][0]
    if options.format != HUGGINGFACE:  # whose tokeniser has files of its own
        exported.write_vocabulary(folder, replace(trained.description, pairs=named))
    if options.format == CTRANSLATE2:
        for departure in ctranslate2_departures(trained.description.search):
            logger.warning("%s", departure)
    rounding, snippets = options.quantize or options.rounds_to, []
    for model in _plain_models(trained, named, options, manifest):
        if trained.description.task != TRANSLATION:
            verify_masked(trained, model.build(), model.description.any_pair())
        elif rounding or options.format == HUGGINGFACE:  # whose checks could miss a pruning fault
            source, unrounded = (FairseqEngine(each, "cpu") for each in (trained, model.build()))
            verify(source, unrounded, model.description.any_pair(), data, quantize=None)
        kind.writer().write_model(model, folder, manifest)
        if options.vocabulary_map is not None:
            manifest["has_map"], sample = True, DataBin(options.vocabulary_map)
            text = vocabulary_map(model.description, sample, model.description.pairs)
            (model.folder_in(folder, manifest) / VOCABULARY_MAP).write_text(text, encoding="utf-8")
        snippets.append(kind.writer().snippet(model, manifest))
    if options.format != HUGGINGFACE:  # which transformers itself has checked
        source = FairseqEngine(trained, "cpu")
        written = (
            open_as_fairseq_does(folder, "cpu")
            if options.format == FAIRSEQ
            else CTranslate2Engine(folder, manifest, "cpu")
        )
        manifest["gaps"] = {str(p): verify(source, written, p, data, rounding) for p in pairs}
    return snippets[0]


def _shape(
    trained: TrainedModel,
    checkpoints: list[Checkpoint],
    named: list[Pair],
    options: ExportOptions,
    manifest: ExportManifest,
) -> list[Pair]:
    """Give `trained` its layers and its words, and return the pairs that stand for it."""
    pairs = named or [trained.description.any_pair()]
    manifest["trained_depths"] = {n: len(s.layers) for n, s in stacks_of(trained.model).items()}
    untrained = choose_layers(trained, checkpoints, pairs, options)
    refuse("cannot export this model", dict.fromkeys(obstacles(trained, named, options)))
    if options.trim_vocabulary is not None:
        trim(trained, options.trim_vocabulary, named)
    if trained.description.framing is not None:
        manifest["framing"] = trained.description.framing

    footprints = {str(pair): footprint(trained.model, pair) for pair in pairs}
    manifest["pairs"] = list(map(str, named))
    manifest["depths"] = {pair: each.depths for pair, each in footprints.items()}
    manifest["parameters"] = {pair: each.parameters for pair, each in footprints.items()}
    if trained.description.task == TRANSLATION:
        manifest["max_positions"] = list(trained.model.max_positions())
    else:
        manifest["task"], manifest["compact"] = trained.description.task, False
    if untrained:
        manifest["untrained"] = list(map(str, untrained))
    return pairs


def obstacles(trained: TrainedModel, pairs: list[Pair], options: ExportOptions) -> Iterator[str]:
    yield from FORMATS[options.format].writer().obstacles(trained)
    if options.separates_pairs and not pairs and pruning.needs_folding(trained.description):
        yield "this model needs a copy for each pair, and names none: choose one with --pair"
    for pair in pairs if options.separates_pairs else ():
        yield from pruning.obstacles_to_pruning(trained, pair)


def _plain_models(
    trained: TrainedModel, pairs: list[Pair], options: ExportOptions, manifest: ExportManifest
) -> Iterator[PlainModel]:
    if not options.separates_pairs:
        yield pruning.prune_unused(trained, keep_trained_depths=not options.changes_layers)
        return
    if methods := flags_beyond_stock(trained.model):
        logger.warning("fairseq has no %s, so this export needs the plugin", " or ".join(methods))
    if options.format == FAIRSEQ and (sizes := next(beyond_stock_sizes(trained.model), None)):
        logger.warning("fairseq has no %s, so this export may need the plugin", sizes)
    if len(pairs) != 1 and pruning.can_share_one_model(trained, pairs):
        manifest["one_model"] = True
        model = pruning.prune_to_pair(
            trained, pairs[0] if pairs else trained.description.any_pair()
        )
        yield model._replace(description=replace(model.description, pairs=pairs))
        return
    for pair in pairs:
        yield pruning.prune_to_pair(trained, pair)
