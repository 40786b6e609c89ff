"""Pruning by LCA against the whole model and four controls, on Multi30k German to English.

    python -m benchmarks.studies.pruning RAW OUT

RAW holds Multi30k. Each run is made only once, on one core.
"""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import torch
import torch._dynamo  # which an optimiser would import inside the timed part
from fairseq_cli import train

import fairseq_ext
from benchmarks.common import PLUGIN, print_markdown, ratios, size_flags, spread
from benchmarks.runs import WORKERS, last_validation
from benchmarks.studies.trials import SEEDS, prepare, with_error
from fairseq_ext.analysis.scores import evaluate
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.serving.depth import footprint

UPDATES, FFN = 800, 256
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
_TRAINING = (
    f"{PLUGIN} --arch deep_transformer --share-all-embeddings --dropout 0 "
    "--criterion latent_depth_cross_entropy --label-smoothing 0.1 --optimizer adam "
    "--adam-betas 0.9,0.98 --clip-norm 1 --lr-scheduler polynomial_decay --num-workers 0 --cpu "
    "--log-format json --validate-interval 99 --save-interval 99 --no-epoch-checkpoints"
)
_SMALL = (
    f"{size_flags(2, 2, 64, FFN)} --max-tokens 1024 --lr 0.01 --warmup-updates 100 "
    f"--max-update {UPDATES} --total-num-update {UPDATES}"
)
# Only its time counts: here the layers do most of the work, as they do in a real model.
_WIDE = (
    f"{size_flags(3, 3, 256, 1024)} --max-tokens 400 --lr 0.001 --warmup-updates 50 "
    "--max-update 100 --total-num-update 100 --disable-validation"
)


@dataclass
class Outcome:
    command: str
    cpu_seconds: float
    parameters: int
    valid_loss: float | None = None
    bleu: float | None = None


def perform(folder: Path, data: Path, flags: str) -> Outcome:
    """Train in this process, so that the time leaves out the imports. It is a fork for one run."""
    command, record = f"{data} {_TRAINING} {flags} --save-dir {folder}", folder / "outcome.json"
    if record.exists() and (known := Outcome(**json.loads(record.read_text()))).command == command:
        return known
    folder.mkdir(parents=True, exist_ok=True)
    (last := folder / "checkpoint_last.pt").unlink(missing_ok=True)
    torch.set_num_threads(1)
    with (folder / "train.log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
    sys.argv, start = ["fairseq-train", *command.split()], time.process_time()
    train.cli_main()
    seconds, translator = time.process_time() - start, fairseq_ext.load(last, "cpu")
    size = footprint(translator.engine.model, translator.find_pair("de", "en"))
    outcome = Outcome(command, seconds, size.parameters)
    if "--disable-validation" not in flags:
        outcome.valid_loss = float((last_validation(folder) or {})["valid_nll_loss"])
        outcome.bleu = evaluate(translator, DataBin(data), beam=1).mean("bleu")
    record.write_text(json.dumps(asdict(outcome)))
    return outcome


def perform_all(
    data: Path, out: Path, shared: str, names: list[str], seeds: tuple[int, ...]
) -> dict[str, list[Outcome]]:
    """The systems take turns, so that a slow spell of the machine falls on all of them."""
    runs = [
        (out / f"{_slug(name)}-seed{seed}", data, f"{shared} {SYSTEMS[name]} --seed {seed}")
        for seed in seeds
        for name in names
    ]
    with multiprocessing.get_context("fork").Pool(WORKERS, maxtasksperchild=1) as pool:
        outcomes = pool.starmap(perform, runs, chunksize=1)
    return {name: outcomes[index :: len(names)] for index, name in enumerate(names)}


def _slug(name: str) -> str:
    return name.lower().replace(",", "").replace(" ", "-")


def print_quality(outcomes: dict[str, list[Outcome]]) -> None:
    def column(name: str, field: str) -> list[float]:
        return [getattr(each, field) for each in outcomes[name]]

    def less_lca(name: str, field: str, digits: int) -> str:
        pairs = zip(column(name, field), column(LCA, field), strict=True)
        return "" if name == LCA else with_error([a - b for a, b in pairs], digits)

    columns: dict[str, Callable[[str], str]] = {
        "System": str,
        "Parameters": lambda name: f"{fmean(column(name, 'parameters')):,.0f}",
        "Validation loss": lambda name: with_error(column(name, "valid_loss"), 3),
        "BLEU": lambda name: with_error(column(name, "bleu")),
        "BLEU less LCA's": lambda name: less_lca(name, "bleu", 2),
        "Time": lambda name: spread(ratios(*(column(n, "cpu_seconds") for n in (name, WHOLE)))),
    }
    print_markdown(list(columns), [[cell(name) for cell in columns.values()] for name in outcomes])


def print_time(outcomes: dict[str, list[Outcome]]) -> None:
    seconds = {name: [each.cpu_seconds for each in runs] for name, runs in outcomes.items()}
    print_markdown(
        ["System", "Parameters", "Time"],
        [
            [name, f"{runs[0].parameters:,}", spread(ratios(seconds[name], seconds[WHOLE]))]
            for name, runs in outcomes.items()
        ],
    )


def main(raw: Path, out: Path) -> None:
    data = prepare(raw, "de-en", out / "data-bin")
    print_quality(perform_all(data, out, _SMALL, list(SYSTEMS), SEEDS))
    print_time(perform_all(data, out / "wide", _WIDE, [WHOLE, LCA], SEEDS))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
