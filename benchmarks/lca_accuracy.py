"""How far each LCA rule is from the real change of the loss on a whole, small training set."""

import statistics
from itertools import combinations
from pathlib import Path

import numpy as np
import typer

from benchmarks import common
from benchmarks.runs import train_all
from fairseq_ext.analysis import lca
from fairseq_ext.corpus.discovery.raw_folder import RawFolder
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.prepare import prepare
from fairseq_ext.text.languages import Pair

PAIR, SENTENCES = Pair("en", "es"), 768
ACROSS_A_WINDOW = ("gauss", "window")
RULES = (*ACROSS_A_WINDOW, "midpoint", "first_order")
WHOLE_SET = "--lca-rule midpoint --lca-probe-batches 1000 --seed 1"
TRAINING = (
    f"{common.PLUGIN} --arch deep_transformer {common.size_flags(3, 3, 32, 64, heads=2)} "
    "--criterion latent_depth_cross_entropy --dropout 0.1 --lr 0.003 --lr-scheduler inverse_sqrt "
    "--warmup-updates 30 --max-tokens 1000 --max-update 225 --no-save --disable-validation "
    "--lca --lca-fixed-batches 1000"
)


def main(raw: Path, out: Path, seeds: int = 5, by_layer: bool = False) -> None:
    """RAW holds parallel text of en-es. All runs of one seed pass through the same weights.

    --by-layer also compares every rule with the whole set's gradient at every update, for one seed.
    """
    data = _small_data_bin(raw, out)
    runs = [(rule, 1) for rule in RULES if by_layer]
    runs += [(rule, seed + 1) for rule in ACROSS_A_WINDOW for seed in range(seeds)]
    commands = {out / f"{r}-{s}": f"{data} {TRAINING} --lca-rule {r} --seed {s}" for r, s in runs}
    train_all(commands | ({out / "whole": f"{data} {TRAINING} {WHOLE_SET}"} if by_layer else {}))
    rows = []
    for rule in ACROSS_A_WINDOW:
        errors = [_total_error(lca.view(out / f"{rule}-{seed + 1}")) for seed in range(seeds)]
        listed = ", ".join(f"{error:.1%}" for error in errors)
        rows.append([f"`{rule}`", f"{statistics.median(errors):.1%}", listed])
    common.print_markdown(["Rule", "Median error of the total", "By seed"], rows)
    if by_layer:
        _compare_layers(out)


def _total_error(view: lca.View) -> float:
    assert view.errors.total is not None and view.errors.change is not None
    return abs(view.errors.total / view.errors.change)


def _compare_layers(out: Path) -> None:
    whole, rows = lca.view(out / "whole"), []
    for rule in RULES:
        view = lca.view(out / f"{rule}-1")
        misplaced = np.abs(view.sums - whole.sums).sum() / np.abs(whole.sums).sum()
        tau = _kendalls_tau(view.sums, whole.sums)
        rows.append([f"`{rule}`", f"{_total_error(view):.1%}", f"{misplaced:.1%}", f"{tau:.2f}"])
    header = ["Rule", "Error of the total", "Summed errors of the layers"]
    common.print_markdown([*header, f"Tau over {len(whole.groups)} layers"], rows)
    print(f"The yardstick: {whole.errors}")


def _small_data_bin(raw: Path, out: Path) -> Path:
    records = RawFolder(raw, out / "unpacked").sources(PAIR)["train"].read(PAIR, None)
    rows = [record.texts for record in records if not record.fault]
    text = "".join(f"{a}\t{b}\n" for a, b in rows[:: max(1, len(rows) // SENTENCES)][:SENTENCES])
    (out / "raw").mkdir(parents=True, exist_ok=True)
    (out / f"raw/train.{PAIR}.tsv").write_text(text, encoding="utf-8")
    for split in ("valid", "test"):  # unused, but given, so that nothing is carved out of train
        (out / f"raw/{split}.{PAIR}.tsv").write_text("Unused.\tSin uso.\n", encoding="utf-8")
    prepare(out / "raw", [PAIR], out / "data-bin", PrepareOptions(vocab_size=1000))
    return out / "data-bin"


def _kendalls_tau(first: np.ndarray, second: np.ndarray) -> float:
    pairs = combinations(range(len(first)), 2)
    return float(
        np.mean([np.sign((first[i] - first[j]) * (second[i] - second[j])) for i, j in pairs])
    )


if __name__ == "__main__":
    typer.run(main)
