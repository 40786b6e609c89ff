"""Opens the model that a user names, converting it first if it needs that."""

import logging
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.formats.digests import content_digest, file_digest, value_digest, visible_files
from fairseq_ext.formats.exported import read_export
from fairseq_ext.pretrained.own_exports import CONFIG
from fairseq_ext.serving.converting import convert_model
from fairseq_ext.serving.export.formats import CTRANSLATE2
from fairseq_ext.serving.loading import members_of
from fairseq_ext.steps import Step

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Original:
    name: str
    """This is what the user typed."""
    members: list[Path]
    """These are models that `load_translator` opens: one, or those of an ensemble."""
    digest: str
    """It changes with the content of the model, and not with its place."""

    @classmethod
    def open(cls, name: str, work: Path) -> "Original":
        """A conversion is kept in the folder `work`, for as long as its source is the same."""
        members = members_of(name)
        if len(members) == 1 and _needs_converting(members[0]):
            step = Step(work / "converted", ["convert"])
            if step.begin(model=name) is not None:
                logger.info("Converting %s", name)
                convert_model(name, step.result)
                step.finish()
            members = [step.result]
        return cls(name, members, value_digest(list(map(_digest, members))))

    @property
    def is_in_ctranslate2(self) -> bool:
        return _is_in_ctranslate2(self.members[0])


def _is_in_ctranslate2(path: Path) -> bool:
    manifest = read_export(path)
    return manifest is not None and manifest["format"] == CTRANSLATE2


def _needs_converting(path: Path) -> bool:
    if _is_in_ctranslate2(path):
        return False
    if not path.exists() or (path / CONFIG).is_file():  # what is not on disk is a name on the Hub
        return True
    return Checkpoint(find_checkpoint(path)).description() is None


def _digest(path: Path) -> str:
    if _is_in_ctranslate2(path):
        return content_digest(visible_files(path))
    return file_digest(find_checkpoint(path))
