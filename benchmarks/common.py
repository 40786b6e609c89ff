"""What the benchmarks share."""

import platform
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from tabulate import tabulate

PAIRS = "en-es,en-fr,en-de,en-nl"
PLUGIN = "--user-dir fairseq_ext --task ext_translation"
OURS = f"{PLUGIN} --arch latent_transformer --criterion latent_depth_cross_entropy"


def example_flags() -> str:
    """For the example installed with fairseq, found without importing fairseq."""
    from importlib.util import find_spec

    spec = find_spec("fairseq")
    assert spec is not None and spec.origin is not None
    folder = Path(spec.origin).parent / "examples/latent_depth/latent_depth_src"
    return (
        f"--user-dir {folder} --task multilingual_translation_latent_depth "
        f"--lang-pairs {PAIRS} --decoder-latent-layer --decoder-langtok"
    )


EXAMPLE_MODEL = (
    "--arch latent_multilingual_transformer --share-encoders --share-decoders "
    "--encoder-normalize-before --decoder-normalize-before "
    "--criterion label_smoothed_cross_entropy --sparsity-weight 0.1 --share-weight 0.1"
)


def size_flags(encoder: int, decoder: int, width: int, ffn: int, heads: int = 4) -> str:
    return f"--encoder-layers {encoder} --decoder-layers {decoder} " + " ".join(
        f"--{stack}-embed-dim {width} --{stack}-ffn-embed-dim {ffn} "
        f"--{stack}-attention-heads {heads}"
        for stack in ("encoder", "decoder")
    )


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def matrix_product_limit() -> float:
    """The best fp32 GFLOP/s of a large product."""
    square = torch.randn(1536, 1536)
    return 2 * 1536**3 / min(timed(lambda: square @ square) for _ in range(8)) / 1e9


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def ratios(ours: Sequence[float], peers: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine falls on both."""
    return [mine / theirs for mine, theirs in zip(ours, peers, strict=True)]


def print_machine() -> None:
    print(
        f"{platform.machine()}, {torch.get_num_threads()} threads, "
        f"Python {platform.python_version()}, torch {torch.__version__}\n"
    )


def print_markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table for the docs. Unlike `to_markdown`, it leaves the cells' markup as it is."""
    cells = [list(map(str, row)) for row in rows]
    print(tabulate(cells, header, "github", disable_numparse=True), end="\n\n", flush=True)
