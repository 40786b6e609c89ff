"""Pruning by LCA against the whole model and four controls, on Multi30k German to English."""

from pathlib import Path
from statistics import fmean

from benchmarks.common import print_markdown, ratios, size_flags, spread
from benchmarks.studies.forking import Run, column, greedy_bleu, linear_decay, train_seeds
from benchmarks.studies.trials import SMALL_TRANSLATOR, prepare, with_error

FFN = 256
HALF = "--prune-heads 0.5 --prune-ffn 0.5"
WHOLE, LCA = "Whole model", "LCA"
SYSTEMS = {
    WHOLE: "",
    LCA: f"--prune-by-lca {HALF} --prune-layout even",
    "LCA, layers compete": f"--prune-by-lca {HALF} --prune-layout global",
    "Gradient times weight": f"--prune-by gradient {HALF} --prune-layout even",
    "Magnitude": f"--prune-by magnitude {HALF} --prune-layout even",
    "Random": f"--prune-by random {HALF} --prune-layout even",
    # No stock flag makes heads fewer without making them wider, so they go after the first update.
    "Small from the start": f"{size_flags(2, 2, 64, FFN // 2)} --prune-by random "
    "--prune-heads 0.5 --prune-end-update 1 --prune-layout even",
}
_SMALL = f"{size_flags(2, 2, 64, FFN)} --max-tokens 1024 {linear_decay(0.01, 100, 800)}"
# Only its time counts: here the layers do most of the work, as they do in a real model.
_WIDE = (
    f"{size_flags(3, 3, 256, 1024)} --max-tokens 400 {linear_decay(0.001, 50, 100)} "
    "--disable-validation"
)


def run(raw: Path, out: Path) -> None:
    shared = f"{prepare(raw, 'de-en', out / 'data-bin')} {SMALL_TRANSLATOR} --share-all-embeddings"
    commands = {name: f"{shared} {_SMALL} {flags}" for name, flags in SYSTEMS.items()}
    small = train_seeds(commands, out, greedy_bleu)
    print_markdown(
        ["System", "Parameters", "Validation loss", "Test BLEU", "Time"],
        [
            [
                name,
                f"{fmean(each.parameters for each in runs):,.0f}",
                with_error([each.loss for each in runs], 3),
                with_error(column(runs, "bleu")),
                _time(runs, small[WHOLE]),
            ]
            for name, runs in small.items()
        ],
    )
    wide = train_seeds({name: f"{shared} {_WIDE} {SYSTEMS[name]}" for name in (WHOLE, LCA)}, out)
    print_markdown(
        ["At width 256", "Parameters", "Time"],
        [
            [name, f"{runs[0].parameters:,}", _time(runs, wide[WHOLE])]
            for name, runs in wide.items()
        ],
    )


def _time(runs: list[Run], whole: list[Run]) -> str:
    return spread(ratios(*([run.cpu_seconds for run in each] for each in (runs, whole))))
