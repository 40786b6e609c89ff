"""A RAW folder that ``fairseq-ext extract`` wrote, and that so describes itself."""

from pathlib import Path
from typing import TypedDict, cast

from fairseq_ext.formats.folders import read_manifest

VERSION = 1
MANIFEST = "corpus.json"


class Extracted(TypedDict, total=False):
    corpus: str
    pairs: list[str]
    tokenised: bool


def read_extracted(raw: Path) -> Extracted:
    """Return what an extracted folder says of itself, or nothing for any other RAW."""
    manifest = read_manifest(raw / MANIFEST, VERSION) if _is_manifest(raw / MANIFEST) else {}
    return cast(Extracted, manifest)


def _is_manifest(path: Path) -> bool:
    """Tell our manifest from a user's own corpus.json, which holds sentences."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"format_version"' in file.read(4096)
