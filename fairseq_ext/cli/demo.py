import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option

from fairseq_ext import recipes
from fairseq_ext.cli.shared import new_progress
from fairseq_ext.errors import UserError
from fairseq_ext.formats.demo import demo_folder

_CAVEAT = (
    "These are formulaic phrases from the Unicode CLDR, not a benchmark: "
    "the scores show only that the tools work."
)
_SHIPPED = "en-pt"
_QUICK_TRADEOFF = "--max-loss 1 --sentences 50 --latency-sentences 3"
_SIZES = {"valid": 50, "train": 4000}


def demo(
    context: Context,
    out: Annotated[Path, Option(help="The folder to work in.")] = Path("runs/demo"),
    updates: Annotated[int | None, Option(min=10, help="Train for fewer, or more.")] = None,
    test_phrases: Annotated[int, Option(min=1, max=1000, help="To score in each language.")] = 100,
) -> None:
    """Train and use a small model on built-in phrases, offline, in a few minutes."""
    with demo_folder(out, f"Made by fairseq-ext demo. {_CAVEAT}"):
        _perform(context, out, updates, test_phrases)


def _perform(context: Context, out: Path, updates: int | None, test_phrases: int) -> None:
    from fairseq_ext.corpus.public import cldr

    config = _config(updates)
    raw, data, run, model = out / "raw", out / "data-bin", out / "run", out / _SHIPPED
    pairs = ",".join(f"{cldr.SOURCE}-{target}" for target in cldr.TARGETS)
    _say(f"Writing English phrases and their translations into eight languages to {raw}.")
    cldr.write_corpus(raw, {"test": test_phrases, **_SIZES})
    preparing, training = (recipes.command_flags(config, step) for step in ("prepare", "train"))
    _run(context, "prepare", raw, "--lang-pairs", pairs, *preparing, "--out", data)
    total = config["optimization"]["max_update"]
    _train(data, *training, "--save-dir", run, log=out / "train.log", updates=total)
    _run(context, "evaluate", run, "--data", data, "--save", run / "scores")
    _run(context, "layers", run)
    _run(
        context, "tradeoff", run, "--data", data, "--lang-pairs", _SHIPPED, *_QUICK_TRADEOFF.split()
    )
    _run(context, "export", run, "--pair", _SHIPPED, "--depths-from", run, "--out", model)
    phrases = "".join((raw / "test.en").read_text(encoding="utf-8").splitlines(keepends=True)[:4])
    (out / "phrases.en").write_text(phrases, encoding="utf-8")
    print(f"\nPhrases that training never saw:\n{phrases}", end="", flush=True)
    _run(context, "translate", model, "--input", out / "phrases.en")
    print(f"\n{_CAVEAT}", flush=True)
    if find_spec("altair") and find_spec("vl_convert"):
        _run(context, "report", run, "--out", out / "report.html")
    else:
        _say("The report needs the extra for charts: pip install '.[charts]' in the checkout.")


def _config(updates: int | None) -> dict[str, Any]:
    overrides = ["common.log_format=json", "common.log_interval=20"]  # for the progress bar
    if updates is not None:
        overrides += [
            f"optimization.max_update={updates}",
            f"lr_scheduler.warmup_updates={updates // 10}",
        ]
    return recipes.compose("demo", overrides)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _announce(program: str, *arguments: object) -> list[str]:
    """Show a command as a user would type it, and return its arguments as words."""
    words = list(map(str, arguments))
    _say(f"\n$ {shlex.join([program, *words])}")
    return words


def _run(context: Context, *arguments: object) -> None:
    """Run a command of ours in this process, which saves loading torch again for each."""
    app = context.find_root().command
    # Its results go where those of a command in a process of its own would.
    with redirect_stdout(sys.__stdout__):
        status = app(_announce("fairseq-ext", *arguments), standalone_mode=False)
        sys.stdout.flush()
    if status:  # it was interrupted
        raise Exit(status)


def _train(*arguments: object, log: Path, updates: int) -> None:
    program = shutil.which("fairseq-train", path=sysconfig.get_path("scripts")) or "fairseq-train"
    command = [program, *_announce("fairseq-train", *arguments)]
    with (
        log.open("w", encoding="utf-8") as file,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=file, encoding="utf-8"
        ) as training,
        new_progress() as progress,
    ):
        bar = progress.add_task("Training", total=updates)
        for line in training.stdout or ():
            print(line, end="", file=file, flush=True)
            if "| train_inner |" in line:
                stats = json.loads(line[line.index("{") :])
                done, loss = int(stats["num_updates"]), stats["loss"]
                progress.update(bar, completed=done, description=f"Training, loss {loss}")
                if not progress.console.is_interactive:  # a file would get the bar only at the end
                    _say(f"update {done} of {updates}, loss {loss}")
    if training.returncode:
        raise UserError(f"fairseq-train failed; {log} has the reason")
    _say(f"The log is in {log}.")
