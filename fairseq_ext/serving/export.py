"""Checkpoints to a folder that holds all that translation needs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_ext.checkpoints.averaging import average
from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.saving import save_checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats import exported
from fairseq_ext.formats.folders import replacing, write_manifest
from fairseq_ext.formats.languages import Pair
from fairseq_ext.models.base import gates_by
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.transformer import MODEL_NAME, DeepTransformer
from fairseq_ext.serving import ctranslate2_export, pruning
from fairseq_ext.serving.card import card
from fairseq_ext.serving.ctranslate2_engine import CTranslate2Engine, model_folder
from fairseq_ext.serving.depth import set_depth
from fairseq_ext.serving.engine import Engine
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.serving.verification import verify
from fairseq_ext.serving.weights_export import export_weights
from fairseq_ext.version import __version__

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportOptions:
    pair: Pair | None = None
    format: str = "fairseq"
    quantize: str | None = None
    depth: int | None = None
    encoder_depth: int | None = None
    decoder_depth: int | None = None
    compact: bool = False

    @property
    def prunes(self) -> bool:
        return replace(self, compact=False) != ExportOptions()

    def conflicts(self) -> Iterator[str]:
        if self.format not in ("fairseq", "ctranslate2"):
            yield f"--format is fairseq or ctranslate2, not {self.format}"
        if self.quantize not in (None, *ctranslate2_export.QUANTISATIONS):
            yield f"--quantize is int8, not {self.quantize}"
        if self.quantize and self.format != "ctranslate2":
            yield "--quantize needs --format ctranslate2"
        if self.compact and self.prunes:
            yield "--compact keeps the whole pool, so it takes no --pair, --format or depth"


def export(models: list[Path], out: Path, options: ExportOptions | None = None) -> dict[str, Any]:
    """Return the manifest. An earlier export at `out` stays until this one has passed its check."""
    options = options or ExportOptions()
    refuse("cannot export with these flags", options.conflicts())
    checkpoints = [Checkpoint(find_checkpoint(path)) for path in models]
    trained = _with_pool(checkpoints) if options.compact else average(checkpoints, options.pair)
    manifest: dict[str, Any] = {
        "format": options.format,
        "quantize": options.quantize,
        "stock": False,
        "pairs": list(map(str, trained.description.pairs)),
        "origin": [{"file": each.path.name, "updates": each.updates} for each in checkpoints],
        "fairseq_ext": __version__,
    }
    if isinstance(trained.model, DeepTransformer) and not options.compact:
        return _export_pruned(trained, checkpoints[0].data_bin, out, options, manifest)
    if options.prunes:
        raise UserError(
            "--pair, --format and the depths need a Transformer that translates, and this is "
            f"--arch {trained.args.arch} of --task {trained.description.task}"
        )
    return export_weights(trained, checkpoints[-1], out, manifest)


def _with_pool(checkpoints: list[Checkpoint]) -> TrainedModel:
    if len(checkpoints) > 1:
        raise UserError("--compact takes one checkpoint: pools with other alignments have no mean")
    trained = TrainedModel.from_checkpoint(checkpoints[0])
    if trained.description.muir is None:
        raise UserError(f"--compact needs a model trained with --muir, not {checkpoints[0].path}")
    return trained


def _export_pruned(
    trained: TrainedModel, data: Path, out: Path, options: ExportOptions, manifest: dict[str, Any]
) -> dict[str, Any]:
    stacks = {name: getattr(trained.model, name) for name in STACKS}
    trained_depths = {name: len(stack.layers) for name, stack in stacks.items()}
    set_depth(trained, options.depth, {s: getattr(options, f"{s}_depth") for s in STACKS})
    pairs = trained.description.pairs
    if options.pair is not None:
        pairs = trained.description.find_pairs(*options.pair, gates_by(trained.model))
    refuse("cannot export this model", dict.fromkeys(_obstacles(trained, pairs, options)))

    source = FairseqEngine(trained, "cpu")
    footprints = {str(pair): source.footprint(pair) for pair in pairs}
    manifest |= {
        "pairs": list(map(str, pairs)),
        "depths": {pair: each.depths for pair, each in footprints.items()},
        "parameters": {pair: each.parameters for pair, each in footprints.items()},
        "trained_depths": trained_depths,
        "max_positions": list(trained.model.max_positions()),
    }
    with replacing(out, exported.MANIFEST, exported.VERSION) as folder:
        exported.write_vocabulary(folder, replace(trained.description, pairs=pairs))
        write = _write_fairseq if options.format == "fairseq" else _write_ctranslate2
        written = write(trained, pairs, options, folder, manifest)
        manifest["gaps"] = {
            str(p): verify(source, written, p, data, options.quantize) for p in pairs
        }
        text = card(manifest, has_subwords=trained.description.subword_model is not None)
        (folder / exported.CARD).write_text(text, encoding="utf-8")
        write_manifest(folder / exported.MANIFEST, exported.VERSION, manifest)
    return manifest


def _obstacles(trained: TrainedModel, pairs: list[Pair], options: ExportOptions) -> Iterator[str]:
    if options.format == "ctranslate2":
        yield from ctranslate2_export.obstacles_to_ctranslate2(trained)
    if options.format == "ctranslate2" or options.pair is not None:
        for pair in pairs:
            yield from pruning.obstacles_to_pruning(trained, pair)


def _write_fairseq(
    trained: TrainedModel,
    pairs: list[Pair],
    options: ExportOptions,
    folder: Path,
    manifest: dict[str, Any],
) -> Engine:
    if options.pair is None:
        pruned = pruning.prune_unused(trained)
    else:
        pruned = pruning.prune_to_pair(trained, pairs[0])
    manifest["stock"] = pruned.args.arch != MODEL_NAME
    if options.pair is not None and not manifest["stock"]:
        methods = " or ".join(pruning.methods_beyond_stock(trained))
        logger.warning("fairseq has no %s, so this export needs the plugin", methods)
    path = folder / exported.CHECKPOINT
    save_checkpoint(path, *pruned, updates=max(each["updates"] for each in manifest["origin"]))
    return FairseqEngine(TrainedModel.from_checkpoint(Checkpoint(path), keep_stock=True), "cpu")


def _write_ctranslate2(
    trained: TrainedModel,
    pairs: list[Pair],
    options: ExportOptions,
    folder: Path,
    manifest: dict[str, Any],
) -> Engine:
    for pair in pairs:
        pruned = pruning.prune_to_pair(trained, pair)
        pruned.args.arch = MODEL_NAME
        ctranslate2_export.write_ctranslate2(
            TrainedModel.build(*pruned), model_folder(folder, pairs, pair), options.quantize
        )
    return CTranslate2Engine(folder, manifest, "cpu")
