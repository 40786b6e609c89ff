"""The one record of a model that every format is written from."""

from pathlib import Path
from typing import NamedTuple

from fairseq_ext.checkpoints.trained import StateDict, TrainedModel
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.models.transformer import MODEL_NAME


class PlainModel(NamedTuple):
    """A Transformer's vocabulary, flags and weights, under fairseq's names for them."""

    description: Description
    flags: dict[str, object]
    weights: StateDict

    @property
    def is_stock(self) -> bool:
        return self.flags["arch"] != MODEL_NAME

    def folder_in(self, export: Path, manifest: ExportManifest) -> Path:
        """A model that serves all pairs lies in the export itself, and any other in a subfolder."""
        is_alone = len(manifest["pairs"]) <= 1 or manifest.get("one_model")
        return export if is_alone else export / str(self.description.pairs[0])

    def build(self) -> TrainedModel:
        """Build it from our own modules, which compute the same as the stock ones."""
        return TrainedModel.build(self.description, self.flags | {"arch": MODEL_NAME}, self.weights)
