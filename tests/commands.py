"""The real entry points, called in this process: each costs seconds to start in a new one."""

import contextlib
import importlib
import io
import json
import logging
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from fairseq_ext.cli.main import main
from tests.composing import compose_once

ROOT = Path(__file__).parent.parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
# TESTS_SEED=3 shows whether a test that learns or draws passes by luck. The corpus stays the same.
SEED = int(os.environ.get("TESTS_SEED", 0))
PLUGIN = "--user-dir fairseq_ext --task ext_translation"
SIZES = (
    "--encoder-layers 2 --decoder-layers 4 --encoder-embed-dim 32 --decoder-embed-dim 32 "
    "--encoder-ffn-embed-dim 64 --decoder-ffn-embed-dim 64 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2"
)
OPTIMISER = (
    "--optimizer adam --lr 0.005 --max-tokens 300 --num-workers 0 --no-epoch-checkpoints "
    f"--seed {SEED + 1}"
)
GATED = f"{PLUGIN} --arch latent_transformer --criterion latent_depth_cross_entropy"
MULTITASK = (
    "--user-dir fairseq_ext --task ext_multitask --arch multitask --criterion multitask "
    "--batch-size 1 --optimizer adam --lr 0.002 --num-workers 0 --log-format json "
    f"--seed {SEED + 1}"
)


def words(*arguments):
    return [w for a in arguments for w in (shlex.split(a) if isinstance(a, str) else [str(a)])]


@contextlib.contextmanager
def _captured():
    result = SimpleNamespace()
    out, log = io.StringIO(), io.StringIO()
    handler, root = logging.StreamHandler(log), logging.getLogger()
    handler.setFormatter(logging.Formatter("%(name)s | %(message)s"))
    handlers, level = root.handlers, root.level
    root.handlers, root.level = [handler], logging.INFO
    try:
        with contextlib.redirect_stdout(out):
            yield result
    finally:
        root.handlers, root.level = handlers, level
        result.out, result.log = out.getvalue(), log.getvalue()


def fairseq(command, *arguments):
    """Run ``fairseq-<command>``; return its ``out`` and its ``log``."""
    compose_once()
    with patch.object(sys, "argv", [f"fairseq-{command}", *words(*arguments)]), _captured() as run:
        importlib.import_module(f"fairseq_cli.{command}").cli_main()
    return run


def train(data, save_dir, *arguments, sizes=SIZES):
    common = f"{sizes} {OPTIMISER} --log-format json"
    run = fairseq("train", data, "--save-dir", save_dir, common, *arguments)
    run.last, run.best = save_dir / "checkpoint_last.pt", save_dir / "checkpoint_best.pt"
    return run


def logged(run, tag):
    """The statistics that a training run logged under ``train_inner``, ``train`` or ``valid``."""
    found = re.findall(rf"(?:^|\| ){tag} \| (\{{.*)", run.log + run.out, re.MULTILINE)
    return list(map(json.loads, found))


def hypotheses(run, kind="D"):
    """The translations that fairseq-generate or -interactive printed, in the input's order."""
    rows = [line.split("\t") for line in run.out.splitlines() if line.startswith(f"{kind}-")]
    return [row[-1] for row in sorted(rows, key=lambda row: int(row[0][2:]))]


def ext(*arguments, stdin=b""):
    """Run ``fairseq-ext``; return its ``out``, its ``log`` and its ``error`` message, if any."""
    typed = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with patch.object(sys, "stdin", typed), _captured() as run:
        try:
            main(words(*arguments))
        except SystemExit as stop:
            run.error = stop.code or None
    return run


def ok(*arguments, **options):
    run = ext(*arguments, **options)
    assert run.error is None, run.error
    return run


def spawn(*command, env=None, **options):
    """Run a program of this environment in a new process."""
    path = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        list(map(str, command)),
        env={**os.environ, "PATH": path, **(env or {})},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
        **options,
    )


def documented(page, mark):
    """The Python example of a page of the docs that holds `mark`."""
    blocks = (ROOT / "docs" / page).read_text(encoding="utf-8").split("```python\n")[1:]
    return next(code for block in blocks if mark in (code := block.partition("```")[0]))
