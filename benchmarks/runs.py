"""Whole training runs for the studies, side by side on one thread each."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fairseq_ext
from fairseq_ext.analysis.scores import evaluate
from fairseq_ext.formats.databin import DataBin

_COMMON = "--optimizer adam --adam-betas 0.9,0.98 --num-workers 0 --log-format json --cpu"
_ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1"}
WORKERS = int(os.environ.get("STUDY_WORKERS", os.cpu_count() or 1))
"""So many runs train side by side."""


def train_all(commands: dict[Path, str]) -> None:
    """Train each command into its folder, unless that holds a finished run of the same one."""
    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(_train, commands, commands.values()))


def _train(folder: Path, flags: str) -> None:
    done = folder / "command.txt"
    if done.exists() and done.read_text() == flags:
        return
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "checkpoint_last.pt").unlink(missing_ok=True)
    command = [sys.executable, "-m", "fairseq_cli.train", *f"{_COMMON} {flags}".split()]
    with (folder / "train.log").open("w") as log:
        run = subprocess.run(
            [*command, "--save-dir", folder], stdout=log, stderr=log, env=_ONE_THREAD
        )
    if run.returncode and "training diverged" not in (folder / "train.log").read_text():
        sys.exit(f"training failed; see {folder / 'train.log'}")
    done.write_text(flags)
    print(f"finished {folder}", file=sys.stderr, flush=True)


def mean_bleu(run: Path, data: Path) -> float:
    """On the test split, at beam 5."""
    return evaluate(fairseq_ext.load(run / "checkpoint_last.pt", "cpu"), DataBin(data)).mean("bleu")


def last_validation(folder: Path, split: str = "valid") -> dict[str, Any] | None:
    """None if the run diverged."""
    log = (folder / "train.log").read_text()
    if "training diverged" in log:
        return None
    return json.loads(log.rpartition(f"| {split} | ")[2].splitlines()[0])


def run_recipes(recipe: str, out: Path, runs: dict[str, list[str]]) -> dict[str, str]:
    """Each run's arguments go to the recipe, which shares `out` among them. Returns their logs."""
    script = Path(__file__).parent.parent / "scripts" / f"{recipe}.sh"
    out.mkdir(parents=True, exist_ok=True)
    preparing = threading.Lock()

    def run(name: str) -> str:
        log = out / f"{name}.log"
        with log.open("w") as file, preparing:
            command = [str(script), "--out", str(out), "--name", name, *runs[name]]
            process = subprocess.Popen(command, stdout=file, stderr=file, env=_ONE_THREAD)
            # The first run prepares the data for all.
            while process.poll() is None and not (out / ".data-bin.done").exists():
                time.sleep(1)
        if process.wait():
            sys.exit(f"{recipe} failed; see {log}")
        print(f"finished {out / name}", file=sys.stderr, flush=True)
        return log.read_text()

    with ThreadPoolExecutor(WORKERS) as pool:
        return dict(zip(runs, pool.map(run, runs), strict=True))
