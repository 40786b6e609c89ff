"""Turns checkpoints into a folder that holds all that translation needs.

`pruning` makes a plain record of the model, each ``*_format`` module writes such records, and
`formats` is the table of those modules.
"""

from pathlib import Path

from fairseq_ext.errors import refuse
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.serving.export.options import ExportOptions

__all__ = ["ExportOptions", "export"]


def export(models: list[Path], out: Path, options: ExportOptions | None = None) -> ExportManifest:
    """Export the average of `models`, and return the manifest.

    An earlier export at `out` stays until this one has passed its check.
    """
    options = options or ExportOptions()
    refuse("cannot export with these flags", options.conflicts())

    from fairseq_ext.serving.export.writing import write_export  # loads torch

    return write_export(models, out, options)
