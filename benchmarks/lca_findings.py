"""The figures behind four findings of Zhu et al. (2020), from a finished run."""

import re
from pathlib import Path

import typer

from benchmarks import common
from fairseq_ext.analysis import lca


def main(run: Path) -> None:
    """RUN was trained with --lca."""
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


if __name__ == "__main__":
    typer.run(main)
