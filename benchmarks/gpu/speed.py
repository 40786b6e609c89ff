"""Speed, memory and waits of training and decoding, against fairseq's two peers."""

import re
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks import common
from benchmarks.gpu.commands import TRAINING, decided_gates, fairseq
from benchmarks.gpu.machine import (
    Device,
    Peak,
    kernel_seconds,
    noting_waits,
    peak_on_cpu,
    peak_on_gpu,
)
from benchmarks.stand_in.waits import Waits, recorded

EXAMPLE, STOCK = "fairseq's example", "stock Transformer"
STATIC, LEARNING, COMMITTED = "ours, no gates", "ours, gates learning", "ours, after the commit"
WITH_LCA = "ours, no gates, `--lca`"
TRAINED = EXAMPLE, STOCK, STATIC, LEARNING, COMMITTED, WITH_LCA
DECODED = EXAMPLE, STOCK, STATIC, COMMITTED

_STOCK_TASK = f"--task translation_multi_simple_epoch --lang-pairs {common.PAIRS} --decoder-langtok"
_BEAM = 5


class Size(NamedTuple):
    encoder: int
    decoder: int
    width: int
    tokens: int
    updates: int
    """So many updates are timed, which is also LCA's window."""
    output_length: int


@dataclass
class Figures:
    speed: float
    """This counts target tokens a second in training, and sentences a second in decoding."""
    peak_bytes: int
    waits: str
    """These are ours, of all."""
    busy: float
    """This is the share of the time in which a real GPU works, and elsewhere 0."""


class Contest:
    def __init__(self, device: Device, data: Path, folder: Path, size: Size) -> None:
        self.device, self.data, self.folder, self.size = device, data, folder, size

    def _model_flags(self, name: str) -> str:
        size = self.size
        gates = f"--target-layers {size.decoder // 2} --soft-update"
        static = f"{common.PLUGIN} --arch deep_transformer --criterion latent_depth_cross_entropy"
        return {
            # It takes --max-tokens for each of the four pairs.
            EXAMPLE: f"{common.example_flags()} {common.EXAMPLE_MODEL} {gates} 1 "
            f"--max-tokens {size.tokens // 4}",
            STOCK: f"{_STOCK_TASK} --arch transformer --encoder-normalize-before "
            "--decoder-normalize-before --criterion label_smoothed_cross_entropy",
            STATIC: static,
            LEARNING: f"{common.OURS} {gates} 1 --commit-update 1000",
            COMMITTED: f"{common.OURS} {gates} 0 --commit-update 0",
            WITH_LCA: f"{static} --lca --lca-window {size.updates} --lca-fixed-batches 1",
        }[name]

    def _folder(self, name: str) -> Path:
        return self.folder / str(TRAINED.index(name))

    def train(self, name: str, precision: str) -> Figures:
        """The first run of each model leaves the checkpoint that `decode` takes."""
        from fairseq.trainer import Trainer

        size, folder = self.size, self._folder(name)
        # LCA's third window is the first of the usual kind, without a residual.
        first = 2 * size.updates if name == WITH_LCA else -(-size.updates // 3)
        watch = _Stopwatch(self.device, Trainer.train_step, range(first, first + size.updates))
        saves = name in DECODED and not folder.exists()
        flags = (
            f"{self.data} {TRAINING} --lr 1e-4 --label-smoothing 0.1 --dropout 0.1 "
            f"{common.size_flags(size.encoder, size.decoder, size.width, 4 * size.width, 8)} "
            f"--share-decoder-input-output-embed --max-tokens {size.tokens} --disable-validation "
            f"--max-update {first + size.updates + 2} --save-interval 99 --restore-file none.pt "
            f"{self._model_flags(name)} {self.device.flags(precision)} --no-save-optimizer-state "
            + (f"--save-dir {folder}" if saves else f"--no-save --save-dir {folder}-{precision}")
        )
        stepping = patch.object(Trainer, "train_step", lambda *args: watch.step(*args))
        with peak_on_gpu(self.device) as peak, decided_gates(), stepping:
            fairseq("train", flags)
        waits = f"{watch.waits.ours} of {len(watch.waits.reads)}"
        speed = watch.tokens / watch.seconds
        return Figures(speed, peak.bytes or watch.peak.bytes, waits, speed * watch.busy_a_token)

    def decode(self, name: str, precision: str) -> Figures:
        """The waits of a step are the difference between a short and a long output."""
        task = {EXAMPLE: common.example_flags(), STOCK: _STOCK_TASK}.get(name, common.PLUGIN)
        flags = (
            f"{self.data} {task} -s en -t es --path {self._folder(name)}/checkpoint_last.pt "
            f"--beam {_BEAM} --num-workers 0 --batch-size 128 --quiet "
            + self.device.flags(precision)
        )

        def generate(length: int) -> str:
            return fairseq("generate", f"{flags} --min-len {length} --max-len-b {length}")

        def count(length: int) -> Waits:
            with noting_waits(self.device), recorded() as waits:
                generate(length)
            return waits

        waits, steps = "", 2
        if self.device is not Device.cpu:  # this also warms the kernels up
            short, long = count(2), count(2 + steps)
            ours, whole = long.ours - short.ours, len(long.reads) - len(short.reads)
            waits = f"{ours / steps:g} of {whole / steps:g}"
        with peak_on_gpu(self.device) as peak:
            log = generate(self.size.output_length)
        sentences, speed = re.findall(r"Translated ([\d,]+) .*?([\d.]+) sentences/s", log)[-1]
        busy = 0.0
        if self.device is Device.cuda:
            _, working = kernel_seconds(lambda: generate(self.size.output_length))
            busy = working * float(speed) / int(sentences.replace(",", ""))
        return Figures(float(speed), peak.bytes, waits, busy)


class _Stopwatch:
    """Times these `updates`. Later ones give the other figures, as taking those is slow."""

    def __init__(self, device: Device, take_step: Any, updates: range) -> None:
        self.device, self.take_step, self.updates = device, take_step, updates
        self.tokens, self.seconds, self.busy_a_token = 0, 0.0, 0.0
        self.waits, self.peak = Waits(), Peak()
        self._start: float | None = None

    def step(self, trainer: Any, samples: list[dict[str, Any]]) -> Any:
        update = trainer.get_num_updates()
        if update == self.updates.start and self._start is None:
            self.device.finish_work()
            self._start = time.perf_counter()
        parts = [b for each in samples for b in ([each] if "ntokens" in each else each.values())]
        tokens = sum(batch["ntokens"] for batch in parts)
        if update in self.updates:
            self.tokens += tokens
        if update == self.updates.stop + 1 and self.device is Device.cuda:
            log, working = kernel_seconds(lambda: self.take_step(trainer, samples))
            self.busy_a_token = working / tokens
            return log
        if update != self.updates.stop:
            return self.take_step(trainer, samples)
        self.device.finish_work()
        assert self._start is not None
        self.seconds = self.seconds or time.perf_counter() - self._start
        memory = peak_on_cpu() if self.device is Device.cpu else nullcontext(Peak())
        with memory as self.peak, noting_waits(self.device), recorded() as self.waits:
            return self.take_step(trainer, samples)
