"""Kills training at random moments, resumes it, and compares the end with an uninterrupted run."""

import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import torch
import typer

from benchmarks import common
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.formats.journal import HISTORY, Journal
from fairseq_ext.formats.lca_store import FILE

UPDATES, SAVE_INTERVAL = 30, 7
TRAINING = (
    f"{common.OURS} {common.size_flags(1, 4, 32, 64, heads=2)} --target-layers 2 --dropout 0.1 "
    "--optimizer adam --lr 0.005 --max-tokens 200 --num-workers 0 --cpu --log-interval 1 "
    f"--max-update {UPDATES} --save-interval-updates {SAVE_INTERVAL} --max-valid-steps 1 "
    "--muir --muir-generation 4 --lca --lca-window 5 --lca-fixed-batches 1"
)


class Moment(NamedTuple):
    update: int
    """The kill comes once so many updates are done,"""
    delay: float = 0.0
    """and so many seconds later,"""
    during: str = ""
    """or as soon as a file of this pattern is being written."""


def random_moment(rng: random.Random, during_a_save: bool) -> Moment:
    if not during_a_save:
        return Moment(rng.randrange(UPDATES - 3), rng.uniform(0, 0.05))
    file = rng.choice(["checkpoint_[0-9]*.tmp", "checkpoint_last.pt.tmp"])
    return Moment(rng.randrange(SAVE_INTERVAL, UPDATES - SAVE_INTERVAL), during=file)


def start(data: Path, run: Path) -> "subprocess.Popen[bytes]":
    run.mkdir(exist_ok=True)
    command = ["-m", "fairseq_cli.train", str(data), *TRAINING.split(), "--save-dir", str(run)]
    with (run / "train.log").open("a") as log:
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        return subprocess.Popen([sys.executable, *command], stdout=log, stderr=log, env=environment)


def finish(data: Path, run: Path) -> None:
    if start(data, run).wait():
        raise RuntimeError((run / "train.log").read_text()[-3000:])


def kill(data: Path, run: Path, moment: Moment) -> bool:
    """Returns whether the kill cut a checkpoint off."""
    with start(data, run) as process:
        history = Journal(run / HISTORY)
        while process.poll() is None and not any(
            record["update"] >= moment.update for record in history.read()[-1:]
        ):
            time.sleep(0.01)
        while moment.during and process.poll() is None and not any(run.glob(moment.during)):
            pass
        time.sleep(moment.delay)
        process.kill()
    if not process.returncode:
        raise RuntimeError(f"the run ended before {moment}")
    return any(run.glob("*.tmp"))


def differences(run: Path, reference: Path) -> list[str]:
    """The model's state holds the gates and MUiR's alignment too."""
    found = [] if _records(run) == _records(reference) else [FILE]
    for name in ("checkpoint_last.pt", "checkpoint_best.pt"):
        ours, theirs = (Checkpoint(folder / name).weights for folder in (run, reference))
        found += [f"{name}: {key}" for key in theirs if not torch.equal(ours[key], theirs[key])]
    return found


def _records(run: Path) -> list[str]:
    with closing(sqlite3.connect(run / FILE)) as db:
        return sorted(db.iterdump())


def main(data: Path, kills: int = 20, seed: int = 1) -> None:
    """DATA is any data-bin of parallel text. Every third kill aims at a save."""
    rng = random.Random(seed)
    moments = [random_moment(rng, during_a_save=index % 3 == 0) for index in range(kills)]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        finish(data, reference := Path(scratch, "uninterrupted"))

        def trial(index: int) -> tuple[bool, list[str]]:
            run = Path(scratch, str(index))
            cut_off = kill(data, run, moments[index])
            finish(data, run)
            return cut_off, differences(run, reference)

        results = list(pool.map(trial, range(kills)))
    rows = [
        [moment.update, "yes" if cut_off else "no", ", ".join(found[:3]) or "none"]
        for moment, (cut_off, found) in zip(moments, results, strict=True)
    ]
    common.print_markdown(["Killed after update", "During a save", "Differences"], rows)
    sys.exit(any(found for _, found in results))


if __name__ == "__main__":
    typer.run(main)
