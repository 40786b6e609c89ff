"""What frozen embeddings cost, by tying, scale, width and the length of the run."""

from pathlib import Path

import torch

from benchmarks.common import print_markdown, size_flags
from benchmarks.studies.forking import greedy_bleu, linear_decay, train_forked
from benchmarks.studies.trials import SMALL_TRANSLATOR, prepare

UPDATES = 600
RATES = {64: 0.008, 192: 0.003}
"""Each width has its rate, which is not tuned."""
_FROZEN, _TIED = "--freeze-embeddings", "--share-decoder-input-output-embed"


def run(raw: Path, out: Path) -> None:
    data = prepare(raw, "es-en", out / "data-bin")

    def model(width: int, updates: int = UPDATES) -> str:
        return (
            f"{data} {SMALL_TRANSLATOR} {size_flags(2, 2, width, 256)} --max-tokens 700 "
            f"{linear_decay(RATES[width], 100, updates)}"
        )

    settings = {
        "Width 64": model(64),
        "The output layer tied": f"{model(64)} {_TIED}",
        "Embeddings 4 times as large": f"{model(64)} {_scaled_start(model(64), 4, out)}",
        "Width 192": model(192),
        "The same, 4 times as long": model(192, 4 * UPDATES),
    }
    commands = {
        (name, frozen): f"{command} {frozen}"
        for name, command in settings.items()
        for frozen in ("", _FROZEN)
    }
    runs = train_forked(commands, out, greedy_bleu)
    rows = []
    for name in settings:
        learned, frozen = (runs[name, flag].test["bleu"] for flag in ("", _FROZEN))
        rows.append([name, *(f"{bleu:.1f}" for bleu in (learned, frozen, learned - frozen))])
    print_markdown(["Test BLEU", "Learned", "Frozen", "Cost"], rows)


def _scaled_start(command: str, factor: float, out: Path) -> str:
    """Return the flag that starts from an untrained model with larger embeddings."""
    (untrained,) = train_forked({0: f"{command} --lr 1e-12 --max-update 1"}, out).values()
    state, path = torch.load(untrained.last, weights_only=False), out / f"times-{factor}.pt"
    for stack in ("encoder", "decoder"):
        state["model"][f"{stack}.embed_tokens.weight"] *= factor
    torch.save(state, path)
    return f"--finetune-from-model {path}"
