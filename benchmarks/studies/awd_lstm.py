"""The three rows of scripts/awd_lstm.sh at its small size: three trials each, then three seeds."""

from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.common import print_markdown
from benchmarks.studies.forking import (
    Run,
    best,
    column,
    train_forked,
    train_seeds,
    validate_on_test,
)
from benchmarks.studies.halving import once
from benchmarks.studies.trials import with_error
from fairseq_ext import recipes
from fairseq_ext.analysis.views.sharing import describe_sharing
from fairseq_ext.callbacks.muir.sharing import pool_of
from fairseq_ext.checkpoints.finding import open_model

RATES = [f"optimization.lr=[{rate}]" for rate in (10, 20, 40)]
SCALES = [f"task.muir_lr_scale={scale}" for scale in (32, 64, 128)]
"""MUiR takes the full model's rate, and spends its trials on these."""


def run(raw: Path, out: Path) -> None:
    data = once("prepare", raw, out / "text-bin", "--langs", "en", *_flags("prepare"))
    scoring = f"{data} --task ext_stream_lm --batch-size 10 --tokens-per-sample 200"
    rows = []

    def add_row(name: str, choices: list[str], *overrides: str) -> tuple[str, list[Run]]:
        commands = {
            choice: " ".join([str(data), *_flags("train", *overrides, choice)])
            for choice in choices
        }
        trials = train_forked(commands, out)
        chosen = best(trials)
        (runs,) = train_seeds(
            {0: commands[chosen]}, out, partial(validate_on_test, scoring)
        ).values()
        rows.append(
            [
                name,
                f"{fmean(map(_lstm_parameters, runs)):,.0f}",
                ", ".join(str(each.loss) for each in trials.values()),
                *(with_error(column(runs, figure), 1) for figure in ("ppl", "word_ppl")),
            ]
        )
        return chosen, runs

    rate, _ = add_row("Full", RATES)
    _, shared = add_row("MUiR", SCALES, "lstm_sharing=muir_small", rate)
    add_row("Plain", RATES, f"+model.lstm_parameters={fmean(map(_lstm_parameters, shared)):.0f}")
    header = ["", "LSTM's weights", "Trials' losses", "Test perplexity, a subword", "A word"]
    print_markdown(header, rows)


def _flags(command: str, *overrides: str) -> list[str]:
    config = recipes.compose("awd_lstm", ["lstm_size=small", *overrides])
    return recipes.command_flags(config, command)


def _lstm_parameters(run: Run) -> int:
    """Count the weights of the layers' matrices, as the paper does."""
    trained = open_model(run.last)
    if (pool := pool_of(trained.model)) is not None:
        return int(describe_sharing(pool, "layer")["parameters"])
    return sum(each.numel() for each in trained.model.decoder.layers.parameters() if each.dim() > 1)
