"""Decoding speed against fairseq's latent-depth example, on the same untrained weights."""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import typer

import fairseq_ext
from benchmarks import common
from fairseq_ext.checkpoints.conversion import convert
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.prepare import prepare
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.serving.engine import SearchSettings
from fairseq_ext.serving.export import ExportOptions, export
from fairseq_ext.text.languages import Pair, parse_pairs
from fairseq_ext.text.subwords import Subwords

PAIR = Pair("en", "es")
BEAM, LENGTH, BATCH = 5, 10, 64  # every output has LENGTH tokens and EOS


def main(data: Path, rounds: int = 3, sentences: int = 64) -> None:
    """DATA is a data-bin of en-es, en-fr, en-de and en-nl, made by fairseq-ext prepare."""
    common.print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        small = _small_data_bin(DataBin(data), sentences, folder)
        theirs, ours = _example_checkpoint(small, folder), folder / "ours.pt"
        convert(theirs, ours)
        export([ours], folder / "int8", ExportOptions(PAIR, "ctranslate2", "int8"))
        int8 = fairseq_ext.load(folder / "int8", "cpu", dtype="int8").engine
        subwords = Subwords(small.subword_model() or b"")
        lines = small.raw_text("test", PAIR, PAIR.source) or []
        tokens = sorted(map(subwords.split, lines), key=len)

        # As many steps as for outputs that end by themselves, which need no further pass either.
        search = SearchSettings(BEAM, 1, LENGTH + 1, LENGTH + 1, needs_scores=False)

        def decode_int8() -> None:
            for start in range(0, len(tokens), BATCH):
                int8.decode(tokens[start : start + BATCH], PAIR, search)

        decode_int8()  # loads the model
        contenders = {
            "fairseq's example": lambda: _generate(small, theirs, common.example_flags()),
            "ours, `fairseq-generate`": lambda: _generate(small, ours, common.PLUGIN),
            "ours, CTranslate2 int8": lambda: len(tokens) / common.timed(decode_int8),
        }
        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, measure in contenders.items():
                speeds[name].append(measure())
    peer = speeds["fairseq's example"]
    rows = [
        [name, f"{statistics.median(each):.1f}", common.spread(common.ratios(each, peer))]
        for name, each in speeds.items()
    ]
    common.print_markdown(["", "Sentences/s", "Ratio"], rows)


def _small_data_bin(data: DataBin, sentences: int, folder: Path) -> DataBin:
    pairs, raw = parse_pairs(common.PAIRS), folder / "raw"
    raw.mkdir()
    for pair in pairs:
        for language in pair:
            lines = data.raw_text("valid", pair, language) or []
            spaced = lines[:: max(1, len(lines) // sentences)][:sentences]
            others = (data.raw_text("test", pair, language) or [])[:sentences]
            # The example's one update needs a training set, which may share no line with the test.
            for split, part in (("train", others), ("valid", spaced), ("test", spaced)):
                (raw / f"{split}.{pair}.{language}").write_text("\n".join(part), encoding="utf-8")
    prepare(raw, pairs, folder / "bin", PrepareOptions(subword_model=data.folder))
    return DataBin(folder / "bin")


def _run(program: list[str], data: DataBin, flags: str) -> str:
    arguments = [str(data.folder), "--cpu", "--num-workers", "0", *flags.split()]
    run = subprocess.run([sys.executable, *program, *arguments], capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr[-3000:])
    return run.stdout + run.stderr


def _example_checkpoint(data: DataBin, folder: Path) -> Path:
    """12/24 layers of width 512, whose logits open every other decoder layer."""
    flags = (
        f"{common.example_flags()} {common.EXAMPLE_MODEL} --share-decoder-input-output-embed "
        f"--target-layers 12 --soft-update 9 --optimizer sgd --lr 1e-9 --max-update 1 "
        f"--batch-size 1 --disable-validation --no-save-optimizer-state --save-dir {folder}"
    )
    # The example's logits are uninitialised memory, which can fail the update.
    zeroed = (
        "from fairseq_cli import train; build = train.Trainer.__init__\n"
        "def start(self, cfg, task, model, *rest):\n"
        "    model.decoder.layer_select.layer_logits.data.zero_()\n"
        "    build(self, cfg, task, model, *rest)\n"
        "train.Trainer.__init__ = start; train.cli_main()"
    )
    _run(["-c", zeroed], data, flags)
    path = folder / "checkpoint_last.pt"
    state = torch.load(path)
    for key, logits in state["model"].items():
        if key.endswith("layer_logits"):
            logits.copy_(torch.tensor([50.0, -50.0]).repeat(12))
    torch.save(state, path)
    return path


def _generate(data: DataBin, checkpoint: Path, flags: str) -> float:
    """Sentences a second, by fairseq-generate's own clock, which leaves out start-up."""
    search = f"--beam {BEAM} --min-len {LENGTH} --max-len-b {LENGTH} --batch-size {BATCH}"
    output = _run(
        ["-m", "fairseq_cli.generate"],
        data,
        f"{flags} -s en -t es --path {checkpoint} {search} --quiet",
    )
    return float(re.findall(r"\(([\d.]+) sentences/s", output)[-1])


if __name__ == "__main__":
    typer.run(main)
