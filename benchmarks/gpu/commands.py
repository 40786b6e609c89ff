"""fairseq's commands in this process, which spares each the start of Python and of CUDA."""

import io
import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

PRECISIONS = {
    "fp32": "",
    "fp16": "--fp16 --fp16-init-scale 8",
    "bf16": "--bf16",
    "amp": "--amp --fp16-init-scale 8",
}
TRAINING = "--optimizer adam --clip-norm 1 --num-workers 0 --log-format json --no-epoch-checkpoints"


def fairseq(command: str, flags: str) -> str:
    """Run ``fairseq-<command>`` on one worker, and return all that it printed and logged."""
    main, printed = import_module(f"fairseq_cli.{command}").cli_main, io.StringIO()
    handler = logging.StreamHandler(printed)
    handler.setFormatter(logging.Formatter("| %(name)s | %(message)s"))
    with (
        patch.object(sys, "argv", [command, *flags.split(), "--distributed-world-size", "1"]),
        patch.object(logging.root, "handlers", [handler]),
        redirect_stdout(printed),
    ):
        level = logging.root.level
        logging.root.setLevel(logging.INFO)
        try:
            main()
        finally:
            logging.root.setLevel(level)
    return printed.getvalue()


def cpu_seconds_of_training(flags: str) -> float:
    torch.set_num_threads(1)
    start = time.process_time()
    fairseq("train", f"{flags} --cpu")
    return time.process_time() - start


def validation_loss(log: str) -> float:
    return float(json.loads(log.rpartition("| valid | ")[2].splitlines()[0])["valid_loss"])


@contextmanager
def decided_gates() -> Iterator[None]:
    """Start the gates far enough apart that no rounding changes which layers a pair keeps.

    Pairs keep different layers, which is our slowest case. The example's gates are otherwise
    uninitialised memory.
    """
    from fairseq.trainer import Trainer

    build = Trainer.__init__

    def start(trainer: Any, cfg: Any, task: Any, model: torch.nn.Module, *rest: Any) -> None:
        row = 0
        for name, logits in model.named_parameters():
            if name.endswith(("layer_logits", "scaled_logits")):
                order = (torch.arange(logits.size(-1)) + row) % logits.size(-1)
                scale = 1 / 20 if name.endswith("scaled_logits") else 1
                logits.data.copy_(scale * (2.0 * (order % 2) - 1 + order / 4 / len(order)))
                row += 1
        build(trainer, cfg, task, model, *rest)

    with patch.object(Trainer, "__init__", start):
        yield
