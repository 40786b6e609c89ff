"""What `fairseq-ext shrink` keeps of a real model. Each study is one command, and resumes.

    python -m benchmarks.shrink english --multi30k DIR --tatoeba DIR --ted DIR
    python -m benchmarks.shrink table

Multi30k has train, val and test_2016_flickr, each as .en.gz and .de.gz. Tatoeba has
{train,valid,test}.{de,fr}-en.tsv.xz, and TED has IWSLT14's XML files. Those two are scored as other
domains where they are given. Further flags go to `shrink`. Run it on an idle machine.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.common import print_markdown
from benchmarks.studies.stock_model import run_command, train_stock_model
from fairseq_ext.formats.shrunk import FILE, GREEDY, ORIGINAL, SHRUNK, Shrunk

MODEL = "google-t5/t5-small"
SHORT = "--minutes 10 --depths 2"
ON_CAPTIONS = {
    "english": "--speedup 5 --replace-references",
    "general": "--speedup 5 --replace-references",
    "references": "--speedup 5",
    "whole": "--speedup 1 --depths 100% --keep-vocabulary --always-train",
    # Each of these differs from the first in one ingredient.
    "short": f"{SHORT} --speedup 5 --replace-references",
    "short-all-words": f"{SHORT} --speedup 5 --replace-references --keep-vocabulary",
    "short-no-trials": f"{SHORT} --speedup 5 --replace-references --lr 0.01",
    "short-references": f"{SHORT} --speedup 5",
}
STUDIES = (*ON_CAPTIONS, "nested", "french", "stock", "table")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("study", choices=STUDIES)
    for corpus in ("multi30k", "tatoeba", "ted"):
        parser.add_argument(f"--{corpus}", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/shrink-studies"))
    args, further = parser.parse_known_args()
    study, out = args.study, args.out / args.study
    needed = ["multi30k"] * (study in (*ON_CAPTIONS, "nested"))
    needed += ["tatoeba"] * (study in ("general", "french", "stock"))
    if missing := [corpus for corpus in needed if getattr(args, corpus) is None]:
        parser.error(f"{study} needs --{missing[0]}")

    if study in ON_CAPTIONS:
        flags = [*ON_CAPTIONS[study].split(), *_other_domains(args.tatoeba, args.ted)]
        if study == "general":
            flags += ["--general", args.tatoeba / "train.de-en.tsv.xz"]
        _shrink(MODEL, args.multi30k, "en-de", out, *flags, *further)
    elif study == "french":
        _shrink(MODEL, args.tatoeba, "en-fr", out, "--speedup", 5, "--replace-references", *further)
    elif study == "stock":
        model = train_stock_model(args.tatoeba, args.out / "stock-model")
        _shrink(model, args.tatoeba, "en-es,en-fr", out, *further)
    elif study == "nested":
        _nested(args.multi30k, out, further)
    _print_table(args.out)


def _other_domains(tatoeba: Path | None, ted: Path | None) -> list[object]:
    flags: list[object] = ["--also-test", tatoeba / "test.de-en.tsv.xz"] if tatoeba else []
    if ted is not None:
        sides = (ted / f"IWSLT14.TED.tst2012.de-en.{language}.xml" for language in ("en", "de"))
        flags += ["--also-test", ",".join(map(str, sides))]
    return flags


def _shrink(model: object, text: Path, pairs: str, out: Path, *flags: object) -> None:
    """A miss is a result like any other, so only a run that leaves none is a failure."""
    try:
        run_command("shrink", model, text, "--lang-pairs", pairs, "--out", out, *flags)
    except subprocess.CalledProcessError:
        if not (out / FILE).exists():
            raise


def _nested(text: Path, out: Path, further: list[str]) -> None:
    """Fine-tune at three nested depths on the references, for an hour at most, as a baseline.

    Further flags go to fairseq-train. Set its --total-num-update and --max-update to what fits.
    """
    original, data, run = out / "original", out / "data-bin", out / "run"
    if not data.exists():
        run_command("convert", MODEL, "--out", original)
        vocabulary = "--subword-model", original, "--trim-vocabulary"
        run_command("prepare", text, "--lang-pairs", "en-de", *vocabulary, "--out", data)
    training = """
        --user-dir fairseq_ext --task ext_translation --train-depths 25%,50%,100%
        --criterion latent_depth_cross_entropy --label-smoothing 0.1 --optimizer adam
        --adam-betas 0.9,0.98 --lr 1e-4 --clip-norm 1 --max-tokens 2000 --no-epoch-checkpoints
        --lr-scheduler polynomial_decay --warmup-updates 50 --total-num-update 500
        --max-update 500 --stop-time-hours 1 --save-interval-updates 50 --keep-interval-updates 1
    """
    places = str(data), "--finetune-from-model", str(original), "--save-dir", str(run)
    command = [sys.executable, "-m", "fairseq_cli.train", *places, *training.split(), *further]
    subprocess.run(command, stdout=sys.stderr, check=True)
    run_command("tradeoff", run, "--data", data, "--engines", "int8", "--beam", 1)


def _print_table(out: Path) -> None:
    rows = []
    for path in sorted(out.glob(f"*/{FILE}")):
        result = Shrunk.from_json(json.loads(path.read_text(encoding="utf-8")))
        speeds = [
            f"{result.speedup(n):.2f}" if n in result.systems else "" for n in (GREEDY, SHRUNK)
        ]
        run = [path.parent.name, result.systems[SHRUNK].shape, f"{result.minutes:.0f}", *speeds]
        for each in result.tests:
            bleu = [
                f"{each.bleu[n]:.2f}" if n in each.bleu else "" for n in (ORIGINAL, GREEDY, SHRUNK)
            ]
            rows.append([*run, f"{each.name} ({each.pair})", *bleu])
    header = "Study", "Shape", "Minutes", "Greedy speed-up", "Speed-up", "Test set"
    print_markdown([*header, "BLEU, original", "Greedy", "Shrunk"], rows)


if __name__ == "__main__":
    main()
