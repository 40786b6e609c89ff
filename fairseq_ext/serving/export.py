"""Checkpoints to a folder that holds all that translation needs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_ext.data.checkpoints import Checkpoint
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats import exported
from fairseq_ext.formats.folders import replacing, write_manifest
from fairseq_ext.formats.languages import Pair
from fairseq_ext.models.base import gates_by
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.transformer import MODEL_NAME, DeepTransformer
from fairseq_ext.serving import ctranslate2_export, pruning
from fairseq_ext.serving.averaging import average
from fairseq_ext.serving.card import card
from fairseq_ext.serving.ctranslate2_engine import CTranslate2Engine, model_folder
from fairseq_ext.serving.depth import open_layers, set_depth
from fairseq_ext.serving.engine import Engine
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.serving.models import find_checkpoint, require_translation, save_checkpoint
from fairseq_ext.serving.verification import verify
from fairseq_ext.tasks.trained import TrainedModel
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

    def conflicts(self) -> Iterator[str]:
        if self.format not in ("fairseq", "ctranslate2"):
            yield f"--format is fairseq or ctranslate2, not {self.format}"
        if self.quantize not in (None, *ctranslate2_export.QUANTISATIONS):
            yield f"--quantize is int8, not {self.quantize}"
        if self.quantize and self.format != "ctranslate2":
            yield "--quantize needs --format ctranslate2"


def export(models: list[Path], out: Path, options: ExportOptions | None = None) -> dict[str, Any]:
    """Return the manifest. An earlier export at `out` stays until this one has passed its check."""
    options = options or ExportOptions()
    refuse("cannot export with these flags", options.conflicts())
    checkpoints = [Checkpoint(find_checkpoint(path)) for path in models]
    trained = average(checkpoints)
    require_translation(trained)
    if not isinstance(trained.model, DeepTransformer):
        raise UserError(f"export knows Transformers only, and this is --arch {trained.args.arch}")
    stacks = {name: getattr(trained.model, name) for name in STACKS}
    trained_depths = {name: len(stack.layers) for name, stack in stacks.items()}
    set_depth(trained, options.depth, {s: getattr(options, f"{s}_depth") for s in STACKS})
    pairs = trained.description.pairs
    if options.pair is not None:
        pairs = trained.description.find_pairs(*options.pair, gates_by(trained.model))
    refuse("cannot export this model", dict.fromkeys(_obstacles(trained, pairs, options)))

    source = FairseqEngine(trained, "cpu")
    manifest: dict[str, Any] = {
        "format": options.format,
        "quantize": options.quantize,
        "stock": False,
        "pairs": list(map(str, pairs)),
        "depths": {
            str(pair): {name: len(open_layers(stack, pair)) for name, stack in stacks.items()}
            for pair in pairs
        },
        "trained_depths": trained_depths,
        "max_positions": list(trained.model.max_positions()),
        "origin": [{"file": each.path.name, "updates": each.updates} for each in checkpoints],
        "fairseq_ext": __version__,
    }
    with replacing(out, exported.MANIFEST, exported.VERSION) as folder:
        exported.write_vocabulary(folder, replace(trained.description, pairs=pairs))
        write = _write_fairseq if options.format == "fairseq" else _write_ctranslate2
        written = write(trained, pairs, options, folder, manifest)
        data = checkpoints[0].data_bin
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
