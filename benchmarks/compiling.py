"""What ``--compile-layers`` does to one gated decoder layer: its kernels, and its speed."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import typer
from torch._dynamo.utils import counters
from torch._inductor.codecache import PyCodeCache

from benchmarks import common
from fairseq_ext.allocator import keep_freed_memory
from fairseq_ext.nn.compiled import run_compiled
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.layer import Context, Layer

WIDTH = 128
BATCHES = ((176, 8), (140, 10), (100, 14), (58, 24))  # sentences and their length


def main(rounds: int = 9) -> None:
    common.print_machine()
    keep_freed_memory()
    eager = _layer()
    compiled = partial(run_compiled, eager, has_gates=True)
    seconds = common.timed(_step(compiled, *BATCHES[0]))
    rows = []
    for batch in BATCHES:
        ratios = [_seconds(eager, batch) / _seconds(compiled, batch) for _ in range(rounds)]
        rows.append(["{} x {}".format(*batch), common.spread(ratios)])
    common.print_markdown(["Sentences x length", "Speed of the compiled layer"], rows)
    generated = {(id(each), name) for each in PyCodeCache.modules for name in vars(each)}
    fused = _kernels(compiled, eager) + sum(name.startswith("cpp_fused") for _, name in generated)
    eager.dropout = torch.nn.Dropout(0.1)  # as on a GPU, where it is one kernel
    print(f"Calls of kernels, forward and backward: {_kernels(eager, eager)}, and {fused} compiled")
    print(f"Graphs, with new gates at every call: {counters['stats']['unique_graphs']}")
    print(f"Compiling took {seconds:.0f} s, or less where torch had cached the result")


def _kernels(run: Callable[..., Any], layer: Layer) -> int:
    """Count torch's outermost operations that compute something: no views, and no allocations."""
    layer.zero_grad()
    step = _step(run, *BATCHES[-1])
    with torch.profiler.profile() as profile:
        step()
    count = 0
    for event in profile.events():
        space, _, name = event.name.partition("::")
        is_inner = event.cpu_parent is not None and event.cpu_parent.name.startswith("aten::")
        if space == "aten" and not is_inner and not name.startswith(("empty", "_unsafe_view")):
            packet = getattr(torch.ops.aten, name)
            count += not any(getattr(packet, each).is_view for each in packet.overloads())
    return count


def _layer() -> Layer:
    config = StackConfig(
        words=0,
        layers=1,
        width=WIDTH,
        heads=4,
        head_width=WIDTH // 4,
        ffn_width=4 * WIDTH,
        memory_width=WIDTH,
        dropout=0.1,
    )
    return Layer(config)


def _step(layer: Callable[..., Any], sentences: int, length: int) -> Callable[[], None]:
    x, memory = (torch.randn(sentences, length, WIDTH, requires_grad=True) for _ in range(2))
    bias = partial(torch.zeros, sentences, 1)
    context = Context(bias(length, length), memory, bias(1, length))
    gate, incoming = torch.rand(sentences, 1, 1, requires_grad=True), torch.randn_like(x)
    return lambda: layer(x, context, gate).backward(incoming)


def _seconds(layer: Callable[..., Any], batch: tuple[int, int]) -> float:
    step, start = _step(layer, *batch), time.process_time()
    step()
    return time.process_time() - start


if __name__ == "__main__":
    typer.run(main)
