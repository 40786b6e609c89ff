"""Checks a GPU against the CPU, and measures it against fairseq's example and stock Transformer."""

import multiprocessing
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import typer

from benchmarks import common
from benchmarks.gpu import corpus, speed
from benchmarks.gpu.checks import TOLERANCES, Checks
from benchmarks.gpu.machine import Device, Result

LARGE = speed.Size(encoder=6, decoder=12, width=512, tokens=4096, updates=15, output_length=30)
SMALL = speed.Size(encoder=1, decoder=2, width=64, tokens=400, updates=3, output_length=6)


class Attempts:
    """One failure should not cost the other results, nor a slow device more than the time given."""

    def __init__(self, minutes: float) -> None:
        self.deadline = time.monotonic() + 60 * minutes
        self.failed = self.left_out = 0

    def run(self, work: Callable[[], Result]) -> Result | str:
        if time.monotonic() > self.deadline:
            self.left_out += 1
            return "out of time"
        try:
            return work()
        except (Exception, SystemExit):
            traceback.print_exc()
            self.failed += 1
            return "FAILED"


def main(
    device: Device | None = None, small: bool = False, minutes: float = 9, precisions: str = ""
) -> None:
    """Check the first GPU against the CPU, then print its speed and memory.

    Without a GPU, or with --small, the sizes are small. No run starts after --minutes.
    --precisions chooses some, as in fp16,amp. The exit status is 1 if anything fails.
    """
    attempts = Attempts(minutes)
    device = device or (Device.cuda if torch.cuda.is_available() else Device.cpu)
    if device is Device.cuda and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU; try --device cpu or --device stand-in")
    device.set_up()
    chosen = precisions.split(",") if precisions else device.precisions()
    if not set(chosen) <= set(device.precisions()):
        sys.exit(f"--precisions are among {','.join(device.precisions())} on this device")
    print("The CPU" if device is Device.cpu else torch.cuda.get_device_name(), end="; ")
    common.print_machine()
    # The peers run in a process without our plugin, which registers the example's names too.
    apart = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), device.set_up)
    with tempfile.TemporaryDirectory() as scratch, apart:
        folder, size = Path(scratch), SMALL if small or device is not Device.cuda else LARGE
        data = corpus.data_bin(folder / "short", words=20, longest=8, sentences=400, held_out=8)
        _check(Checks(device, data, folder / "checks", width=64), chosen, attempts)
        if size is LARGE:
            data = corpus.data_bin(folder / "long", 1600, longest=45, sentences=5000, held_out=512)
        contest = speed.Contest(device, data, folder / "speed", size)
        print(f"{size.encoder}/{size.decoder} layers of width {size.width}; gates keep half.\n")
        if device is Device.stand_in:
            print("The stand-in's speeds mean nothing.\n")
        # Half precision is what most people use, so it comes before the time runs out.
        for precision in sorted(chosen, key=lambda name: name not in ("fp16", "bf16")):
            train = partial(_measure, apart, contest.train, precision)
            results = {name: attempts.run(partial(train, name)) for name in speed.TRAINED}
            _compare((f"Training in {precision}", "Tokens/s", "an update"), results, device)
            if precision in ("fp32", "fp16"):  # fairseq-generate has no other
                decode = partial(_measure, apart, contest.decode, precision)
                results = {name: attempts.run(partial(decode, name)) for name in speed.DECODED}
                _compare((f"Decoding in {precision}", "Sentences/s", "a step"), results, device)
    print(f"{attempts.failed} failed, and {attempts.left_out} were left out for lack of time.")
    sys.exit(bool(attempts.failed))


def _check(checks: Checks, precisions: list[str], attempts: Attempts) -> None:
    rows = []
    for name, precision, measure in checks:
        if precision not in precisions:
            continue
        difference, limit = attempts.run(measure), TOLERANCES[precision]
        if isinstance(difference, str):
            rows.append([name, precision, "", limit, difference])
        else:
            agrees = difference <= limit
            attempts.failed += not agrees
            rows.append([name, precision, f"{difference:.4f}", limit, "ok" if agrees else "FAILED"])
    common.print_markdown(["Against the CPU in fp32", "Precision", "Difference", "Limit", ""], rows)


def _measure(
    apart: Executor, work: Callable[[str, str], speed.Figures], precision: str, name: str
) -> speed.Figures:
    is_peer = name in (speed.EXAMPLE, speed.STOCK)
    return apart.submit(work, name, precision).result() if is_peer else work(name, precision)


def _compare(
    title: tuple[str, str, str], results: dict[str, speed.Figures | str], device: Device
) -> None:
    peers = results[speed.EXAMPLE], results[speed.STOCK]

    def with_ratios(figures: speed.Figures, field: str, unit: float) -> list[str]:
        own = getattr(figures, field)
        ratios = (f"{own / getattr(p, field):.2f}" if getattr(p, field, 0) else "" for p in peers)
        return [f"{own / unit:,.0f}" if own else "", *ratios]

    rows = [
        [name, figures]
        if isinstance(figures, str)
        else [
            name,
            *with_ratios(figures, "speed", 1),
            *with_ratios(figures, "peak_bytes", 1e6),
            "" if device is Device.cpu else figures.waits,
            f"{figures.busy:.0%}" if figures.busy else "",
        ]
        for name, figures in results.items()
    ]
    work, unit, step = title
    memory = "MB added by an update" if device is Device.cpu else "Peak MB"
    against = "/ example", "/ stock"
    header = [work, unit, *against, memory, *against, f"Our waits {step}", "GPU busy"]
    common.print_markdown(header, [row + [""] * (len(header) - len(row)) for row in rows])


if __name__ == "__main__":
    typer.run(main)
