"""A RAW folder that ``fairseq-ext extract`` wrote, and that so describes itself."""

from pathlib import Path
from typing import Any

from fairseq_ext.formats.folders import read_manifest

VERSION = 1
MANIFEST = "corpus.json"


def read_extracted(raw: Path) -> dict[str, Any]:
    """Its ``pairs``, and whether it is ``tokenised``. Empty for any other folder."""
    return read_manifest(raw / MANIFEST, VERSION) if (raw / MANIFEST).is_file() else {}
