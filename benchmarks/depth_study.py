"""Which ways of training a narrow Transformer survive 6, 24 and 100 decoder layers."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import typer
from fairseq.data import data_utils

from benchmarks import common
from benchmarks.runs import last_validation, train_all
from fairseq_ext.analysis.charts.drawing import import_altair, save_chart

DEPTHS = (100, 24, 6)
METHODS = {
    "static post-norm": "--post-norm",
    "static pre-norm": "",
    "LayerDrop": "--decoder-layerdrop 0.5",
    "DLCL": "--residual dlcl",
    "Fixup": "--residual fixup",
    "DeepNorm": "--residual deepnorm",
    "latent depth": "--decoder-latent-layer --target-layers {half}",
}
TRAINING = (
    "--user-dir fairseq_ext --arch deep_transformer --criterion latent_depth_cross_entropy "
    "--dropout 0 --clip-norm 1 --lr 0.005 --lr-scheduler polynomial_decay --warmup-updates 40 "
    "--max-update {updates} --total-num-update {updates} --validate-interval 999 --no-save "
    "--log-gradient-stats --log-interval 50"
)


def main(data: Path, out: Path, updates: int = 300) -> None:
    """DATA is a data-bin with en-es. OUT gets runs and a chart."""
    common.print_machine()
    translation = {
        _folder(out, method, depth): f"{data} {TRAINING.format(updates=updates)} --max-tokens 500 "
        f"--task ext_translation -s en -t es {common.size_flags(2, depth, 32, 64, heads=2)} "
        + flags.format(half=depth // 2)
        for depth in DEPTHS
        for method, flags in METHODS.items()
    }
    train_all(translation)

    depths = sorted(DEPTHS)
    rows = [[method, *(_loss(_folder(out, method, d)) for d in depths)] for method in METHODS]
    blind = frequency_loss(data / "train.en-es.es", data / "valid.en-es.es")
    rows.append(["word frequencies alone", *[f"{blind:.2f}"] * len(depths)])
    common.print_markdown(["Validation loss, bits a token", *(f"{d} layers" for d in depths)], rows)
    save_chart(_gradient_chart(out, updates), out / "gradient-by-layer.png")


def _folder(out: Path, method: str, depth: int) -> Path:
    return out / f"{method.replace(' ', '-')}-{depth}"


def _loss(folder: Path) -> str:
    stats = last_validation(folder)
    return "diverged" if stats is None else f"{float(stats['valid_nll_loss']):.2f}"


def frequency_loss(train: Path, valid: Path) -> float:
    """Of a model that has learned how often each token comes, and nothing else."""
    seen, held_out = (
        np.concatenate([tokens.numpy() for tokens in data_utils.load_indexed_dataset(str(path))])
        for path in (train, valid)
    )
    counts = np.bincount(seen, minlength=held_out.max() + 1) + 0.1
    return float(-np.log2(counts / counts.sum())[held_out].mean())


def _gradient_chart(out: Path, updates: int) -> Any:
    """At 100 layers. A skipped layer has no gradient, and so no point."""
    alt, points = import_altair(), []
    for method in METHODS:
        path = _folder(out, method, max(DEPTHS)) / "gradient_stats.jsonl"
        for record in map(json.loads, path.read_text().splitlines()):
            for name, norm in record["layers"].items():
                layer = re.fullmatch(r"decoder\.layers\.(\d+)", name)
                if layer and norm > 0 and record["update"] in (1, 50, updates):
                    point = {"layer": int(layer[1]), "norm": norm, "update": record["update"]}
                    points.append({"method": method, **point})
    return (
        alt.Chart(alt.Data(values=points), width=190, height=170)
        .mark_circle(size=12, opacity=0.8)
        .encode(
            alt.X("layer:Q", title="decoder layer"),
            alt.Y("norm:Q", title="gradient norm")
            .scale(type="log")
            .axis(format=".0e", tickCount=6),
            alt.Color("update:O").scale(scheme="viridis"),  # it reads in greyscale
            alt.Facet("method:N", columns=4, title=None, sort=list(METHODS)),
        )
    )


if __name__ == "__main__":
    typer.run(main)
