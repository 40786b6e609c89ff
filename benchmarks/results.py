"""The studies of docs/results.md. A finished run in OUT is not trained again."""

import subprocess
import sys
from pathlib import Path

import typer

from benchmarks.runs import run_recipes
from benchmarks.studies import defaults, halving_roberta, halving_stock, kinship, nesting
from benchmarks.studies.trials import SEEDS

NORMS = ("layernorm", "simple", "detach", "adanorm")
NORM_SIZE = (
    "bpe.vocab_size=2000 model.decoder_layers=2 optimization.max_update=1500 task.eval_bleu=false"
)

app = typer.Typer()


@app.command()
def depth(raw: Path, out: Path) -> None:
    """Compare nested depths with their baselines. RAW holds Tatoeba's es, fr, de and nl."""
    nesting.run(raw, out)


@app.command("defaults")
def gate_defaults(raw: Path, out: Path) -> None:
    """Compare the gates' defaults with tuned flags. RAW holds Tatoeba's es, fr, de and nl."""
    defaults.run(raw, out)


@app.command("kinship")
def mask_kinship(raw: Path, out: Path) -> None:
    """Test the masks' kinship. RAW holds train.es-en.tsv.xz and so on, for seven languages."""
    kinship.run(raw, out)


@app.command()
def halve_stock(raw: Path, out: Path) -> None:
    """Halve a model that plain fairseq trains. RAW holds Tatoeba's seven languages."""
    halving_stock.run(raw, out)


@app.command()
def halve_roberta(raw: Path, out: Path) -> None:
    """Halve roberta-base, which is downloaded. RAW holds Multi30k."""
    halving_roberta.run(raw, out)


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
