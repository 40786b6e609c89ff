"""Writes the model's folder, with a card that has the Hub's metadata and the measured figures."""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from tabulate import tabulate

from fairseq_ext.formats import exported
from fairseq_ext.formats.folders import replacing
from fairseq_ext.formats.shrunk import SHRUNK, Shrunk
from fairseq_ext.serving.loading import members_of
from fairseq_ext.shrinking import wording
from fairseq_ext.text.languages import Pair, standard_code

_LICENCE_KEYS = ("license", "license_name", "license_link")


def publish(shipped: Path, out: Path, result: Shrunk) -> None:
    """Copy the export in `shipped` to `out`, and put the result at the top of its card."""
    manifest = exported.read_export(shipped)
    assert manifest is not None
    with replacing(out, exported.MANIFEST, exported.VERSION) as folder:
        shutil.copytree(shipped, folder, dirs_exist_ok=True)
        (folder / exported.MANIFEST).unlink()
        path = folder / exported.CARD
        usage = path.read_text(encoding="utf-8").partition("\nIn this folder:\n")[2]
        text = card(result, _licence_of(result.original))
        path.write_text(f"{text}\n## Using it\n\nIn this folder:\n{usage}", encoding="utf-8")
        exported.write_export_manifest(folder, manifest)


def card(result: Shrunk, licence: dict[str, str]) -> str:
    names = [path.resolve().name for path in members_of(result.original) if path.exists()]
    codes = (standard_code(code) for pair in result.pairs for code in Pair.parse(pair))
    metadata: dict[str, Any] = {
        "language": list(dict.fromkeys(codes)),
        **licence,
        **({} if names else {"base_model": result.original}),
        "pipeline_tag": "translation",
        "tags": ["translation", "fairseq-ext", *["distilled"] * bool(result.training.updates)],
    }
    title = f"{' and '.join(names) or result.original}, shrunk for {', '.join(result.pairs)}"
    if scores := _hub_scores(result):
        metadata["model-index"] = [{"name": title, "results": scores}]
    named = f": {licence['license']}" if "license" in licence else ". Its card names none"
    paragraphs = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---",
        f"# {_as_text(title)}",
        _as_text(wording.verdict(result)),
        *map(_markdown, (wording.speed_table(result), wording.quality_table(result))),
        *map(_as_text, wording.notes(result)),
        _as_text(f"The original's licence holds for this model too{named}."),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _hub_scores(result: Shrunk) -> list[dict[str, object]]:
    return [
        {
            "task": {"type": "translation"},
            "dataset": {"name": each.name, "type": "custom", "config": each.pair},
            "metrics": [
                {"type": "bleu", "value": round(each.bleu[SHRUNK], 2), "args": each.signature},
                {"type": "chrf", "value": round(each.chrf[SHRUNK], 2)},
            ],
        }
        for each in result.tests
        if each.bleu
    ]


def _licence_of(original: str) -> dict[str, str]:
    """Read it from the metadata of the original's own card, in its folder or on the Hub."""
    path = members_of(original)[0] / exported.CARD
    with suppress(Exception):  # there is no card, or no network, or the card is not YAML
        if not path.parent.exists():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(original, exported.CARD))
        before, header, _ = re.split(
            r"(?m)^---\s*$", path.read_text(encoding="utf-8-sig"), maxsplit=2
        )
        metadata = {} if before.strip() else yaml.safe_load(header)
        return {key: metadata[key] for key in _LICENCE_KEYS if isinstance(metadata.get(key), str)}
    return {}


def _markdown(table: wording.Table) -> str:
    headings, *rows = ([_as_text(cell) for cell in row] for row in table)
    return tabulate(rows, headings, "github", disable_numparse=True)


def _as_text(text: str) -> str:
    """Keep the names of users' files from being read as markup."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))
