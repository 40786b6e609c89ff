"""MUiR against the full plain model, and against a plain one with as many parameters."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from benchmarks import common
from benchmarks.runs import last_validation, mean_bleu, train_all
from fairseq_ext.callbacks.muir.sharing import parameters_in_use
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.models.flags import flag

TRAINING = (
    "--user-dir fairseq_ext --clip-norm 1 --lr 0.005 --lr-scheduler polynomial_decay "
    "--warmup-updates 100 --total-num-update {updates} --max-update {updates} "
    "--no-epoch-checkpoints --validate-interval 999 --save-interval 999"
)
LSTM = (
    "--task ext_language_modeling --arch lstm_lm --tokens-per-sample 35 --max-tokens 700 "
    "--decoder-layers 2 --decoder-embed-dim 128 --decoder-out-embed-dim 128 "
    "--max-tokens-valid 7000 --share-decoder-input-output-embed --valid-subset test"
)
TRANSFORMER = (
    "--task ext_translation -s es -t en --arch deep_transformer --share-all-embeddings --dropout 0 "
    "--criterion latent_depth_cross_entropy --encoder-layers 3 --decoder-layers 3 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2 --max-tokens 1000"
)
MUIR = "--muir --muir-generation 15"

Sizes = Callable[[int], dict[str, int]]


def _lstm_sizes(width: int) -> dict[str, int]:
    return {"decoder_hidden_size": width}


def _transformer_sizes(width: int) -> dict[str, int]:
    sizes = {"embed_dim": width, "ffn_embed_dim": 4 * width}
    named = {f"{stack}_{name}": n for stack in ("encoder", "decoder") for name, n in sizes.items()}
    return named | {"decoder_input_dim": width, "decoder_output_dim": width}


def main(text: Path, data: Path, out: Path, updates: int = 1000) -> None:
    """TEXT is a data-bin of one language, and DATA one with es-en."""
    training = TRAINING.format(updates=updates)
    models: dict[str, tuple[str, Sizes, int]] = {
        "Transformer": (f"{data} {training} {TRANSFORMER}", _transformer_sizes, 64),
        # Wider than the embeddings: at equal widths fairseq drops a projection that the rest have.
        "LSTM": (f"{text} {training} {LSTM}", _lstm_sizes, 144),
    }

    def command(name: str, width: int) -> str:
        flags, sizes, _ = models[name]
        given = {k: n for k, n in sizes(width).items() if not k.endswith("put_dim")}
        return flags + "".join(f" {flag(key)} {n}" for key, n in given.items())

    train_all(
        {
            out / f"{name}-{kind}": f"{command(name, width)} {extra}"
            for name, (_, _, width) in models.items()
            for kind, extra in (("MUiR", MUIR), ("full", ""))
        }
    )
    widths = {n: _equal_width(out / f"{n}-MUiR", sizes, w) for n, (_, sizes, w) in models.items()}
    train_all({out / f"{name}-equal": command(name, width) for name, width in widths.items()})

    rows = []
    for name, (_, _, full) in models.items():
        for kind, width in (("full", full), ("MUiR", full), ("equal", widths[name])):
            run = out / f"{name}-{kind}"
            if name == "LSTM":
                stats: Any = last_validation(run, "test")
                score = f"perplexity {stats['test_ppl']}"
            else:
                score = f"BLEU {mean_bleu(run, data):.2f}"
            rows.append([name, kind, width, f"{parameters_in_use(open_model(run).model):,}", score])
    common.print_markdown(["", "Model", "Width", "Parameters", "Test"], rows)


def _equal_width(run: Path, sizes: Sizes, full: int) -> int:
    trained = open_model(run)
    goal = parameters_in_use(trained.model)
    description = trained.expand().description

    def distance(width: int) -> int:
        plain = TrainedModel.build(description, Namespace(**vars(trained.args) | sizes(width)))
        return abs(parameters_in_use(plain.model) - goal)

    return min(range(8, full + 1, 2), key=distance)


if __name__ == "__main__":
    typer.run(main)
