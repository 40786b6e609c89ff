"""A second pair, learned after the first with MUiR, against the other ways to get it."""

from pathlib import Path
from statistics import fmean

import fairseq_ext
from benchmarks.common import print_markdown, size_flags
from benchmarks.studies.forking import (
    Figures,
    Run,
    best,
    column,
    linear_decay,
    train_forked,
    train_seeds,
)
from benchmarks.studies.trials import SMALL_TRANSLATOR, prepare, with_error
from fairseq_ext.analysis.scoring.scores import evaluate
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.text.languages import Pair

FIRST, SECOND = Pair("de", "en"), Pair("fr", "en")
RATES = (0.005, 0.01, 0.02)
_MODEL = (
    f"{SMALL_TRANSLATOR} {size_flags(2, 2, 48, 192, 2)} --share-all-embeddings --max-tokens 700"
)
_MUIR = "--muir"


def run(raw: Path, out: Path) -> None:
    data = prepare(raw, f"{FIRST},{SECOND}", out / "data-bin")
    command = f"{data} {_MODEL} --lang-pairs {FIRST} {linear_decay(0.01, 100, 800)} {_MUIR}"
    (first,) = train_forked({0: command}, out, _bleu_of_each_pair).values()
    after = f"{_MUIR} --finetune-from-model {first.last}"
    systems = {
        "`--muir-keep-earlier`": f"{after} --muir-keep-earlier",
        "Fine-tuning all weights": after,
        "From nothing, with MUiR": _MUIR,
        "From nothing, plain": "",
    }
    chosen = {}
    for name, flags in systems.items():
        trials = {
            rate: f"{data} {_MODEL} --lang-pairs {SECOND} {linear_decay(rate, 50, 300)} {flags}"
            for rate in RATES
        }
        rate = best(train_forked(trials, out))
        chosen[name, rate] = trials[rate]
    rows = [["The first run", "", f"{first.parameters:,}", f"{first.test[str(FIRST)]:.2f}", ""]]
    for (name, rate), runs in train_seeds(chosen, out, _bleu_of_each_pair).items():
        scores = [
            with_error(column(runs, pair)) if pair in runs[0].test else ""
            for pair in map(str, (FIRST, SECOND))
        ]
        rows.append([name, str(rate), f"{fmean(each.parameters for each in runs):,.0f}", *scores])
    print_markdown(["", "Rate", "Parameters", f"Test BLEU, {FIRST}", str(SECOND)], rows)


def _bleu_of_each_pair(run: Run) -> Figures:
    translator, data = fairseq_ext.load(run.last, "cpu"), DataBin(Path(run.command.split()[0]))
    return {
        str(pair): evaluate(translator, data, pairs=[pair], beam=1, batch_size=256).mean("bleu")
        for pair in map(Pair.parse, translator.pairs)
    }
