"""What an export of ours knows about its model that the files of transformers cannot say."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.exported import ExportManifest, read_export
from fairseq_ext.text.framing import EOS, SOURCE, TARGET
from fairseq_ext.text.languages import Pair

CONFIG = "config.json"


def manifest_of(folder: Path) -> ExportManifest | None:
    """Find the manifest of the export that `folder` is, or of which it holds one pair."""
    folder = folder.resolve()
    if (manifest := read_export(folder)) is not None:
        return manifest
    with suppress(UserError):  # a file of that name beside someone's model need not be ours
        whole = read_export(folder.parent)
        if whole is not None and folder.name in whole.get("pairs", ()):
            return whole | {"pairs": [folder.name]}
    return None


def require_one_model(folder: Path) -> None:
    """Refuse an export that has a subfolder for each pair, and name those."""
    models = sorted(str(path.parent) for path in folder.glob(f"*/{CONFIG}"))
    if models and not (folder / CONFIG).is_file() and read_export(folder) is not None:
        raise UserError(
            f"{folder} holds a model of transformers for each pair; "
            f"give fairseq-ext convert one of {', '.join(models)}"
        )


def as_exported(found: Description, manifest: ExportManifest) -> Description:
    """Give a description that was read from transformers' files the export's pairs and tags."""
    framing = manifest.get("framing")
    if framing is not None:
        framing = framing.copy()
        for place in ("source_end", "decoder_start"):
            if framing[place] in (SOURCE, TARGET):  # the export put that tag in the row of EOS
                framing[place] = EOS
        if found.framing and "special_ids" in found.framing:  # trimming may have moved them
            framing["special_ids"] = found.framing["special_ids"]
    return replace(found, pairs=list(map(Pair.parse, manifest["pairs"])), framing=framing)
