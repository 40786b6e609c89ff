"""How `prepare` grows with the corpus, and how long a task of many pairs takes to start."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from benchmarks import common

WORDS, MEAN_LENGTH = 50_000, 12


def main(small: int = 200_000, large: int = 2_000_000, pairs: int = 50) -> None:
    """On made-up text whose words follow Zipf's law."""
    common.print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        costs = {size: _prepare(Path(scratch, str(size)), ["es"], size) for size in (small, large)}
        rows = [
            [
                f"{size:,}",
                f"{seconds:.0f}",
                f"{seconds / costs[small][0]:.1f}",
                f"{peak / 1e6:,.0f}",
            ]
            for size, (seconds, peak) in costs.items()
        ]
        common.print_markdown(["Sentence pairs", "Seconds", "Ratio", "Peak MB"], rows)
        many = Path(scratch, "many")
        _prepare(many, [f"l{index}" for index in range(pairs)], 4000)
        flags = (
            f"{common.OURS} --arch latent_transformer_tiny --optimizer adam --max-tokens 1000 "
            f"--max-update 1 --commit-update 1 --no-save --disable-validation --save-dir {many}"
        )
        seconds, _ = _measure("fairseq_cli.train", str(many / "bin"), *flags.split())
        print(f"{pairs} pairs: {seconds:.1f} s from the command to the end of its first update.")


def _prepare(folder: Path, targets: list[str], size: int) -> tuple[float, int]:
    folder.mkdir()
    lengths = np.random.default_rng(0).poisson(MEAN_LENGTH - 1, size) + 1
    for seed, language in enumerate(["en", *targets], 1):
        rng = np.random.default_rng(seed)
        letters = rng.integers(ord("a"), ord("z") + 1, (WORDS, 9), dtype=np.uint8)
        words = [row[: 2 + int(np.log(rank))].tobytes() for rank, row in enumerate(letters, 1)]
        with (folder / f"train.{language}").open("wb") as file:
            for length in lengths:
                ranks = (WORDS ** rng.random(length)).astype(int) - 1
                file.write(b" ".join([words[rank] for rank in ranks]) + b"\n")
    pairs = ",".join(f"en-{target}" for target in targets)
    return _measure(
        "fairseq_ext", "prepare", str(folder), "--lang-pairs", pairs, "--out", str(folder / "bin")
    )


def _measure(module: str, *arguments: str) -> tuple[float, int]:
    """Seconds, and peak bytes."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments], stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read()[-3000:])
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    typer.run(main)
