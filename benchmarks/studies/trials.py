"""Trains and scores small models of the Tatoeba recipe, each on one core and only once."""

import json
import resource
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

import torch

import fairseq_ext
from benchmarks.runs import WORKERS, last_validation, train_all
from fairseq_ext import recipes
from fairseq_ext.analysis.scoring.scores import evaluate
from fairseq_ext.formats.databin import DataBin

SEEDS = (1, 2, 3)
# Each system takes the one of these that was better on the validation set.
LOW_RATE = "optimization.lr=[0.012] lr_scheduler.warmup_updates=200"
HIGH_RATE = "optimization.lr=[0.02] lr_scheduler.warmup_updates=400"
SMALL_TRANSLATOR = (
    "--task ext_translation --arch deep_transformer --dropout 0 --clip-norm 1 "
    "--criterion latent_depth_cross_entropy --label-smoothing 0.1 "
    "--max-tokens-valid 4000 --required-batch-size-multiple 1"
)

_SHARED = (
    "size=small optimizer._name=adam checkpoint.save_interval_updates=0 common.log_format=json"
)
_VOCABULARY = 2000


@dataclass(frozen=True, kw_only=True)
class Trial:
    folder: Path
    data: Path
    overrides: str
    depths: tuple[int, ...] = ()
    """The test set is translated at each of these depths of the decoder."""

    def with_seed(self, seed: int) -> "Trial":
        folder = self.folder.with_name(f"{self.folder.name}-seed{seed}")
        return replace(self, folder=folder, overrides=f"{self.overrides} common.seed={seed}")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    command: str
    cpu_seconds: float
    valid_loss: float
    bleu: dict[str, float]
    """The mean over the pairs of the test set's BLEU, by depth."""


def prepare(raw: Path, pairs: str, out: Path) -> Path:
    if not out.exists():
        flags = "--lang-pairs", pairs, "--vocab-size", str(_VOCABULARY), "--out", str(out)
        command = [sys.executable, "-m", "fairseq_ext", "prepare", str(raw), *flags]
        subprocess.run(command, stdout=sys.stderr, check=True)
    return out


def perform_all(trials: Sequence[Trial]) -> dict[Trial, Outcome]:
    with ProcessPoolExecutor(WORKERS) as pool:
        return dict(zip(trials, pool.map(perform, trials), strict=True))


def perform(trial: Trial) -> Outcome:
    config = recipes.compose("tatoeba", f"{_SHARED} {trial.overrides}".split())
    command = " ".join([str(trial.data), *recipes.command_flags(config, "train")])
    record = trial.folder / "outcome.json"
    if record.exists() and (known := Outcome(**json.loads(record.read_text()))).command == command:
        return known
    (trial.folder / "command.txt").unlink(missing_ok=True)  # a run without a record has no time
    start = _cpu_seconds_of_children()
    train_all({trial.folder: command})
    outcome = Outcome(
        command=command,
        cpu_seconds=_cpu_seconds_of_children() - start,
        valid_loss=float((last_validation(trial.folder) or {}).get("valid_loss", "inf")),
        bleu={str(depth): _bleu(trial, depth) for depth in trial.depths},
    )
    record.write_text(json.dumps(asdict(outcome)))
    return outcome


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _bleu(trial: Trial, depth: int) -> float:
    torch.set_num_threads(1)
    translator = fairseq_ext.load(trial.folder / "checkpoint_last.pt", "cpu", depth=depth)
    return evaluate(translator, DataBin(trial.data), beam=1).mean("bleu")


def with_error(values: Sequence[float], digits: int = 2) -> str:
    """Write the mean and its standard error."""
    return f"{fmean(values):.{digits}f} ± {stdev(values) / len(values) ** 0.5:.{digits}f}"
