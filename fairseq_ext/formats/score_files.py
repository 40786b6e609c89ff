"""The names of the files in a scores folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from string import digits

from fairseq_ext.formats.ownership import require_ours

_ENDINGS = {"hypotheses": "txt", "references": "ref", "sources": "src"}
_ENDINGS |= {"tokenised_hypotheses": "tok.txt", "tokenised_references": "tok.ref"}


def reference_kinds(count: int) -> list[str]:
    return ["references", *(f"references{number}" for number in range(2, count + 1))]


def kinds(tokenised: bool, references: int = 1) -> list[str]:
    """Return the kinds of text that are saved for a pair that has so many `references`."""
    targets = ["hypotheses", *reference_kinds(references)]
    return ["sources", *targets, *(f"tokenised_{kind}" for kind in targets if tokenised)]


def text_name(split: str, pair: str, kind: str) -> str:
    name = kind.rstrip(digits)
    return f"{split}.{pair}.{_ENDINGS[name]}{kind.removeprefix(name)}"


def find_manifest(folders: list[Path], split: str) -> Path | None:
    """Find our ``test.json``, or a damaged one beside our texts; pass over a user's own."""
    paths = [path for folder in folders if (path := folder / f"{split}.json").is_file()]
    beside_texts = (path for path in paths if any(path.parent.glob(f"{split}.*.ref")))
    return next(filter(_holds_scores, paths), None) or next(beside_texts, None)


def require_room(folder: Path, split: str, names: Iterable[str]) -> None:
    """Refuse to write the scores of `split`, or the texts in `names`, over a user's files."""
    for name in (f"{split}.json", *names):
        require_ours(folder / name)


def saved_in(folder: Path) -> list[Path]:
    """List the scores that are saved in `folder`, and the texts that they were computed from."""
    manifests = list(filter(_holds_scores, folder.glob("*.json")))
    texts = (
        folder / text_name(manifest.stem, pair, kind)
        for manifest in manifests
        for pair, scored in json.loads(manifest.read_bytes()).get("pairs", {}).items()
        for kind in kinds(True, scored.get("references", 1))
    )
    return manifests + list(filter(Path.is_file, texts))


def _holds_scores(path: Path) -> bool:
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(stored, dict) and stored.keys() >= {"format_version", "split", "signatures"}
