"""What one sentence costs a model: the arithmetic that it really runs, and the time."""

import platform
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from fairseq_ext.formats.scores import Cost
from fairseq_ext.serving.decoding import Decoding
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.serving.translator import Translator
from fairseq_ext.text.languages import Pair

_MOST_SENTENCES = 20


def _attention(
    queries: torch.Size, keys: torch.Size, values: torch.Size, *_: Any, **__: Any
) -> int:
    """Count Q K^T and its product with V, for queries [B, H, T, D] and the rest [B, H, S, D]."""
    return 2 * prod(queries[:-1]) * keys[-2] * (queries[-1] + values[-1])


def _convolution(_: torch.Size, kernel: torch.Size, *__: Any, out_shape: torch.Size) -> int:
    """Count a kernel [width, in, out] at each position of an output [T, B, out]."""
    return 2 * prod(out_shape) * prod(kernel[:2])


# torch's counter takes these kernels for free.
_FORMULAS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    torch.ops.aten.conv_tbc: _convolution,
}


def count_flops(work: Callable[[], object]) -> int:
    """Count two operations for each multiply-add in the matrix products that `work` runs."""
    counter = FlopCounterMode(display=False, custom_mapping=_FORMULAS)
    # These libraries run a whole LSTM as one kernel, which the counter cannot see into.
    mkldnn: Any = torch.backends.mkldnn
    cudnn = torch.backends.cudnn
    were_on = mkldnn.enabled, cudnn.enabled
    mkldnn.enabled = cudnn.enabled = False
    try:
        with counter:
            work()
    finally:
        mkldnn.enabled, cudnn.enabled = were_on
    return counter.get_total_flops()


def measure_cost(
    translator: Translator,
    pair: Pair,
    sources: Sequence[str],
    targets: Sequence[str],
    sentences: int | None = None,
    **options: Any,
) -> Cost | None:
    """Measure so many evenly spaced sentences, each on its own; by default a tenth, up to 20.

    The FLOPs are those of one pass over a source and its target, so that they depend neither on
    the search nor on what the model writes. `options` go to the search that is timed.
    """
    lines = [both for both in zip(sources, targets, strict=True) if both[0].strip()]
    usual = min(_MOST_SENTENCES, -(-len(lines) // 10))
    count = min(len(lines), usual if sentences is None else sentences)
    if not count:
        return None
    chosen = [lines[(2 * index + 1) * len(lines) // (2 * count)] for index in range(count)]

    def seconds(source: str) -> float:
        start = perf_counter()
        translator.translate(source, *pair, **options)
        return perf_counter() - start

    latency, flops = median(seconds(source) for source, _ in chosen), None
    if isinstance(translator.engine, FairseqEngine):
        # A batch would count its padding, and the layers that only other sentences run.
        score = partial(translator.score, *zip(*chosen, strict=True), *pair, batch_size=1)
        flops = count_flops(score) / count
    search = Decoding(**options).search_for(1, translator.engine.description.search)
    conditions = f"beam {search.beam}, {_hardware(translator)}"
    return Cost(flops=flops, latency_ms=1000 * latency, sentences=count, conditions=conditions)


def _hardware(translator: Translator) -> str:
    engine = translator.engine
    processor = f"{engine.threads} thread{'s' * (engine.threads > 1)} of {_processor()}"
    if not isinstance(engine, FairseqEngine):
        device = getattr(engine, "device", None) or "its default device"
        return f"CTranslate2 on {device}, with {processor}"
    weight = max(engine.model.parameters(), key=torch.numel)
    dtype = str(weight.dtype).removeprefix("torch.")
    if engine.device.startswith("cuda"):
        return f"{dtype} on {torch.cuda.get_device_name(engine.device)}"
    return f"{dtype} on {processor}"


def _processor() -> str:
    with suppress(OSError):  # Linux tells the name only here
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("utf-8")):
            return name[1]
    return platform.processor() or platform.machine()
