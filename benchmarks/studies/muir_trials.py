"""Trains the short runs of MUiR's studies, each only once, in workers that import fairseq once."""

import contextlib
import gc
import json
import logging
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

import torch

from benchmarks.runs import WORKERS, last_validation
from fairseq_ext.callbacks.muir.sharing import parameters_in_use
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.cli.main import main as fairseq_ext

Key = TypeVar("Key", bound=Hashable)

_COMMON = (
    "--user-dir fairseq_ext --cpu --num-workers 0 --log-format json --no-epoch-checkpoints "
    "--no-save-optimizer-state"
)


@dataclass(frozen=True, kw_only=True)
class Run:
    folder: str
    flags: str
    cpu_seconds: float
    parameters: int
    """Of a pool's parameters, only those in use count."""
    valid: dict[str, float]
    """These are the figures of the last validation."""

    @property
    def last(self) -> Path:
        return Path(self.folder, "checkpoint_last.pt")


def prepare(raw: Path, flags: str, out: Path) -> Path:
    if not out.exists():
        with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(SystemExit):
            fairseq_ext(["prepare", str(raw), *flags.split(), "--out", str(out)])
    if not out.exists():
        sys.exit(f"cannot prepare {raw} with {flags}")
    return out


def train_each(out: Path, commands: Mapping[Key, str]) -> dict[Key, Run]:
    """Train each command into a folder of `out` that is named after its key."""
    folders = [out / "-".join(map(str, k if isinstance(k, tuple) else [k])) for k in commands]
    import_module("torch._dynamo")  # else each new worker's optimiser would
    gc.freeze()
    with ProcessPoolExecutor(WORKERS) as pool:
        return dict(zip(commands, pool.map(_train, folders, commands.values()), strict=True))


def _train(folder: Path, flags: str) -> Run:
    record = folder / "run.json"
    if record.exists() and (known := Run(**json.loads(record.read_text()))).flags == flags:
        return known
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "checkpoint_last.pt").unlink(missing_ok=True)
    start = time.process_time()
    run_command("train", f"{flags} {_COMMON} --save-dir {folder}", folder / "train.log")
    run = Run(
        folder=str(folder),
        flags=flags,
        cpu_seconds=time.process_time() - start,
        parameters=parameters_in_use(open_model(folder / "checkpoint_last.pt").model),
        valid=figures(folder, "valid"),
    )
    record.write_text(json.dumps(asdict(run)))
    print(f"finished {folder}: loss {run.valid['loss']}", file=sys.stderr, flush=True)
    return run


def run_command(command: str, flags: str, log: Path) -> None:
    """Run ``fairseq-<command>`` in this process, on one thread."""
    torch.set_num_threads(1)
    with log.open("w") as file, patch.object(sys, "argv", [command, *flags.split()]):
        handler = logging.StreamHandler(file)
        handler.setFormatter(logging.Formatter("%(levelname)s | %(name)s | %(message)s"))
        with patch.multiple(logging.root, handlers=[handler], level=logging.INFO):
            logging.root.setLevel(logging.INFO)  # which empties the loggers' caches
            import_module(f"fairseq_cli.{command}").cli_main()


def figures(folder: Path, split: str) -> dict[str, float]:
    stats = last_validation(folder, split) or {}
    return {key.removeprefix(f"{split}_"): float(value) for key, value in stats.items()}


def remembered(run: Run, name: str, measure: Callable[[Run], float]) -> float:
    """Measure a run only once, and again if it has been trained anew."""
    record = Path(run.folder, f"{name}.json")
    if not record.exists() or record.stat().st_mtime < run.last.stat().st_mtime:
        record.write_text(json.dumps(measure(run)))
    return float(json.loads(record.read_text()))
