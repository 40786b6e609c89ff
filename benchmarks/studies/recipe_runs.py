"""Whole runs of ``scripts/multi30k.sh``, side by side. Each goes on from where it stopped."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.runs import WORKERS
from fairseq_ext import recipes
from fairseq_ext.formats.journal import HISTORY, Journal
from fairseq_ext.formats.scores import Evaluation

METRIC = "tokenised_bleu"

_RECIPE = Path(__file__).parents[2] / "scripts/multi30k.sh"


@dataclass(frozen=True)
class Run:
    folder: Path
    """Each run prepares a data-bin of its own here, so that none waits for another."""
    arguments: str
    pairs: str
    depths: tuple[int, ...] = ()
    """The test set is also translated at these depths."""

    @property
    def trained(self) -> Path:
        return self.folder / "run"

    def scores_folder(self, depth: int | None = None) -> Path:
        return self.trained / (f"scores-{depth}" if depth in self.depths else "scores")

    def scores(self, depth: int | None = None) -> Evaluation:
        found = Evaluation.find(self.scores_folder(depth))
        assert found is not None, f"{self.trained} has not been scored"
        return found

    def validation_losses(self, depth: int | None = None) -> dict[int, float]:
        """Return the loss in bits a token, by update."""
        records = Journal(self.trained / HISTORY).read()
        key = f"loss_depth_{depth}" if depth in self.depths else "loss"
        return {each["update"]: each["valid"][key] for each in records if "valid" in each}


def finish_all(runs: list[Run], raw: Path) -> None:
    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(partial(finish, raw=raw), runs))


def finish(run: Run, raw: Path) -> None:
    commands = [[_RECIPE, raw, "--out", run.folder, "--name", "run", *run.arguments.split()]]
    for depth in run.depths:
        scoring = f"--depth {depth} --beam 5 --tokenised --lowercase --cost-sentences 0".split()
        places = "--data", run.folder / "data-bin", "--save", run.scores_folder(depth)
        commands.append(["fairseq-ext", "evaluate", run.trained / "model", *places, *scoring])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PAIRS": run.pairs, "OMP_NUM_THREADS": "1", "PATH": path}
    run.folder.mkdir(parents=True, exist_ok=True)
    with (run.folder / "log.txt").open("a") as log:
        for command in commands:
            words = list(map(str, command))
            if subprocess.run(words, stdout=log, stderr=log, env=environment).returncode:
                sys.exit(f"a run failed; see {log.name}")
    print(f"finished {run.folder}", file=sys.stderr, flush=True)


def prepare_tiny(raw: Path, out: Path) -> Path:
    """Return the data-bin that ``size=tiny`` trains on."""
    text, data = out / "raw", out / "data-bin"
    extract = "extract", "multi30k-tokenised", raw, "--lang-pairs", "en-de", "--out", text
    subwords = recipes.command_flags(recipes.compose("multi30k", ["size=tiny"]), "prepare")
    for command in () if data.exists() else (extract, ("prepare", text, *subwords, "--out", data)):
        words = [sys.executable, "-m", "fairseq_ext", *map(str, command)]
        subprocess.run(words, stdout=sys.stderr, check=True)
    return data


def training_flags(overrides: str) -> str:
    """Return the recipe's flags for ``fairseq-train``, of which none holds a space."""
    config = recipes.compose("multi30k", [*overrides.split(), "task.eval_bleu_args=null"])
    return " ".join(recipes.command_flags(config, "train"))
