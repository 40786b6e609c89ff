"""The table of export formats. Each has a module that writes it, and a row here."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from fairseq_ext.formats.exported import ExportManifest

if TYPE_CHECKING:
    from fairseq_ext.checkpoints.trained import TrainedModel
    from fairseq_ext.serving.export.record import PlainModel


class FormatWriter(Protocol):
    """The functions of a format's module."""

    def obstacles(self, trained: "TrainedModel") -> Iterator[str]:
        """Yield every reason why the format cannot express this model."""

    def write_model(self, model: "PlainModel", folder: Path, manifest: ExportManifest) -> None:
        """Add `model` to the export in `folder`, which already holds the vocabulary.

        A format that checks what it has written puts the gaps in the `manifest`.
        """

    def snippet(self, model: "PlainModel", manifest: ExportManifest) -> str | None:
        """Return a Python program that uses the export without fairseq-ext, if one can."""


@dataclass(frozen=True)
class ExportFormat:
    module: str
    """The format's module is imported late, so that flags are checked without waiting for torch."""
    has_gates: bool = False
    """With gates one model can serve several pairs; without, each pair gets its own."""
    quantisations: tuple[str, ...] = ()

    def writer(self) -> FormatWriter:
        return cast(FormatWriter, import_module(f"{__package__}.{self.module}"))


FAIRSEQ, CTRANSLATE2, HUGGINGFACE = "fairseq", "ctranslate2", "huggingface"
FORMATS = {
    FAIRSEQ: ExportFormat(module="fairseq_format", has_gates=True),
    CTRANSLATE2: ExportFormat(module="ctranslate2_format", quantisations=("int8",)),
    HUGGINGFACE: ExportFormat(module="huggingface_format"),
}
