"""The five methods of the MUiR paper on its three domains, through scripts/muir_domains.sh."""

import json
from pathlib import Path

import typer

from benchmarks import common
from benchmarks.runs import run_recipes
from fairseq_ext.callbacks.muir.sharing import parameters_in_use
from fairseq_ext.checkpoints.finding import open_model

METHODS = {
    "single": "Single task",
    "classical": "Classical sharing",
    "adapters": "Parallel adapters",
    "hierarchical": "MUiR, hierarchical start",
    "muir": "MUiR",
}
METRICS = {
    "test_image_error": "LeNet, error %",
    "test_text_perplexity": "LSTM, perplexity",
    "test_dna_squared_error": "DeepBind, squared error",
}


def main(data: Path, out: Path) -> None:
    """DATA holds the folders cifar10, ptb and binding."""
    runs = {name: [str(data), f"sharing={name}"] for name in reversed(METHODS)}
    logs = run_recipes("muir_domains", out, runs)
    rows = []
    for name, method in METHODS.items():
        stats = json.loads(logs[name].rpartition("| test | ")[2].splitlines()[0])
        size = parameters_in_use(open_model(out / name).model)
        rows.append([method, *(f"{float(stats[key]):.4g}" for key in METRICS), f"{size:,}"])
    common.print_markdown(["", *METRICS.values(), "Parameters"], rows)


if __name__ == "__main__":
    typer.run(main)
