"""The card that tells a reader what an exported folder is."""

from fairseq_ext.formats.databin import SUBWORD_MODEL
from fairseq_ext.formats.description import TRANSLATION, UNNAMED, Description
from fairseq_ext.formats.exported import BPE_CODES, CHECKPOINT, ExportManifest
from fairseq_ext.serving.departures import ctranslate2_departures, describe_search
from fairseq_ext.serving.export.formats import CTRANSLATE2, FAIRSEQ, HUGGINGFACE
from fairseq_ext.text.framing import SOURCE, TARGET, Framing, places
from fairseq_ext.text.languages import Pair

UNTRAINED = "never trained at this depth"
_LEFT_OUT = """
This program gives the model each line as it is, like `fairseq-ext translate --verbatim`. It does
not split sentences, keep placeholders, tags and emoji, handle capitals, or catch loops and cut-off
output. So give it one plain sentence at a time.
"""


def weights_card(manifest: ExportManifest) -> str:
    kind = "MUiR's pool in compact form" if manifest["compact"] else "plain weights"
    pairs = f"Pairs: {', '.join(manifest['pairs'])}. " if manifest["pairs"] else ""
    usage = f"\nUse `{CHECKPOINT}` as a checkpoint, with `--user-dir fairseq_ext`.\n"
    return (
        f"# A model of {manifest['task']}\n\n"
        f"{pairs}Format: {manifest['format']}, {kind}. {_origin(manifest)}\n"
    ) + usage * (manifest["format"] == FAIRSEQ)


def conversion_card(manifest: ExportManifest, description: Description) -> str:
    (origin,), framing = manifest["origin"], description.framing
    lines = [
        f"# {origin['file']}, converted by fairseq-ext {manifest['fairseq_ext']}",
        "",
        "The licence of the original holds for this folder too.",
    ]
    if description.pairs:
        lines += ["", f"Pairs: {', '.join(manifest['pairs'])}."]
    elif framing and (framing["tags"] or any(framing.get("languages", ()))):
        lines += ["", _languages(framing)]
    lines += [*_decoding(manifest), "", "In this folder:", ""]
    if description.task == TRANSLATION:
        lines += [_translate_command(description.any_pair())]
    lines += [
        f"    fairseq-train DATA_BIN --user-dir fairseq_ext --task {description.task} "
        "--finetune-from-model . ..."
    ]
    return "\n".join(lines) + "\n"


def _decoding(manifest: ExportManifest) -> list[str]:
    """Return the lines that state a converted model's own decoding settings, if it has any."""
    own = manifest["framing"].get("search") if "framing" in manifest else None
    if own is None:
        return []
    departures = ctranslate2_departures(own) if manifest["format"] == CTRANSLATE2 else []
    return ["", f"Decoding follows the original by default: {describe_search(own)}.", *departures]


def _languages(framing: Framing) -> str:
    tagged = ", ".join(framing["tags"])
    if {SOURCE, TARGET} <= set(places(framing)):
        return f"Languages: {tagged}."
    named = framing.get("languages", ["", ""])
    source, target = (
        tagged if place in places(framing) else code or "not recorded"
        for place, code in zip((SOURCE, TARGET), named, strict=True)
    )
    return f"Source languages: {source}. Target languages: {target}."


def _translate_command(pair: Pair) -> str:
    flags = (
        f" {flag} {code}"
        for flag, code in zip(("-s", "-t"), pair, strict=True)
        if code not in UNNAMED
    )
    return f"    fairseq-ext translate .{''.join(flags)}"


def card(manifest: ExportManifest, has_subwords: bool, has_bpe_codes: bool = False) -> str:
    source, target = Pair.parse(next(iter(manifest["depths"])))
    kind = ", ".join(
        filter(None, (manifest["format"], manifest["quantize"], manifest.get("dtype")))
    )
    lines = [
        f"# Translation model: {', '.join(manifest['pairs']) or 'any of its languages'}",
        "",
        f"Format: {kind}. {_origin(manifest)}",
        "",
        "| Pair | Encoder layers | Decoder layers | Gap to the source, nats a token |",
        "|---|---|---|---|",
        *(f"| {' | '.join(row)} |" for row in summary_rows(manifest)),
        *_decoding(manifest),
    ]
    if manifest["format"] != HUGGINGFACE:
        lines += ["", "In this folder:", "", _translate_command(Pair(source, target))]
    if manifest["stock"]:
        command = f"    fairseq-interactive . --path {CHECKPOINT} -s {source} -t {target}"
        command += f" --bpe sentencepiece --sentencepiece-model {SUBWORD_MODEL}" * has_subwords
        command += f" --bpe subword_nmt --bpe-codes {BPE_CODES}" * has_bpe_codes
        if moses := manifest.get("moses"):
            command += " --tokenizer moses"
            command += " --moses-no-dash-splits" * (not moses["split_dashes"])
            command += " --moses-no-escape" * (not moses["escape"])
        lines += ["", "Or without the plugin:", "", command]
    if not (has_subwords or has_bpe_codes):
        lines += ["", "The model has no subword model: split its input as its training text was."]
    return "\n".join(lines) + "\n"


def snippet_section(manifest: ExportManifest, snippet: str | None) -> str:
    if snippet is not None:
        is_second = manifest["stock"]  # after a command of fairseq's
        lead = (
            "That command needs tidy text. For any characters"
            if is_second
            else "Without fairseq-ext"
        )
        return f"\n{lead}, in this folder:\n\n```python\n{snippet}\n```\n{_LEFT_OUT}"
    return (
        "\nThis model needs the plugin. To use it without, export it with `--pair`, or with "
        f"`--format {CTRANSLATE2}` or `{HUGGINGFACE}`.\n"
    ) * (not manifest["stock"])


def summary_rows(manifest: ExportManifest) -> list[list[str]]:
    """List each pair with the layers of each stack, and its gap to the source.

    At an untrained depth the gap is left out. It shows only that the export equals its source at
    that depth, and would pass for a sign that nothing was lost.
    """
    return [
        [
            pair,
            *(f"{kept} of {manifest['trained_depths'][stack]}" for stack, kept in depths.items()),
            UNTRAINED if pair in manifest.get("untrained", ()) else f"{manifest['gaps'][pair]:.1e}",
        ]
        for pair, depths in manifest.get("depths", {}).items()
    ]


def _origin(manifest: ExportManifest) -> str:
    origin = ", ".join(
        f"`{each['file']}` (update {each['updates']})" for each in manifest["origin"]
    )
    mean = "the average of " if len(manifest["origin"]) > 1 else ""
    return f"Exported by fairseq-ext {manifest['fairseq_ext']} from {mean}{origin}."
