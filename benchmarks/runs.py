"""Whole training runs for the studies, side by side on one thread each."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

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


def last_validation(folder: Path, split: str = "valid") -> dict[str, Any] | None:
    """None if the run diverged."""
    log = (folder / "train.log").read_text()
    if "training diverged" in log:
        return None
    return json.loads(log.rpartition(f"| {split} | ")[2].splitlines()[0])
