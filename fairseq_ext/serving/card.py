"""The card that tells a reader what an exported folder is."""

from typing import Any

from fairseq_ext.formats.databin import SUBWORD_MODEL
from fairseq_ext.formats.exported import CHECKPOINT
from fairseq_ext.formats.languages import Pair


def _origin(manifest: dict[str, Any]) -> str:
    origin = ", ".join(
        f"`{each['file']}` (update {each['updates']})" for each in manifest["origin"]
    )
    mean = "the average of " if len(manifest["origin"]) > 1 else ""
    return f"Exported by fairseq-ext {manifest['fairseq_ext']} from {mean}{origin}."


def weights_card(manifest: dict[str, Any]) -> str:
    kind = "MUiR's pool in compact form" if manifest["compact"] else "plain weights"
    pairs = f"Pairs: {', '.join(manifest['pairs'])}. " if manifest["pairs"] else ""
    return (
        f"# A model of {manifest['task']}\n\n"
        f"{pairs}Format: fairseq, {kind}. {_origin(manifest)}\n\n"
        f"Use `{CHECKPOINT}` as a checkpoint, with `--user-dir fairseq_ext`.\n"
    )


def card(manifest: dict[str, Any], has_subwords: bool) -> str:
    source, target = Pair.parse(manifest["pairs"][0])
    kind = manifest["format"] + (f", {manifest['quantize']}" if manifest["quantize"] else "")
    lines = [
        f"# Translation model: {', '.join(manifest['pairs'])}",
        "",
        f"Format: {kind}. {_origin(manifest)}",
        "",
        "| Pair | Encoder layers | Decoder layers | Gap to the source, nats a token |",
        "|---|---|---|---|",
    ]
    for pair, depths in manifest["depths"].items():
        kept = " | ".join(f"{n} of {manifest['trained_depths'][s]}" for s, n in depths.items())
        lines.append(f"| {pair} | {kept} | {manifest['gaps'][pair]:.1e} |")
    lines += ["", "In this folder:", "", f"    fairseq-ext translate . -s {source} -t {target}"]
    if manifest["stock"]:
        subwords = f" --bpe sentencepiece --sentencepiece-model {SUBWORD_MODEL}"
        command = f"    fairseq-interactive . --path {CHECKPOINT} -s {source} -t {target}"
        lines += ["", "Or without the plugin:", "", command + (subwords if has_subwords else "")]
    if not has_subwords:
        lines += ["", "The model has no subword model: split its input as its training text was."]
    return "\n".join(lines) + "\n"
