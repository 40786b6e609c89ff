"""Gates from the languages and from the input, against the table of rows at equal mean depth."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import torch

import fairseq_ext
from benchmarks.common import print_markdown
from benchmarks.studies.trials import LOW_RATE, SEEDS, Trial, perform_all, prepare, with_error
from fairseq_ext.analysis.scoring.scores import evaluate, read_split
from fairseq_ext.analysis.views.depths import PairUse, depths_by_length
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.serving.translator import Translator
from fairseq_ext.text.languages import Pair

TRAINED = "en-de,en-fr,de-en"
UNSEEN, LENDER = Pair("de", "fr"), "en-fr"
SOURCES = ("table", "language", "input")
LENGTHS = (13, 16, 20, 25)

_MODEL = (
    f"system=latent_decoder {LOW_RATE} lr_scheduler.warmup_updates=100 model.encoder_layers=1 "
    f"optimization.max_update=600 +task.lang_pairs='{TRAINED}'"
)
_SEARCH: dict[str, Any] = {"beam": 1, "max_len_a": 1.5, "max_len_b": 10, "batch_size": 256}


def plan(data: Path, out: Path) -> dict[str, list[Trial]]:
    trials = (
        Trial(folder=out / name, data=data, overrides=f"{_MODEL} +model.gates_from={name}")
        for name in SOURCES
    )
    return {each.folder.name: list(map(each.with_seed, SEEDS)) for each in trials}


def run(raw: Path, out: Path) -> None:
    torch.set_num_threads(1)
    folder = prepare(raw, f"{TRAINED},{UNSEEN}", out / "data-bin")
    data, trials = DataBin(folder), plan(folder, out)
    outcomes = perform_all(
        [trial for seeds in zip(*trials.values(), strict=True) for trial in seeds]
    )
    models = {
        name: [fairseq_ext.load(trial.folder / "checkpoint_last.pt", "cpu") for trial in seeds]
        for name, seeds in trials.items()
    }
    uses = {
        name: [depths_by_length(model, data, bounds=LENGTHS) for model in seeds]
        for name, seeds in models.items()
    }
    print_markdown(
        ["`--gates-from`", "Mean depth", "Validation loss", "Test BLEU", "CPU seconds"],
        [
            [
                f"`{name}`",
                with_error([_mean_depth(each) for each in uses[name]]),
                with_error([outcomes[trial].valid_loss for trial in trials[name]], 3),
                with_error([evaluate(m, data, **_SEARCH).mean("bleu") for m in models[name]]),
                f"{fmean(outcomes[trial].cpu_seconds for trial in trials[name]):.0f}",
            ]
            for name in SOURCES
        ],
    )
    _print_unseen(models, data)
    _print_by_length(uses["input"])


def _mean_depth(use: dict[str, PairUse]) -> float:
    return fmean(pair["all"]["mean_depth"] for pair in use.values())


def _print_unseen(models: dict[str, list[Translator]], data: DataBin) -> None:
    rows = []
    for name, borrows in (("table", True), ("language", True), ("language", False)):
        masks, bits, bleu = zip(*(_unseen(m, data, borrows) for m in models[name]), strict=True)
        mask = f"that of {LENDER}" if borrows else "its own"
        rows.append([f"`{name}`", mask, "; ".join(masks), with_error(bits, 3), with_error(bleu)])
    print_markdown(["`--gates-from`", "Mask", "Layers, by seed", "Test loss", "Test BLEU"], rows)


def _unseen(model: Translator, data: DataBin, borrows: bool) -> tuple[str, float, float]:
    """Return the layers of the untrained pair, its loss in bits a token, and its BLEU."""
    with _borrowing(model) if borrows else nullcontext():
        (use,) = depths_by_length(model, data, pairs=[UNSEEN]).values()
        scores = model.score(*read_split(model, data, "test", UNSEEN), *UNSEEN)
        bleu = evaluate(model, data, pairs=[UNSEEN], **_SEARCH).mean("bleu")
    layers = ", ".join(str(layer) for layer, share in enumerate(use["all"]["shares"]) if share)
    return layers, -fmean(p for each in scores for p in each.log_probs) / math.log(2), bleu


@contextmanager
def _borrowing(model: Translator) -> Iterator[None]:
    """A table has no row for the untrained pair, so it gets that of the pair with its target."""
    engine: Any = model.engine
    with (
        patch.object(engine, "gates_by", "target"),
        patch.object(engine.model.decoder, "gate_rows", lambda _, count: [LENDER] * count),
    ):
        yield


def _print_by_length(seeds: Sequence[dict[str, PairUse]]) -> None:
    """Each cell is the mean over the sentences of all trained pairs."""
    rows = []
    for seed, use in zip(SEEDS, seeds, strict=True):
        groups = zip(*(pair["by_length"] for pair in use.values()), strict=True)
        depths = [
            sum(g["mean_depth"] * g["sentences"] for g in group)
            / sum(g["sentences"] for g in group)
            for group in groups
        ]
        masks = ", ".join(str(pair["all"]["masks"]) for pair in use.values())
        rows.append([seed, *(f"{depth:.2f}" for depth in depths), masks])
    spans = [f"{low + 1} to {high}" for low, high in zip((0, *LENGTHS), LENGTHS, strict=False)]
    print_markdown(["Seed", *spans, f"over {LENGTHS[-1]}", "Masks in each pair"], rows)
