"""The CPU time that Transformer-Tiny takes to reach a validation BLEU, ours and stock fairseq's."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

import fairseq_ext
from benchmarks import common
from benchmarks.gpu.commands import cpu_seconds_of_training
from benchmarks.runs import WORKERS
from benchmarks.studies.recipe_runs import METRIC, prepare_tiny, training_flags
from fairseq_ext.analysis.scoring.scores import evaluate
from fairseq_ext.formats.databin import DataBin

GOAL, MOST_EPOCHS = 35.0, 100
STOCK = (
    f"--task translation -s en -t de --arch transformer {common.size_flags(4, 4, 128, 256)} "
    "--share-all-embeddings --dropout 0.3 --criterion label_smoothed_cross_entropy "
    "--label-smoothing 0.1 --optimizer adam --adam-betas 0.9,0.98 --lr 0.005 --clip-norm 25 "
    "--lr-scheduler inverse_sqrt --warmup-updates 2000 --warmup-init-lr 1e-7 "
    "--max-tokens 4096 --update-freq 2 --max-update 8000"
)
OURS = "size=tiny optimization.max_update=1600"
_ALIKE = "--num-workers 0 --no-epoch-checkpoints"


class Lap(NamedTuple):
    cpu_seconds: float
    bleu: float


def run(raw: Path, out: Path) -> None:
    data, entrants = prepare_tiny(raw, out), {"stock": STOCK, "ours": training_flags(OURS)}
    with ThreadPoolExecutor(WORKERS) as pool:
        results = list(pool.map(lambda name: race(entrants[name], data, out / name), entrants))
    seconds = [sum(lap.cpu_seconds for lap in laps) for laps in results]
    common.print_markdown(
        ["", "Epochs", "Validation BLEU", "CPU seconds", "Ratio"],
        [
            [name, len(laps), f"{laps[-1].bleu:.2f}", f"{own:,.0f}", f"{own / seconds[0]:.2f}"]
            for name, laps, own in zip(entrants, results, seconds, strict=True)
        ],
    )


def race(flags: str, data: Path, folder: Path) -> list[Lap]:
    """Train an epoch at a time until the goal is reached, and go on from the laps on record."""
    record = folder / "laps.json"
    laps = [Lap(*each) for each in json.loads(record.read_text())] if record.exists() else []
    # This process has loaded our plugin, which stock fairseq must train without.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        while len(laps) < MOST_EPOCHS and not any(lap.bleu >= GOAL for lap in laps):
            command = f"{data} {flags} {_ALIKE} --save-dir {folder} --max-epoch {len(laps) + 1}"
            seconds = apart.submit(cpu_seconds_of_training, command).result()
            laps.append(Lap(seconds, _bleu(folder, data)))
            record.write_text(json.dumps(laps))
    return laps


def _bleu(folder: Path, data: Path) -> float:
    torch.set_num_threads(1)
    translator = fairseq_ext.load(folder / "checkpoint_last.pt", "cpu")
    scores = evaluate(translator, DataBin(data), "valid", tokenised=True, lowercase=True, beam=5)
    return scores.mean(METRIC)
