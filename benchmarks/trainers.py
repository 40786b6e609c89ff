"""Real ``fairseq-train`` processes that take turns, a few updates at a time.

Run as a module, this is one such process.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

_COMMON = (
    "--optimizer adam --lr 0.0005 --clip-norm 1 --label-smoothing 0.1 --max-update 100000 "
    "--share-decoder-input-output-embed --no-save --disable-validation --num-workers 0"
)
_ON_STAND_IN = "--on-stand-in"


class Turn(NamedTuple):
    seconds: float
    tokens: int
    peak_bytes: int
    flops: int
    operations: int = 0
    waits: int = 0
    """These are counted only on the stand-in device: reads from it, and uploads that block."""
    our_waits: int = 0


class Trainer:
    def __init__(self, process: "subprocess.Popen[str]", log: Path) -> None:
        self.process, self.log = process, log

    def run(self, updates: int, count_flops: bool = False, count_operations: bool = False) -> Turn:
        assert self.process.stdin is not None and self.process.stdout is not None
        print(
            json.dumps([updates, count_flops, count_operations]),
            file=self.process.stdin,
            flush=True,
        )
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"fairseq-train failed:\n{self.log.read_text()[-3000:]}")
        return Turn(*json.loads(answer))


@contextmanager
def trainers(
    data: Path, commands: dict[str, str], on_stand_in: bool = False
) -> Iterator[dict[str, Trainer]]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        started = {}
        for index, (name, flags) in enumerate(commands.items()):
            log, folder = Path(scratch, f"{index}.log"), Path(scratch, str(index))
            arguments = [str(data), "--save-dir", str(folder), *f"{_COMMON} {flags}".split()]
            arguments.append(_ON_STAND_IN if on_stand_in else "--cpu")
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(log.open("w")),
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            started[name] = Trainer(process, log)
        yield started


def take_turns(running: dict[str, Trainer], rounds: int, updates: int) -> dict[str, list[Turn]]:
    turns: dict[str, list[Turn]] = {name: [] for name in running}
    for _ in range(rounds):
        for name, trainer in running.items():
            turns[name].append(trainer.run(updates))
    return turns


def _serve() -> None:
    """Train, but only as many updates as the parent asks for at a time."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from benchmarks import stand_in

    if _ON_STAND_IN in sys.argv:
        sys.argv.remove(_ON_STAND_IN)
        stand_in.install()
    import torch
    from fairseq_cli import train
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import FlopCounterMode

    class Operations(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(
            self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            self.count += 1
            return operation(*args, **(kwargs or {}))

    step = train.Trainer.train_step

    def turns() -> Iterator[list[int]]:
        for line in sys.stdin:
            updates, count_flops, count_operations = json.loads(line)
            counter, operations = FlopCounterMode(display=False), Operations()
            tokens: list[int] = []
            start = time.perf_counter()
            with (
                counter if count_flops else ExitStack(),
                operations if count_operations else ExitStack(),
                stand_in.recorded() as waits,
            ):
                for _ in range(updates):
                    yield tokens
            seconds = time.perf_counter() - start
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peak *= 1 if sys.platform == "darwin" else 1024
            counts = counter.get_total_flops(), operations.count
            all_waits, ours = len(waits.reads + waits.uploads), waits.ours + waits.our_uploads
            turn = Turn(seconds, sum(tokens), peak, *counts, all_waits, ours)
            print(json.dumps(turn), file=answers, flush=True)

    schedule = turns()

    def paced_step(trainer: Any, samples: list[dict[str, Any]]) -> Any:
        if trainer.get_num_updates() == 0:
            for name, parameter in trainer.model.named_parameters():
                if name.endswith("layer_logits"):
                    parameter.data.zero_()  # the example's are uninitialised, and may be NaN
                elif name.endswith("scaled_logits"):
                    # Pairs then differ, which is our slowest case, and alike in each precision.
                    parameter.data.copy_(0.01 * torch.randn(parameter.shape))
        batches = [b for each in samples for b in ([each] if "ntokens" in each else each.values())]
        next(schedule).append(sum(batch["ntokens"] for batch in batches))
        return step(trainer, samples)

    train.Trainer.train_step = paced_step
    train.cli_main()


if __name__ == "__main__":
    _serve()
