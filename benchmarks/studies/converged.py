"""Static, nested and gated depths, and AdaNorm, each trained for 20 epochs of three pairs."""

import tempfile
import time
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import torch
from fairseq.trainer import Trainer

from benchmarks.common import print_markdown
from benchmarks.gpu.commands import fairseq
from benchmarks.studies.recipe_runs import METRIC, Run, finish_all, training_flags
from fairseq_ext.analysis.scoring.significance import bleu_lead_interval
from fairseq_ext.formats.scores import Evaluation
from fairseq_ext.text.scoring import Scorer

PAIRS, SEEDS, DEPTHS = "en-de,en-fr,en-cs", (1,), (1, 2, 4)
UPDATES = 8800
NESTED_UPDATES = UPDATES * 8 // 10
"""These take about half the time of the three static runs."""
SHARED = (
    "size=small task.eval_bleu=false dataset.max_tokens=4096 "
    "model.encoder_attention_heads=2 model.decoder_attention_heads=2 "
    "optimization.lr=[0.01] checkpoint.save_interval_updates=400"
)
ADANORM = "+model.norm_scope=all +model.adanorm_scale=1"
SYSTEMS = {
    **{f"static-{depth}": (f"model.decoder_layers={depth}", UPDATES) for depth in DEPTHS},
    "nested": ("system=nested", NESTED_UPDATES),
    "nested-even": ("system=nested +criterion.shallow_weight=0.5", NESTED_UPDATES),
    "one-depth": ("system=latent_decoder", UPDATES),
    "published": ("system=published", UPDATES),
    "adanorm": (f"norm=adanorm {ADANORM}", UPDATES),
    "half-as-long": ("", UPDATES // 2),
}
ROWS = [
    *((f"static-{depth}", depth) for depth in DEPTHS),
    *((system, depth) for system in ("nested", "nested-even") for depth in DEPTHS),
    ("one-depth", 2),
    ("published", 2),
    ("adanorm", 4),
    ("half-as-long", 4),
]
_TIMED_UPDATES = 200


def overrides(system: str, updates: int | None = None) -> str:
    own, length = SYSTEMS[system]
    return f"{SHARED} {own} optimization.max_update={updates or length}"


def plan(out: Path) -> dict[str, list[Run]]:
    """Return each system's runs. More `SEEDS` add runs to a finished study."""
    return {
        system: [
            Run(
                out / f"{system}-seed{seed}",
                f"{overrides(system)} common.seed={seed} --precision bf16",
                PAIRS,
                DEPTHS[:-1] if system.startswith("nested") else (),
            )
            for seed in SEEDS
        ]
        for system in SYSTEMS
    }


def run(raw: Path, out: Path) -> None:
    runs = plan(out)
    finish_all([each for seeds in runs.values() for each in seeds], raw)
    print_scores(runs)
    print_times(runs["nested"][0].folder / "data-bin")


def print_scores(runs: dict[str, list[Run]]) -> None:
    rows = []
    for system, depth in ROWS:
        seeds = [each.scores(depth) for each in runs[system]]
        static = [each.scores() for each in runs[f"static-{depth}"]]
        by_pair = (fmean(s.pairs[p].scores[METRIC] for s in seeds) for p in PAIRS.split(","))
        losses = [each.validation_losses(depth) for each in runs[system]]
        rows.append(
            [
                system,
                depth,
                *(f"{score:.2f}" for score in by_pair),
                f"{fmean(each.mean(METRIC) for each in seeds):.2f}",
                "" if system.startswith("static") else _lead(seeds, static),
                f"{fmean(each[max(each)] for each in losses):.3f}",
                f"{fmean(map(_fall_in_last_tenth, losses)):.3f}",
            ]
        )
    scores = *PAIRS.split(","), "Mean", "Against static"
    print_markdown(["System", "Depth", *scores, "Validation loss", "Its last fall"], rows)


def _lead(ours: list[Evaluation], theirs: list[Evaluation]) -> str:
    """Write the difference of the means over seeds and pairs, and its 95% interval."""
    first, second = (fmean(each.mean(METRIC) for each in seeds) for seeds in (ours, theirs))
    texts = (
        [pair.scored(METRIC) for each in seeds for pair in each.pairs.values()]
        for seeds in (ours, theirs)
    )
    low, high = bleu_lead_interval(Scorer("none"), *texts)
    return f"{first - second:+.2f} ({low:+.2f} to {high:+.2f})"


def _fall_in_last_tenth(losses: dict[int, float]) -> float:
    end = max(losses)
    return min(loss for update, loss in losses.items() if update <= 0.9 * end) - losses[end]


def print_times(data: Path) -> None:
    """Runs side by side disturb each other, so time a short copy of each, with all its phases."""
    torch.set_num_threads(1)
    systems = [*(f"static-{depth}" for depth in DEPTHS), "nested"]
    _seconds_an_update(systems[0], data)  # warms the kernels up
    seconds = [_seconds_an_update(each, data) * SYSTEMS[each][1] for each in systems]
    share = seconds[-1] / sum(seconds[:-1])
    cells = [*(f"{each:,.0f}" for each in seconds), f"{share:.2f}"]
    print_markdown([*(f"{each}, seconds" for each in systems), "Nested / all static"], [cells])


def _seconds_an_update(system: str, data: Path) -> float:
    take_step, seconds = Trainer.train_step, []

    def timed_step(*args: object) -> object:
        start = time.perf_counter()
        log = take_step(*args)
        seconds.append(time.perf_counter() - start)
        return log

    flags = training_flags(f"{overrides(system, _TIMED_UPDATES)} lr_scheduler.warmup_updates=1")
    flags += " --bf16 --cpu --disable-validation --no-save"
    with tempfile.TemporaryDirectory() as run, patch.object(Trainer, "train_step", timed_step):
        fairseq("train", f"{data} {flags} --save-dir {run}")
    return fmean(seconds[1:])
