"""Does a device, in each precision, give the results of the CPU in fp32?"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch

import fairseq_ext
from benchmarks import common
from benchmarks.gpu.commands import TRAINING, decided_gates, fairseq, validation_loss
from benchmarks.gpu.machine import Device
from fairseq_ext.analysis import lca
from fairseq_ext.serving.engine import SearchSettings
from fairseq_ext.serving.export import ExportOptions, export
from fairseq_ext.text.languages import Pair

PAIR = Pair("en", "es")
UPDATES = 8
# With a large epsilon, Adam neither magnifies rounding nor hides a wrong scale of the gradients.
SHORT_RUN = (
    f"{TRAINING} --max-update {UPDATES} --dropout 0 --adam-eps 1e-3 --lr 0.02 --max-tokens 100 "
    "--max-tokens-valid 2000 --validate-interval 99 --save-interval 99"
)
LCA = "--lca --lca-window 4 --lca-fixed-batches 0.4 --lca-probe-batches 0.4"
METHODS = {
    "gates, AdaNorm, LCA, freezing": f"{common.OURS} --encoder-latent-layer --target-layers 1 "
    "--soft-update 2 --commit-update 4 --norm-type adanorm "
    f"--freeze-params decoder.layers.0.fc1 {LCA}",
    "nested depths, MUiR, EMA": f"{common.OURS} --train-depths 1,2 --commit-update 4 --muir "
    "--muir-warmup 1 --muir-generation 4 --log-gradient-stats --store-ema",
    "Muon": f"{common.PLUGIN} --arch deep_transformer --optimizer muon",
    "DLCL, detached norms, distillation": f"{common.PLUGIN} --arch deep_transformer "
    "--residual dlcl --norm-type detach --criterion distillation_cross_entropy "
    "--teacher {teacher} --checkpoint-activations",
}
GATED = next(iter(METHODS))
TOLERANCES = {"fp32": 0.005, "fp16": 0.02, "bf16": 0.05, "amp": 0.02}
DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


class Check(NamedTuple):
    name: str
    precision: str
    difference: Callable[[], float]


def train_without_noise(flags: str, stops: tuple[int, ...] = (UPDATES,)) -> float:
    """Return the last validation loss. The run stops at each of the `stops`, and is resumed.

    Each device has random numbers of its own, so the gates get none.
    """
    with decided_gates(), patch("torch.rand_like", lambda like: torch.full_like(like, 0.5)):
        logs = [fairseq("train", f"{SHORT_RUN} {flags} --max-update {stop}") for stop in stops]
    return validation_loss(logs[-1])


class Checks:
    def __init__(self, device: Device, data: Path, folder: Path, width: int) -> None:
        self.device, self.data, self.folder = device, data, folder
        self.sizes = common.size_flags(1, 2, width, 2 * width, heads=2)
        self.loss = cache(self._train)

    def __iter__(self) -> Iterator[Check]:
        for precision in self.device.precisions():
            for method in METHODS:
                difference = partial(self.training, method, precision)
                yield Check(f"Loss after training: {method}", precision, difference)
            yield Check("LCA of each layer", precision, partial(self.allocation, precision))
            if precision in DTYPES:
                yield Check("Scores of an export", precision, partial(self.decoding, precision))
        if self.device is Device.cpu or torch.cuda.device_count() > 1:
            yield Check("Loss and LCA of two workers, against one", "fp32", self.two_workers)

    def run_folder(self, method: str, device: Device, precision: str) -> Path:
        return self.folder / f"{list(METHODS).index(method)}-{device.value}-{precision}"

    def _train(self, method: str, device: Device, precision: str) -> float:
        """The run with gates is resumed once, except for the CPU's in fp32."""
        if "{teacher}" in METHODS[method]:
            self.loss(GATED, Device.cpu, "fp32")
        teacher = self.run_folder(GATED, Device.cpu, "fp32") / "checkpoint_last.pt"
        flags = (
            f"{self.data} {self.sizes} {METHODS[method].format(teacher=teacher)} "
            f"{device.flags(precision)} --save-dir {self.run_folder(method, device, precision)}"
        )
        resumes = method == GATED and (device, precision) != (Device.cpu, "fp32")
        return train_without_noise(flags, (4, UPDATES) if resumes else (UPDATES,))

    def training(self, method: str, precision: str) -> float:
        return abs(
            self.loss(method, self.device, precision) - self.loss(method, Device.cpu, "fp32")
        )

    def allocation(self, precision: str) -> float:
        self.training(GATED, precision)
        runs = (self.device, precision), (Device.cpu, "fp32")
        return _lca_difference(*(self.run_folder(GATED, *run) for run in runs))

    def decoding(self, precision: str) -> float:
        """The CPU scores what the export found, so that a near tie in the search does no harm."""
        self.training(GATED, precision)
        run = self.run_folder(GATED, self.device, precision)
        export([run / "checkpoint_last.pt"], run / "model", ExportOptions(PAIR))
        engine = fairseq_ext.load(
            run / "model", self.device.torch_name, dtype=DTYPES[precision]
        ).engine
        reference = fairseq_ext.load(run / "checkpoint_last.pt", "cpu").engine
        words = reference.description.source_words[4:]
        sentences = [words[start : 2 * start + 2] for start in range(6)]
        found = [best for best, *_ in engine.decode(sentences, PAIR, SearchSettings(3, 1, 6, 2))]
        scores = reference.score(sentences, [tokens for tokens, _ in found], PAIR)
        means = torch.tensor([sum(row) / len(row) for row in scores])
        return float((means - torch.tensor([score for _, score in found])).abs().max())

    def two_workers(self) -> float:
        alone, together = self.folder / "alone", self.folder / "together"
        flags = (
            f"{self.data} {SHORT_RUN} {self.sizes} {common.PLUGIN} --arch deep_transformer {LCA} "
            f"{self.device.flags('fp32')} --save-dir"
        )
        launch = (
            "-m torch.distributed.run --nnodes 1 --nproc-per-node 2 --rdzv-backend c10d "
            "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 -m fairseq_cli.train"
        )
        back_end = "gloo" if self.device is Device.cpu else "nccl"
        command = f"{launch} {flags} {together} --distributed-backend {back_end}"
        run = subprocess.run(
            [sys.executable, *command.split()], capture_output=True, text=True, timeout=180
        )
        if run.returncode:
            raise RuntimeError(run.stderr[-3000:])
        loss = validation_loss(fairseq("train", f"{flags} {alone} --update-freq 2"))
        return max(_lca_difference(alone, together), abs(loss - validation_loss(run.stdout)))


def _lca_difference(first: Path, second: Path) -> float:
    return float(abs(lca.view(first).sums - lca.view(second).sums).max())
