"""The figures behind four findings of Zhu et al. (2020), from one run."""

import re
from pathlib import Path

import typer

from benchmarks import common
from benchmarks.runs import train_all
from fairseq_ext.analysis import lca
from fairseq_ext.analysis.charts import drawing
from fairseq_ext.analysis.charts import lca as lca_charts

TRAINING = (
    f"{common.PLUGIN} -s es -t en --arch deep_transformer {common.size_flags(4, 4, 64, 256)} "
    "--criterion latent_depth_cross_entropy --dropout 0 --clip-norm 1 --lr 0.005 --max-tokens 1000 "
    "--lr-scheduler polynomial_decay --warmup-updates 100 --total-num-update {updates} "
    "--max-update {updates} --no-epoch-checkpoints --validate-interval 2"
)


def main(data: Path, out: Path, updates: int = 1200) -> None:
    """DATA is a data-bin with es-en. OUT gets the run and the charts."""
    flags = f"{data} {TRAINING.format(updates=updates)}"
    run = out / "lca"
    train_all({run: f"{flags} --lca"})
    layers, words = lca.view(run), lca.view(run, "frequency")
    rows = [
        [row["group"], f"{row['sum']:.3f}", f"{row['settled_by']:.0f}"]
        for row in layers.rows()
        if re.search(r"layers|embed_tokens|output", str(row["group"]))
    ]
    common.print_markdown(["Layer", "Nats", "90% by update"], rows)
    print(f"{layers.errors}\nThe ranking holds from update {layers.ranking_settled}.\n")
    rows = [[row["group"], f"{row['per_parameter']:.1e}"] for row in words.rows()]
    common.print_markdown(["Rows, by count", "Nats a parameter"], rows)
    drawing.save_chart(lca_charts.overview(layers, "layer", False), out / "lca-by-layer.png")
    drawing.save_chart(lca_charts.frequency(words), out / "lca-by-frequency.png")


if __name__ == "__main__":
    typer.run(main)
