"""Each LCA rule against ``exact`` on the whole of a small training set."""

from itertools import combinations
from pathlib import Path

import numpy as np
import typer

from benchmarks import common
from benchmarks.runs import train_all
from fairseq_ext.analysis import lca
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.prepare import prepare
from fairseq_ext.corpus.raw_folder import RawFolder
from fairseq_ext.formats.languages import Pair

PAIR, SENTENCES = Pair("en", "es"), 768
RULES = ("window", "midpoint", "first_order")
TRAINING = (
    f"{common.PLUGIN} --arch deep_transformer {common.size_flags(3, 3, 32, 64, heads=2)} "
    "--criterion latent_depth_cross_entropy --dropout 0.1 --lr 0.003 --lr-scheduler inverse_sqrt "
    "--warmup-updates 30 --max-tokens 1000 --max-update 225 --no-save --disable-validation "
    "--lca --lca-fixed-batches 1000"
)


def main(raw: Path, out: Path, seeds: int = 3) -> None:
    """RAW holds parallel text of en-es. All runs of one seed pass through the same weights."""
    data = _small_data_bin(raw, out)
    others = range(2, seeds + 1)
    runs = [("exact", 1), *((rule, 1) for rule in RULES), *(("window", seed) for seed in others)]
    train_all({out / f"{r}-{s}": f"{data} {TRAINING} --lca-rule {r} --seed {s}" for r, s in runs})
    exact, rows = lca.view(out / "exact-1"), []
    for rule in RULES:
        view = lca.view(out / f"{rule}-1")
        error = abs(view.sums.sum() / exact.sums.sum() - 1)
        rows.append([rule, f"{error:.1%}", f"{_kendalls_tau(view.sums, exact.sums):.2f}"])
    common.print_markdown(
        ["Rule", "Error of the total", f"Tau over {len(exact.groups)} layers"], rows
    )
    print(f"exact: {exact.errors}")
    for seed in others:
        print(f"window, seed {seed}: {lca.view(out / f'window-{seed}').errors}")


def _small_data_bin(raw: Path, out: Path) -> Path:
    rows = list(RawFolder(raw, out / "unpacked").sources(PAIR)["train"].read(PAIR, None))
    text = "".join(f"{a}\t{b}\n" for a, b in rows[:: max(1, len(rows) // SENTENCES)][:SENTENCES])
    (out / "raw").mkdir(parents=True, exist_ok=True)
    for split in ("train", "valid", "test"):  # only the first is used
        (out / f"raw/{split}.{PAIR}.tsv").write_text(text, encoding="utf-8")
    prepare(out / "raw", [PAIR], out / "data-bin", PrepareOptions(vocab_size=1000))
    return out / "data-bin"


def _kendalls_tau(first: np.ndarray, second: np.ndarray) -> float:
    pairs = combinations(range(len(first)), 2)
    return float(
        np.mean([np.sign((first[i] - first[j]) * (second[i] - second[j])) for i, j in pairs])
    )


if __name__ == "__main__":
    typer.run(main)
