"""How much faster and smaller a model of NLLB-600M's shape gets, on random weights.

`build` makes the models once, and `time` measures each of them in fresh processes.
"""

import json
import statistics
import string
import subprocess
import sys
from itertools import islice, product
from pathlib import Path

import typer

from benchmarks import common
from benchmarks.shrinking_worker import BATCH, BEAM, LENGTH, SOURCE, TARGET
from fairseq_ext.formats.exported import megabytes

_FULL = {"width": 1024, "symbols": 256_206, "kept": 32_000}
_TINY = {"width": 32, "symbols": 20_000, "kept": 2_000}
_KEPT_LAYERS = "0,4,7,11"
_PEER = "Whole, CTranslate2 int8"
# The folder and the engine of each. The peers owe nothing to fairseq-ext.
_CONTENDERS = {
    "Whole, transformers fp32": ("original", "transformers"),
    _PEER: ("whole", "ctranslate2"),
    "Shrunk, CTranslate2 int8": ("small", "ctranslate2"),
    "Shrunk, through `fairseq_ext.load`": ("small", "ours"),
}

app = typer.Typer(add_completion=False)


@app.command()
def build(out: Path, tiny: bool = False) -> None:
    """Write the original, its conversions and the shrunk export. At full size they take 6 GB."""
    size = _TINY if tiny else _FULL
    original, converted, data = (out / name for name in ("original", "converted", "data-bin"))
    words = _write_original(original, size["width"], size["symbols"])
    _write_text(out / "raw", words, size["kept"])
    pair = f"{SOURCE}-{TARGET}"
    _run("ctranslate2.converters.transformers", "--model", original, "--quantization", "int8",
         "--output_dir", out / "whole", "--force")  # fmt: skip
    _run("fairseq_ext", "convert", original, "--out", converted)
    _run("fairseq_ext", "prepare", out / "raw", "--lang-pairs", pair, "--subword-model", converted,
         "--out", data)  # fmt: skip
    _run("fairseq_ext", "export", converted, "--pair", pair, "--keep-layers", _KEPT_LAYERS,
         "--trim-vocabulary", data, "--format", "ctranslate2", "--quantize", "int8",
         "--out", out / "small")  # fmt: skip


@app.command()
def time(folder: Path, rounds: int = 3) -> None:
    """FOLDER is what `build` wrote. transformers, which is slow, runs in the first round alone."""
    common.print_machine()
    symbols = len(json.loads(next((folder / "small").glob("*vocabulary.json")).read_text()))
    print(
        f"Shrunk: {_KEPT_LAYERS.count(',') + 1} of 12 decoder layers, {symbols:,} symbols. "
        f"Beam {BEAM}, {LENGTH} tokens in and out, batches of {BATCH}.\n"
    )
    found: dict[str, list[dict[str, float]]] = {name: [] for name in _CONTENDERS}
    for turn in range(rounds):
        for name, (model, engine) in _CONTENDERS.items():
            if engine != "transformers" or turn == 0:
                arguments = engine, folder / model, folder / f"raw/test.{SOURCE}"
                printed = _run("benchmarks.shrinking_worker", *arguments)
                found[name].append(json.loads(printed.splitlines()[-1]))

    def median(name: str, key: str) -> float:
        return statistics.median(each[key] for each in found[name])

    def against_peer(name: str, key: str) -> str:
        pairs = zip(found[name], found[_PEER], strict=False)
        return common.spread([own[key] / peer[key] for own, peer in pairs])

    header = ["", "Sentences/s", "Ratio", "One sentence, ms", "Peak MB", "Ratio"]
    header += ["MB after decoding", "Ratio", "Folder, MB"]
    rows = [
        [
            name,
            f"{median(name, 'speed'):.2f}",
            against_peer(name, "speed"),
            f"{median(name, 'latency'):,.0f}",
            f"{median(name, 'peak'):,.0f}",
            against_peer(name, "peak"),
            f"{median(name, 'held'):,.0f}",
            against_peer(name, "held"),
            f"{megabytes(folder / model):,.0f}",
        ]
        for name, (model, _) in _CONTENDERS.items()
    ]
    common.print_markdown(header, rows)


def _write_original(folder: Path, width: int, symbols: int) -> list[str]:
    """Return the tokeniser's made-up words, each of which is one token."""
    import torch
    import transformers
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

    letters = string.ascii_lowercase
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *letters]
    spellings = ("".join(each) for n in range(1, 5) for each in product(letters, repeat=n))
    words = list(islice(spellings, symbols - len(pieces) - len(FAIRSEQ_LANGUAGE_CODES) - 1))
    pieces += [f"▁{word}" for word in words]
    tokenizer = transformers.NllbTokenizer(
        vocab={piece: row for row, piece in enumerate(pieces)},
        merges=[(f"▁{word[:-1]}", word[-1]) for word in words],  # type: ignore[misc]
    )
    sizes = {"layers": 12, "attention_heads": max(2, width // 64), "ffn_dim": 4 * width}
    stacks = {f"{s}_{name}": n for s in ("encoder", "decoder") for name, n in sizes.items()}
    config = transformers.M2M100Config.from_dict(
        {**stacks, "vocab_size": symbols, "d_model": width}
    )
    torch.manual_seed(0)
    transformers.M2M100ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return words


def _write_text(folder: Path, words: list[str], symbols: int) -> None:
    """Write text that needs so many `symbols`, with the letters, the specials and two tags."""
    used = words[: symbols - len(string.ascii_lowercase) - len("▁") - 5 - 2]
    lines = [" ".join(used[start : start + LENGTH]) for start in range(0, len(used), LENGTH)]
    folder.mkdir(exist_ok=True)
    held_out = lines[:: len(lines) // BATCH][:BATCH]
    for split, text in (("train", lines), ("valid", held_out), ("test", held_out)):
        for language in (SOURCE, TARGET):
            (folder / f"{split}.{language}").write_text("".join(f"{line}\n" for line in text))


def _run(module: str, *arguments: object) -> str:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr[-3000:])
    return run.stdout


if __name__ == "__main__":
    app()
