"""Many short training runs, each in a fork of a process that has imported fairseq once."""

import gc
import hashlib
import json
import logging
import math
import multiprocessing
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import torch

import fairseq_ext
from benchmarks.runs import WORKERS, last_validation
from benchmarks.studies.trials import SEEDS
from fairseq_ext.analysis.scoring.scores import evaluate
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.methods.generated import parameters_in_use

Key = TypeVar("Key")
Figures = dict[str, float]

_COMMON = "--user-dir fairseq_ext --num-workers 0 --log-format json --cpu"
_ONLY_AT_THE_END = "--validate-interval 9999 --save-interval 9999 --no-epoch-checkpoints"
_SLOW_IMPORTS = ("fairseq_cli.train", "fairseq_ext.plugin", "torch._dynamo")


@dataclass(frozen=True, kw_only=True)
class Run:
    folder: str
    command: str
    cpu_seconds: float
    """The imports are left out."""
    parameters: int = 0
    """Of a pool's parameters, only those in use count."""
    valid: Figures = field(default_factory=dict)
    """These come from the last validation, and are missing if the run diverged."""
    test: Figures = field(default_factory=dict)

    @property
    def last(self) -> Path:
        return Path(self.folder, "checkpoint_last.pt")

    @property
    def loss(self) -> float:
        """The validation loss in bits a token, without smoothing."""
        return self.valid.get("nll_loss", self.valid.get("loss", math.inf))


Tester = Callable[[Run], Figures]


def linear_decay(rate: float, warm_up: int, updates: int) -> str:
    return (
        f"--optimizer adam --adam-betas 0.9,0.98 --lr {rate} --lr-scheduler polynomial_decay "
        f"--warmup-updates {warm_up} --max-update {updates} --total-num-update {updates}"
    )


def train_forked(
    commands: Mapping[Key, str], out: Path, tester: Tester | None = None
) -> dict[Key, Run]:
    """A run's folder is named by its command, so the tables that share a run train it once."""
    torch.set_num_threads(1)
    for module in _SLOW_IMPORTS:
        import_module(module)
    gc.freeze()
    jobs = [
        (out / "runs" / hashlib.sha256(command.encode()).hexdigest()[:12], command, tester)
        for command in commands.values()
    ]
    with multiprocessing.get_context("fork").Pool(WORKERS, maxtasksperchild=1) as pool:
        return dict(zip(commands, pool.starmap(_perform, jobs, chunksize=1), strict=True))


def train_seeds(
    commands: Mapping[Key, str], out: Path, tester: Tester | None = None
) -> dict[Key, list[Run]]:
    """The systems take turns, so that a slow spell of the machine falls on all of them."""
    seeded = {
        # Seed 1 is fairseq's default, so a trial of the search serves as the first.
        (key, seed): command if seed == 1 else f"{command} --seed {seed}"
        for seed in SEEDS
        for key, command in commands.items()
    }
    runs = train_forked(seeded, out, tester)
    return {key: [runs[key, seed] for seed in SEEDS] for key in commands}


def best(trials: Mapping[Key, Run]) -> Key:
    return min(trials, key=lambda key: trials[key].loss)


def column(runs: Sequence[Run], figure: str) -> list[float]:
    return [run.test[figure] for run in runs]


def greedy_bleu(run: Run) -> Figures:
    """Translate the test set of the run's data-bin."""
    translator, data = fairseq_ext.load(run.last, "cpu"), DataBin(Path(run.command.split()[0]))
    scores = evaluate(translator, data, beam=1, max_len_a=1.5, max_len_b=10, batch_size=256)
    return {"bleu": scores.mean("bleu")}


def validate_on_test(flags: str, run: Run) -> Figures:
    """Run ``fairseq-validate`` with these `flags`."""
    folder = Path(run.folder, "test")
    _run_command("validate", f"{flags} --path {run.last} --valid-subset test", folder)
    return _figures(folder, "test")


def _perform(folder: Path, command: str, tester: Tester | None) -> Run:
    record = folder / "run.json"
    run = Run(**json.loads(record.read_text())) if record.exists() else _train(folder, command)
    record.write_text(json.dumps(asdict(run)))
    if tester is not None and not run.test:
        run = replace(run, test=tester(run))
        record.write_text(json.dumps(asdict(run)))
    return run


def _train(folder: Path, command: str) -> Run:
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted run would be resumed
    start = time.process_time()
    _run_command("train", f"{_ONLY_AT_THE_END} {command} --save-dir {folder}", folder)
    run = Run(
        folder=str(folder),
        command=command,
        cpu_seconds=time.process_time() - start,
        valid=_figures(folder, "valid"),
    )
    print(f"finished {folder} in {run.cpu_seconds:.0f} s: {run.loss}", file=sys.stderr, flush=True)
    if not run.last.exists():
        return run
    return replace(run, parameters=parameters_in_use(open_model(run.last).model))


def _run_command(name: str, flags: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sys.argv = [f"fairseq-{name}", *f"{flags} {_COMMON}".split()]
    with (folder / "train.log").open("w", 1) as log, redirect_stdout(log), redirect_stderr(log):
        command = import_module(f"fairseq_cli.{name}")
        logging.basicConfig(stream=log, format="| %(name)s | %(message)s", level="INFO", force=True)
        try:
            command.cli_main()
        except (UserError, SystemExit) as error:
            print(error)
            if "training diverged" not in str(error):
                raise RuntimeError(f"fairseq-{name} failed; see {log.name}") from error
        finally:
            logging.root.handlers.clear()


def _figures(folder: Path, split: str) -> Figures:
    if f"| {split} | " not in (folder / "train.log").read_text():
        return {}
    stats = last_validation(folder, split) or {}
    return {key.removeprefix(f"{split}_"): float(value) for key, value in stats.items()}
