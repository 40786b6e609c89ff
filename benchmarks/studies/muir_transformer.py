"""MUiR on a Transformer against plain ones, with six trials for each and then three seeds.

The plain models try six pairs of a rate and a warm-up. MUiR starts from the best of those, and tries
one change after another, keeping each that helps. Its settings change its size, so a trial counts
by how far its validation loss lies above that of a plain model of its size.
"""

import math
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import typer

import fairseq_ext
from benchmarks.common import print_markdown, size_flags
from benchmarks.studies.muir_trials import Run, prepare, remembered, train_each
from benchmarks.studies.trials import SEEDS, with_error
from fairseq_ext.analysis.scores import evaluate
from fairseq_ext.callbacks.muir.sharing import parameters_in_use
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.models.flags import flag

UPDATES, FULL, NARROW = 600, 48, 40
RATES_AND_WARMUPS = (0.005, 100), (0.01, 100), (0.02, 100), (0.04, 100), (0.005, 200), (0.01, 200)
LEAST_SAVING = 0.1
"""A trial that saves less of the full model's parameters cannot win."""

Setting = dict[str, float]
FIRST: Setting = {
    "muir_lr_scale": 4,
    "muir_context_lr_scale": 1,
    "muir_block": 16,
    "muir_context": 4,
    "muir_generation": 10,
    "muir_stop_update": UPDATES * 4 // 5,
}
CHANGES: list[Callable[[Setting], Setting]] = [
    lambda _: {"muir_generation": 4, "muir_stop_update": UPDATES * 2 // 5},
    lambda _: {"muir_lr_scale": 2},
    lambda _: {"muir_context_lr_scale": 0.2},
    lambda _: {"muir_block": 8},
    # A shorter context saves as much in fewer generations, and moves a block less far.
    lambda best: {
        "muir_context": 1,
        "muir_generation": 12 * best["muir_generation"],
        "muir_lr_scale": 4 * best["muir_lr_scale"],
    },
]


def command(data: Path, width: int, setting: Setting, seed: int = 1) -> str:
    return (
        f"{data} --task ext_translation --arch deep_transformer --share-all-embeddings --dropout 0 "
        f"{size_flags(2, 2, width, 4 * width, heads=2)} --criterion latent_depth_cross_entropy "
        "--label-smoothing 0.1 --optimizer adam --adam-betas 0.9,0.98 --clip-norm 1 "
        f"--lr-scheduler polynomial_decay --total-num-update {UPDATES} --max-update {UPDATES} "
        "--max-tokens 700 --max-tokens-valid 4000 --required-batch-size-multiple 1 "
        f"--validate-interval 99 --save-interval 99 --seed {seed} "
        + ("--muir " if "muir_block" in setting else "")
        + " ".join(f"{flag(name)} {value:g}" for name, value in setting.items())
    )


def _train(data: Path, width: int, settings: list[Setting], seed: int = 1) -> list[Run]:
    commands = {(width, *s.values(), seed): command(data, width, s, seed) for s in settings}
    return list(train_each(data.parent, commands).values())


def _loss(run: Run) -> float:
    return run.valid["nll_loss"]


def tune_plain(data: Path) -> dict[int, tuple[Setting, Run]]:
    """Return the best setting of each width, and its run."""
    settings = [{"lr": lr, "warmup_updates": warmup} for lr, warmup in RATES_AND_WARMUPS]
    runs = {width: _train(data, width, settings) for width in (FULL, NARROW)}
    print_markdown(
        ["Width", *(f"{s['lr']}, {s['warmup_updates']}" for s in settings)],
        [[width, *map(_loss, own)] for width, own in runs.items()],
    )
    return {
        width: min(zip(settings, own, strict=True), key=lambda trial: _loss(trial[1]))
        for width, own in runs.items()
    }


def tune_muir(data: Path, first: Setting, full: Run, narrow: Run) -> Setting:
    slope = (_loss(narrow) - _loss(full)) / math.log(narrow.parameters / full.parameters)
    best, least, rows = first, math.inf, []
    for change in (lambda _: {}, *CHANGES):
        setting = best | change(best)
        (run,) = _train(data, FULL, [setting])
        excess = _loss(run) - _loss(full) - slope * math.log(run.parameters / full.parameters)
        if excess < least and run.parameters <= (1 - LEAST_SAVING) * full.parameters:
            best, least = setting, excess
        rows.append([*setting.values(), f"{run.parameters:,}", _loss(run), f"{excess:+.3f}"])
    print_markdown([*map(flag, first), "Parameters", "Loss", "Above plain"], rows)
    return best


def equal_width(full: Run, parameters: float) -> int:
    """Find the even width at which a plain model comes nearest to so many `parameters`."""
    trained = open_model(full.last)

    def distance(width: int) -> float:
        sizes = {
            name: n * width // FULL for name, n in vars(trained.args).items() if _is_width(name)
        }
        plain = TrainedModel.build(trained.description, Namespace(**vars(trained.args) | sizes))
        return abs(parameters_in_use(plain.model) - parameters)

    return min(range(FULL // 2, FULL + 1, 2), key=distance)


def _is_width(name: str) -> bool:
    return name.endswith("embed_dim") or name in ("decoder_input_dim", "decoder_output_dim")


def main(raw: Path, out: Path) -> None:
    """RAW holds Multi30k."""
    data = prepare(raw, "--lang-pairs de-en --vocab-size 1500", out / "data-bin")
    plain = tune_plain(data)
    (rate, full), (narrow_rate, narrow) = plain[FULL], plain[NARROW]
    tuned = tune_muir(data, rate | FIRST, full, narrow)

    def with_seeds(width: int, setting: Setting) -> list[Run]:
        return [_train(data, width, [setting], seed)[0] for seed in SEEDS]

    def bleu(run: Run) -> float:
        return evaluate(fairseq_ext.load(run.last, "cpu"), DataBin(data), beam=1).mean("bleu")

    systems = {
        "Plain, full": with_seeds(FULL, rate),
        "MUiR, tuned": with_seeds(FULL, tuned),
    }
    width = equal_width(full, fmean(run.parameters for run in systems["MUiR, tuned"]))
    systems[f"Plain, width {width}"] = with_seeds(width, narrow_rate)
    print_markdown(
        ["", "Parameters", "Validation loss", "Test BLEU", "CPU seconds"],
        [
            [
                name,
                f"{fmean(run.parameters for run in runs):,.0f}",
                with_error([_loss(run) for run in runs], 3),
                with_error([remembered(run, "bleu", bleu) for run in runs]),
                f"{fmean(run.cpu_seconds for run in runs):.0f}",
            ]
            for name, runs in systems.items()
        ],
    )


if __name__ == "__main__":
    typer.run(main)
