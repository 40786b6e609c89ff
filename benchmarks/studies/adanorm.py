"""Tunes AdaNorm's scope, C and rate on Multi30k, and gives LayerNorm as many trials."""

from itertools import product
from pathlib import Path

from benchmarks.common import print_markdown, size_flags
from benchmarks.studies.forking import (
    best,
    column,
    greedy_bleu,
    linear_decay,
    train_forked,
    train_seeds,
)
from benchmarks.studies.trials import SMALL_TRANSLATOR, prepare, with_error

SCOPES, SCALES, RATES = ("all", "final"), (0.3, 0.5, 1, 2), (0.008, 0.016)
LAYERNORM_RATES, WARM_UPS = (0.004, 0.008, 0.012, 0.016), (50, 100, 150, 200)
ABLATIONS = ("simple", "detach")
SEARCH, FINAL = (400, 600), (800, 1024)
"""These are the updates, and the tokens in each."""


def run(raw: Path, out: Path) -> None:
    data = prepare(raw, "de-en", out / "data-bin")

    def layernorm(rate: float, warm_up: int, size: tuple[int, int]) -> str:
        return (
            f"{data} {SMALL_TRANSLATOR} {size_flags(2, 2, 64, 256)} --share-all-embeddings "
            f"{linear_decay(rate, warm_up, size[0])} --max-tokens {size[1]}"
        )

    plain = train_forked(
        {k: layernorm(*k, SEARCH) for k in product(LAYERNORM_RATES, WARM_UPS)}, out
    )
    print_markdown(
        ["LayerNorm's rate", *(f"Warm-up {each}" for each in WARM_UPS)],
        [[rate, *(plain[rate, each].loss for each in WARM_UPS)] for rate in LAYERNORM_RATES],
    )
    _, warm_up = best(plain)  # AdaNorm takes it too, and spends its trials on its own flags

    def adanorm(scope: str, scale: float, rate: float, size: tuple[int, int]) -> str:
        flags = f"--norm-type adanorm --norm-scope {scope} --adanorm-scale {scale}"
        return f"{layernorm(rate, warm_up, size)} {flags}"

    ours = train_forked({k: adanorm(*k, SEARCH) for k in product(SCOPES, SCALES, RATES)}, out)
    print_markdown(
        ["Scope, rate", *(f"C = {scale}" for scale in SCALES)],
        [
            [f"`{scope}`, {rate}", *(ours[scope, scale, rate].loss for scale in SCALES)]
            for scope, rate in product(SCOPES, RATES)
        ],
    )
    systems = {f"LayerNorm {best(plain)}": layernorm(*best(plain), FINAL)} | {
        f"`{norm}`, as LayerNorm": f"{layernorm(*best(plain), FINAL)} --norm-type {norm}"
        for norm in ABLATIONS
    }
    print_markdown(
        ["", "Validation loss", "Test BLEU"],
        [
            [name, with_error([each.loss for each in runs], 3), with_error(column(runs, "bleu"))]
            for name, runs in train_seeds(systems, out, greedy_bleu).items()
        ],
    )
