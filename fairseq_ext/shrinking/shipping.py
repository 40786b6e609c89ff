"""Exports a model that is in memory, to the fastest engine that can run it."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fairseq_ext.checkpoints.saving import model_flags, save_checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError, without_warnings
from fairseq_ext.formats import databin, exported
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.serving.ctranslate2_engine import int8_overflows
from fairseq_ext.serving.export import ExportOptions, export
from fairseq_ext.serving.export.formats import CTRANSLATE2, FAIRSEQ
from fairseq_ext.shrinking.text import HeldOut

logger = logging.getLogger(__name__)

FASTEST_FIRST = ((CTRANSLATE2, "int8"), (CTRANSLATE2, None), (FAIRSEQ, None))


def ship(
    trained: TrainedModel,
    out: Path,
    checks: Sequence[HeldOut],
    updates: int = 0,
    formats: Sequence[tuple[str, str | None]] = FASTEST_FIRST,
) -> ExportManifest:
    """Export to the first of `formats` that passes its check, on the sentences of `checks`."""
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".saved.") as name:
        folder, flags = Path(name), model_flags(trained.flags, MODEL_NAME)
        checkpoint, description = folder / exported.CHECKPOINT, trained.description
        save_checkpoint(checkpoint, description, flags, trained.model.state_dict(), updates)
        exported.write_vocabulary(folder, description)
        for each in checks:
            path = databin.text_path(folder, "valid", each.pair, each.pair.source)
            path.parent.mkdir(exist_ok=True)
            path.write_text("".join(f"{line}\n" for line in each.sources), encoding="utf-8")
        *faster, last = (ExportOptions(format=f, quantize=q, data=folder) for f, q in formats)
        for options in faster:
            try:
                with without_warnings():
                    return export([checkpoint], out, options)
            except UserError as error:
                logger.info("Not in %s: %s", engine_name(options.format, options.quantize), error)
        with without_warnings():
            return export([checkpoint], out, last)


def engine_name(format: str, quantize: str | None) -> str:
    return f"CTranslate2 {quantize or 'float32'}" if format == CTRANSLATE2 else "torch"


def engine_of(members: list[Path]) -> str:
    """Name what runs the model on this processor, which may not be what it is stored as."""
    if (manifest := exported.read_export(members[0])) is None:
        return "torch"
    name = engine_name(manifest["format"], manifest["quantize"])
    return f"{name}, run in float32" if name.endswith("int8") and int8_overflows() else name
