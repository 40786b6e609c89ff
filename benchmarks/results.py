"""Latent depth and the norms against their baselines: three seeds each, through the recipes."""

import subprocess
import sys
from itertools import combinations
from pathlib import Path
from statistics import fmean

import typer

from benchmarks import common
from benchmarks.runs import run_recipes
from fairseq_ext.analysis.layers import describe_layers
from fairseq_ext.checkpoints.finding import open_model

SEEDS = (1, 2, 3)
KEPT = 2  # of the 4 decoder layers of --small
DEPTH_LENGTH = (
    "optimization.max_update=3000 checkpoint.save_interval_updates=500 "
    "checkpoint.keep_interval_updates=1"
)
# Each system's best settings on the validation set; docs/results.md lists those tried.
LOW_RATE = "optimization.lr=[0.012] lr_scheduler.warmup_updates=400"
HIGH_RATE = "optimization.lr=[0.02] lr_scheduler.warmup_updates=800"
OPEN_GATES = (
    "+model.gate_init=4 +model.gate_lr_scale=100 "
    "+model.soft_update=100 +model.anneal_updates=50 +model.commit_update=250"
)
DEPTH_SYSTEMS = {
    "static-shallow": f"system=static {HIGH_RATE} model.decoder_layers={KEPT}",
    # A control: the rate moves BLEU more than it moves the loss that chose it.
    "static-shallow-low-rate": f"system=static {LOW_RATE} model.decoder_layers={KEPT}",
    "static-full": f"system=static {LOW_RATE}",
    "layerdrop": f"system=layerdrop model.decoder_layerdrop=0.25 {HIGH_RATE}",
    "latent": f"system=latent_decoder {OPEN_GATES} {LOW_RATE}",
}
RELATED = ({"en-es", "en-fr"}, {"en-de", "en-nl"})
NORMS = ("layernorm", "simple", "detach", "adanorm")
NORM_SIZE = (
    "bpe.vocab_size=2000 model.decoder_layers=2 optimization.max_update=1500 task.eval_bleu=false"
)

app = typer.Typer()


@app.command()
def depth(raw: Path, out: Path) -> None:
    """RAW holds Tatoeba's es, fr, de and nl with English."""
    _train("tatoeba", raw, out, DEPTH_SYSTEMS, DEPTH_LENGTH)
    for run in (out / f"layerdrop-seed{seed}" for seed in SEEDS):
        pruned = run.with_name(f"pruned-{run.name}")
        _ext("export", run / "checkpoint_last.pt", "--depth", KEPT, "--out", pruned)
        _ext(
            "evaluate", pruned, "--data", out / "data-bin", "--beam", 1, "--save", pruned / "scores"
        )
    _compare(out, [*DEPTH_SYSTEMS, "pruned-layerdrop"], baseline="latent")
    distances: dict[bool, list[int]] = {True: [], False: []}
    for seed in SEEDS:
        rows = describe_layers(open_model(out / f"latent-seed{seed}").model)["decoder"]["rows"]
        for first, second in combinations(rows, 2):
            distances[{first, second} in RELATED].append(rows[first]["hamming"][second])
    means = [f"{fmean(each):.2f} ({min(each)} to {max(each)})" for each in distances.values()]
    common.print_markdown(["Hamming distance", "Related", "Unrelated"], [["", *means]])


@app.command()
def norms(raw: Path, out: Path) -> None:
    """RAW holds Multi30k."""
    _train("multi30k", raw, out, {norm: f"norm={norm}" for norm in NORMS}, NORM_SIZE)
    _compare(out, list(NORMS), baseline="layernorm")


def _train(recipe: str, raw: Path, out: Path, systems: dict[str, str], shared: str) -> None:
    runs = {
        f"{name}-seed{seed}": [
            str(raw),
            "--small",
            "generation.beam=1",
            *f"{shared} {overrides}".split(),
            f"common.seed={seed}",
        ]
        for seed in SEEDS
        for name, overrides in systems.items()
    }
    run_recipes(recipe, out, runs)


def _compare(out: Path, systems: list[str], baseline: str) -> None:
    runs = (f"{name}={out}/{name}-seed*/" for name in systems)
    print(_ext("compare", *runs, "--baseline", baseline, "--format", "markdown"))


def _ext(*arguments: object) -> str:
    command = [sys.executable, "-m", "fairseq_ext", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


if __name__ == "__main__":
    app()
