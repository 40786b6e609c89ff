"""Whether ``torch.compile`` of a gated decoder layer would pay on the CPU."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import typer
from fairseq.models.transformer import TransformerConfig
from fairseq.modules import FairseqDropout
from torch._dynamo.utils import counters

from benchmarks import common
from fairseq_ext.allocator import keep_freed_memory
from fairseq_ext.models.layer import Context, Layer
from fairseq_ext.models.presets import apply_preset

WIDTH = 128
BATCHES = ((176, 8), (140, 10), (100, 14), (58, 24))  # sentences and their length


def main(rounds: int = 9) -> None:
    common.print_machine()
    keep_freed_memory()
    eager, plain = _layer(), _layer()
    # Ours draws its bits with numpy, which would cut the graph at each branch.
    plain.dropout = FairseqDropout(0.1)
    plain.eval().dropout.train()  # nor need a compiled layer choose its attention by the length
    compiled = torch.compile(plain, dynamic=True, fullgraph=True)
    seconds = common.timed(_step(compiled, *BATCHES[0]))
    rows = []
    for batch in BATCHES:
        ratios = [_seconds(eager, batch) / _seconds(compiled, batch) for _ in range(rounds)]
        rows.append(["{} x {}".format(*batch), common.spread(ratios)])
    common.print_markdown(["Sentences x length", "Speed of the compiled layer"], rows)
    print(f"Graphs, with new gates at every call: {counters['stats']['unique_graphs']}")
    print(f"Compiling took {seconds:.0f} s, or less where torch had cached the result")


def _layer() -> Layer:
    args = Namespace(encoder_embed_dim=WIDTH, encoder_ffn_embed_dim=4 * WIDTH, dropout=0.1)
    apply_preset(args, {"decoder_attention_heads": 4})
    return Layer(TransformerConfig.from_namespace(args), "decoder", cross_attention=True)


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
