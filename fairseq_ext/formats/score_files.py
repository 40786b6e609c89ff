"""The names of the files in a scores folder, and which of them ``evaluate --save`` wrote."""

import json
from collections.abc import Iterable
from pathlib import Path
from string import digits

from fairseq_ext.formats.folders import require_replaceable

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
    return next(filter(_is_ours, paths), None) or next(beside_texts, None)


def require_room(folder: Path, split: str, names: Iterable[str]) -> list[str]:
    """Refuse to write `names` over a user's files. Return the texts that are then ours."""
    manifest, names = folder / f"{split}.json", set(names)
    require_replaceable(manifest, _is_ours)
    ours = _texts_of(manifest) if manifest.exists() else set()
    for name in sorted(names):
        require_replaceable(folder / name, lambda path: path.name in ours)
    return sorted(names | {name for name in ours if (folder / name).exists()})


def saved_in(folder: Path) -> list[Path]:
    """List the files of every split whose scores we saved in `folder`."""
    manifests = [path for path in folder.glob("*.json") if _is_ours(path)]
    texts = (folder / name for manifest in manifests for name in _texts_of(manifest))
    return manifests + [path for path in texts if path.is_file()]


def _is_ours(manifest: Path) -> bool:
    try:
        stored = json.loads(manifest.read_bytes())
    except ValueError:
        return False
    return isinstance(stored, dict) and stored.keys() >= {"format_version", "split", "signatures"}


def _texts_of(manifest: Path) -> set[str]:
    if (listed := json.loads(manifest.read_bytes()).get("files")) is not None:
        return set(listed)
    # The first release listed no files, and left those of earlier pairs. It wrote whole sets.
    split, folder = manifest.stem, manifest.parent
    pairs = [path.stem.removeprefix(f"{split}.") for path in folder.glob(f"{split}.*.src")]
    groups = (
        {text_name(split, pair, kind) for kind in kinds(tokenised)}
        for pair in pairs
        for tokenised in (False, True)
    )
    whole = (group for group in groups if all((folder / name).is_file() for name in group))
    return {name for group in whole for name in group}
