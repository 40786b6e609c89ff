import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.errors import UserError

_MARKER = "demo.txt"
_CAVEAT = (
    "These are formulaic phrases from the Unicode CLDR, not a benchmark: "
    "the scores show only that the tools work."
)
_SIZES = {"test": 100, "valid": 50, "train": 4000}
_TRAINING = (
    "--user-dir fairseq_ext --task ext_translation --arch latent_transformer_tiny "
    "--criterion latent_depth_cross_entropy --target-layers 3 --share-all-embeddings --dropout 0 "
    "--optimizer adam --adam-betas (0.9,0.98) --clip-norm 1 --lr 0.005 "
    "--lr-scheduler polynomial_decay --max-tokens 1000 --num-workers 0 "
    "--no-epoch-checkpoints --log-format json --log-interval 25"
)


def demo(
    out: Annotated[Path, Option(help="The folder to work in.")] = Path("runs/demo"),
    updates: Annotated[int, Option(min=10, help="Updates to train for.")] = 1000,
) -> None:
    """Train and use a small model on built-in phrases, offline, in a few minutes."""
    from fairseq_ext.corpus import cldr

    _claim(out)
    raw, data, run = out / "raw", out / "data-bin", out / "run"
    pairs = ",".join(f"{cldr.SOURCE}-{target}" for target in cldr.TARGETS)
    _say(f"Writing English phrases and their translations into eight languages to {raw}.")
    cldr.write_corpus(raw, _SIZES)
    _run("fairseq-ext", "prepare", raw, "--lang-pairs", pairs, "--vocab-size", 1000, "--out", data)
    schedule = ["--warmup-updates", updates // 10, "--total-num-update", updates]
    flags = [*_TRAINING.split(), *schedule, "--max-update", updates, "--save-dir", run]
    _train(data, *flags, log=out / "train.log", updates=updates)
    model = run / "checkpoint_best.pt"
    _run("fairseq-ext", "evaluate", model, "--data", data)
    _run("fairseq-ext", "layers", model)
    phrases = "".join((raw / "test.en").read_text(encoding="utf-8").splitlines(keepends=True)[:4])
    print(f"Phrases that training never saw:\n{phrases}", end="", flush=True)
    for target in ("pt", "ru"):
        _run("fairseq-ext", "translate", model, "-s", "en", "-t", target, text=phrases)
    print(f"\n{_CAVEAT}")


def _claim(out: Path) -> None:
    """Start afresh in a folder that an earlier demo made, and in no other that holds files."""
    if not (out / _MARKER).exists() and out.exists() and any(out.iterdir()):
        raise UserError(f"{out} holds files that the demo did not make; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).write_text(f"Made by fairseq-ext demo. {_CAVEAT}\n", encoding="utf-8")
    shutil.rmtree(out / "run", ignore_errors=True)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _announce(program: str, *arguments: object) -> list[str]:
    """Show a command as a user would type it; return it for this very environment."""
    words = list(map(str, arguments))
    _say(f"\n$ {shlex.join([program, *words])}")
    return [shutil.which(program, path=sysconfig.get_path("scripts")) or program, *words]


def _run(program: str, *arguments: object, text: str = "") -> None:
    command = _announce(program, *arguments)
    if subprocess.run(command, input=text, encoding="utf-8", check=False).returncode:
        raise UserError(f"{program} {arguments[0]} failed, for the reason above")


def _train(*arguments: object, log: Path, updates: int) -> None:
    from rich.console import Console
    from rich.progress import Progress

    command = _announce("fairseq-train", *arguments)
    with (
        log.open("w", encoding="utf-8") as file,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=file, encoding="utf-8"
        ) as training,
        Progress(console=Console(stderr=True)) as progress,
    ):
        bar = progress.add_task("Training", total=updates)
        for line in training.stdout or ():
            print(line, end="", file=file, flush=True)
            if "| train_inner |" in line:
                stats = json.loads(line[line.index("{") :])
                description = f"Training, loss {stats['loss']}"
                progress.update(bar, completed=int(stats["num_updates"]), description=description)
    if training.returncode:
        raise UserError(f"fairseq-train failed; {log} has the reason")
    _say(f"The log is in {log}.")
