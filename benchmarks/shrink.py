"""What `fairseq-ext shrink` keeps of a real model. Each study is one command, and resumes.

    python -m benchmarks.shrink english --multi30k DIR --tatoeba DIR --ted DIR
    python -m benchmarks.shrink table

The short studies come after `english`. They take its decoder and rate, and its first captions with
the teacher's translations of those. Each differs from `short` in one thing.

Multi30k has train, val and test_2016_flickr, each as .en.gz and .de.gz. Tatoeba has
{train,valid,test}.{de,fr}-en.tsv.xz, and TED has IWSLT14's XML files. Those two are scored as other
domains where they are given. Further flags go to `shrink`. Run it on an idle machine.
"""

import argparse
import json
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

from benchmarks.common import print_markdown
from benchmarks.studies.stock_model import run_command, train_stock_model
from fairseq_ext.formats.shrunk import FILE, GREEDY, ORIGINAL, SHRUNK, Shrunk
from fairseq_ext.shrinking.job import WORK
from fairseq_ext.text.lines import read_lines

MODEL = "google-t5/t5-small"
CAPTIONS, UPDATES = 4000, 150  # of a short study: about one pass and a half
SHORT = {
    "short": "--replace-references",
    "short-general": "--replace-references",
    "short-references": "",
    "short-whole": "--depths 100% --keep-vocabulary",
}
STUDIES = ("english", *SHORT, "short-nested", "french", "stock", "table")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("study", choices=STUDIES)
    for corpus in ("multi30k", "tatoeba", "ted"):
        parser.add_argument(f"--{corpus}", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/shrink-studies"))
    args, given = parser.parse_known_args()
    study, out, english = args.study, args.out / args.study, args.out / "english"
    needed = ["multi30k"] * study.startswith(("english", "short"))
    needed += ["tatoeba"] * (study in ("short-general", "french", "stock"))
    if missing := [corpus for corpus in needed if getattr(args, corpus) is None]:
        parser.error(f"{study} needs --{missing[0]}")
    if study.startswith("short") and not (english / FILE).exists():
        parser.error(f"{study} needs the study english")

    alone = "--speedup", 5, "--replace-references"
    forgets = study in ("english", "short", "short-general")
    further = [*_other_domains(args.tatoeba, args.ted) * forgets, *given]
    if study == "english":
        _shrink(MODEL, args.multi30k, "en-de", out, *alone, *further)
    elif study in SHORT:
        general = args.tatoeba if study == "short-general" else None
        text = _short_text(english, args.multi30k, general, out)
        flags = *_as_in(english, out), *SHORT[study].split(), *further
        _shrink(MODEL, text, "en-de", out, *flags)
    elif study == "short-nested":
        _nested(english, _short_text(english, args.multi30k, None, out), out, further)
    elif study == "french":
        _shrink(MODEL, args.tatoeba, "en-fr", out, *alone, *further)
    elif study == "stock":
        model = train_stock_model(args.tatoeba, args.out / "stock-model")
        _shrink(model, args.tatoeba, "en-es,en-fr,en-de", out, *further)
    _print_table(args.out)


def _other_domains(tatoeba: Path | None, ted: Path | None) -> list[object]:
    flags: list[object] = ["--also-test", tatoeba / "test.de-en.tsv.xz"] if tatoeba else []
    if ted is not None:
        sides = (ted / f"IWSLT14.TED.dev2010.de-en.{language}.xml" for language in ("en", "de"))
        flags += ["--also-test", ",".join(map(str, sides))]
    return flags


def _result(study: Path) -> Shrunk:
    return Shrunk.from_json(json.loads((study / FILE).read_text(encoding="utf-8")))


def _short_text(english: Path, multi30k: Path, tatoeba: Path | None, out: Path) -> Path:
    """Write a short study's text. With `tatoeba`, its sentences replace half of the captions."""

    def pairs(stem: str) -> list[tuple[str, str]]:
        sides = (read_lines(multi30k / f"{stem}.{language}.gz") for language in ("en", "de"))
        return [(" ".join(a.split()), " ".join(b.split())) for a, b in zip(*sides, strict=True)]

    taught = json.loads((english / WORK / "rows.json").read_text(encoding="utf-8"))["rows"]
    references = dict(pairs("train"))
    sources = (source for _, source, _ in taught if source in references)
    train = [(each, references[each]) for each in islice(sources, CAPTIONS)]
    if tatoeba is not None:
        rows = [line.split("\t") for line in read_lines(tatoeba / "train.de-en.tsv.xz")]
        train[CAPTIONS // 2 :] = [(en, de) for de, en, _ in rows[:: 2 * len(rows) // CAPTIONS]]
    text = out.with_name(f"{out.name}-text")
    text.mkdir(parents=True, exist_ok=True)
    for split, own in {
        "train": train,
        "valid": pairs("val"),
        "test": pairs("test_2016_flickr"),
    }.items():
        lines = "".join("\t".join(row) + "\n" for row in own)
        (text / f"{split}.en-de.tsv").write_text(lines, encoding="utf-8")
    return text


def _as_in(english: Path, out: Path) -> list[object]:
    """Hand a short study the teacher's work, and return the flags that fix its training."""
    if not out.exists():
        own = shutil.ignore_patterns("state.json", "rows.json", "training.pt", "shipped")
        shutil.copytree(english / WORK, out / WORK, ignore=own)
    result = _result(english)
    fixed = "--depths", result.systems[SHRUNK].shape.decoder, "--lr", result.training.lr
    return [*fixed, "--updates", UPDATES, "--minutes", 25]


def _shrink(model: object, text: Path, pairs: str, out: Path, *flags: object) -> None:
    """A miss is a result like any other, so only a run that leaves none is a failure."""
    try:
        run_command("shrink", model, text, "--lang-pairs", pairs, "--out", out, *flags)
    except subprocess.CalledProcessError:
        if not (out / FILE).exists():
            raise


def _nested(english: Path, text: Path, out: Path, further: list[object]) -> None:
    """Fine-tune as 0.2.0's shrink.sh did, at three nested depths, and score the middle one.

    Further flags go to fairseq-train. Set its --total-num-update and --max-update to what fits.
    """
    original, data, run, model = (
        english / WORK / "converted",
        out / "bin",
        out / "run",
        out / "model",
    )
    if not data.exists():
        vocabulary = "--subword-model", original, "--trim-vocabulary"
        run_command("prepare", text, "--lang-pairs", "en-de", *vocabulary, "--out", data)
    training = """
        --user-dir fairseq_ext --task ext_translation --train-depths 25%,50%,100%
        --criterion latent_depth_cross_entropy --label-smoothing 0.1 --optimizer adam
        --adam-betas 0.9,0.98 --lr 1e-4 --clip-norm 1 --max-tokens 2000 --no-epoch-checkpoints
        --lr-scheduler polynomial_decay --warmup-updates 2 --total-num-update 20 --max-update 20
        --disable-validation --ranking-tokens 500
    """
    places = data, "--finetune-from-model", original, "--save-dir", run
    command = [sys.executable, "-m", "fairseq_cli.train", *places, *training.split(), *further]
    subprocess.run(list(map(str, command)), stdout=sys.stderr, check=True)
    run_command("export", run, "--depth", 3, "--format", "ctranslate2", "--out", model)
    run_command("evaluate", model, "--data", data, "--beam", 1, "--max-len-b", 60)


def _print_table(out: Path) -> None:
    rows = []
    for path in sorted(out.glob(f"*/{FILE}")):
        result = _result(path.parent)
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
