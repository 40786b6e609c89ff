"""MUiR on a Transformer against plain ones, with six trials for each and then three seeds.

The plain models try six pairs of a rate and a warm-up. MUiR starts from the best pair, and tries
one change after another, keeping each that helps. Its settings change its size, so a trial counts
by how far its validation loss lies above that of a plain model of its size.
"""

import math
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from benchmarks.common import print_markdown, size_flags
from benchmarks.studies.forking import (
    Run,
    column,
    greedy_bleu,
    linear_decay,
    train_forked,
    train_seeds,
)
from benchmarks.studies.trials import SMALL_TRANSLATOR, prepare, with_error
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.methods.generated import parameters_in_use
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


def command(data: Path, width: int, setting: Setting) -> str:
    rates = linear_decay(setting["lr"], int(setting["warmup_updates"]), UPDATES)
    own = [f"{flag(name)} {value:g}" for name, value in setting.items() if name in FIRST]
    return (
        f"{data} {SMALL_TRANSLATOR} {size_flags(2, 2, width, 4 * width, heads=2)} {rates} "
        f"--share-all-embeddings --max-tokens 700 {' '.join(['--muir', *own]) if own else ''}"
    )


def _train(data: Path, width: int, settings: list[Setting]) -> list[Run]:
    commands = dict(enumerate(command(data, width, setting) for setting in settings))
    return list(train_forked(commands, data.parent).values())


def tune_plain(data: Path) -> dict[int, tuple[Setting, Run]]:
    """Return the best setting of each width, and its run."""
    settings = [{"lr": lr, "warmup_updates": warmup} for lr, warmup in RATES_AND_WARMUPS]
    runs = {width: _train(data, width, settings) for width in (FULL, NARROW)}
    print_markdown(
        ["Width", *(f"{s['lr']}, {s['warmup_updates']}" for s in settings)],
        [[width, *(each.loss for each in own)] for width, own in runs.items()],
    )
    return {
        width: min(zip(settings, own, strict=True), key=lambda trial: trial[1].loss)
        for width, own in runs.items()
    }


def tune_muir(data: Path, first: Setting, full: Run, narrow: Run) -> Setting:
    slope = (narrow.loss - full.loss) / math.log(narrow.parameters / full.parameters)
    best, least, rows = first, math.inf, []
    for change in (lambda _: {}, *CHANGES):
        setting = best | change(best)
        (run,) = _train(data, FULL, [setting])
        excess = run.loss - full.loss - slope * math.log(run.parameters / full.parameters)
        if excess < least and run.parameters <= (1 - LEAST_SAVING) * full.parameters:
            best, least = setting, excess
        rows.append([*setting.values(), f"{run.parameters:,}", run.loss, f"{excess:+.3f}"])
    print_markdown([*map(flag, first), "Parameters", "Loss", "Above plain"], rows)
    return best


def equal_width(full: Run, parameters: float) -> int:
    """Find the even width at which a plain model comes nearest to so many `parameters`."""
    trained = open_model(full.last)

    def distance(width: int) -> float:
        sizes = {
            name: n * width // FULL for name, n in vars(trained.args).items() if _is_width(name)
        }
        plain = TrainedModel.build(trained.description, trained.flags | sizes)
        return abs(parameters_in_use(plain.model) - parameters)

    return min(range(FULL // 2, FULL + 1, 2), key=distance)


def _is_width(name: str) -> bool:
    return name.endswith("embed_dim") or name in ("decoder_input_dim", "decoder_output_dim")


def run(raw: Path, out: Path) -> None:
    data = prepare(raw, "de-en", out / "data-bin")
    plain = tune_plain(data)
    (rate, full), (narrow_rate, narrow) = plain[FULL], plain[NARROW]
    tuned = tune_muir(data, rate | FIRST, full, narrow)
    commands = {"Plain, full": command(data, FULL, rate), "MUiR": command(data, FULL, tuned)}
    systems = train_seeds(commands, out, greedy_bleu)
    width = equal_width(full, fmean(each.parameters for each in systems["MUiR"]))
    equal = {f"Plain, width {width}": command(data, width, narrow_rate)}
    systems |= train_seeds(equal, out, greedy_bleu)
    print_markdown(
        ["", "Parameters", "Validation loss", "Test BLEU"],
        [
            [
                name,
                f"{fmean(each.parameters for each in runs):,.0f}",
                with_error([each.loss for each in runs], 3),
                with_error(column(runs, "bleu")),
            ]
            for name, runs in systems.items()
        ],
    )
