"""The table of export formats. A new format is one module, and one row here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from fairseq_ext.errors import UserError
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.serving.ctranslate2_engine import CTranslate2Engine
from fairseq_ext.serving.engine import Engine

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
    engine: Callable[[Path, ExportManifest, str | None], Engine]
    """This opens an export on a device, for its check against the source and for its users."""
    has_gates: bool = False
    """With gates one model can serve several pairs; without, each pair gets its own."""
    quantisations: tuple[str, ...] = ()

    def writer(self) -> FormatWriter:
        return cast(FormatWriter, import_module(f"{__package__}.{self.module}"))


def _stock_engine(folder: Path, manifest: ExportManifest, device: str | None) -> Engine:
    from fairseq_ext.serving.export.fairseq_format import open_as_fairseq_does

    return open_as_fairseq_does(folder, device)


def _converted_engine(folder: Path, manifest: ExportManifest, device: str | None) -> Engine:
    from fairseq_ext.serving.converting import open_hugging_face_export

    return open_hugging_face_export(folder, manifest, device)


FAIRSEQ, CTRANSLATE2, HUGGINGFACE = "fairseq", "ctranslate2", "huggingface"
FORMATS = {
    FAIRSEQ: ExportFormat(module="fairseq_format", engine=_stock_engine, has_gates=True),
    CTRANSLATE2: ExportFormat(
        module="ctranslate2_format", engine=CTranslate2Engine, quantisations=("int8",)
    ),
    HUGGINGFACE: ExportFormat(module="huggingface_format", engine=_converted_engine),
}


def find_format(name: str) -> ExportFormat:
    if name not in FORMATS:
        raise UserError(f"this release cannot open an export of format {name}; upgrade fairseq-ext")
    return FORMATS[name]
