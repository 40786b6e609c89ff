"""The format ``huggingface``: a folder that transformers loads, with its tokeniser."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.pretrained.to_transformers import family_for, to_transformers
from fairseq_ext.pretrained.usage import Usage
from fairseq_ext.serving.export.record import PlainModel
from fairseq_ext.serving.export.snippets import transformers_program
from fairseq_ext.surgery.obstacles import beyond_stock_sizes, flags_beyond_stock


def obstacles(trained: TrainedModel) -> Iterator[str]:
    description = trained.description
    if description.task != TRANSLATION and description.framing is None:
        yield "of language models, only a converted RoBERTa or XLM-R can go back to transformers"
        return
    for method in flags_beyond_stock(trained.model):
        yield f"transformers has no {method}"
    for sizes in beyond_stock_sizes(trained.model):
        yield f"transformers has no {sizes}"
    yield from family_for(description, trained.flags).export_obstacles(trained.flags, description)


def write_model(model: PlainModel, folder: Path, manifest: ExportManifest) -> None:
    """The written folder is loaded by transformers, and checked on each of its pairs."""
    gaps = to_transformers(model.build(), model.folder_in(folder, manifest), manifest.get("dtype"))
    manifest.setdefault("gaps", {}).update({str(pair): gap for pair, gap in gaps.items()})


def snippet(model: PlainModel, manifest: ExportManifest) -> str:
    description = model.description
    usage = Usage.of(family_for(description, model.flags), description, description.any_pair())
    return transformers_program(model, manifest, usage)
