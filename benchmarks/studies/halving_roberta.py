"""Half of roberta-base's layers: chosen by gates, by greedy removal, or evenly spaced."""

import json
import math
import re
from pathlib import Path

from benchmarks.common import print_markdown
from benchmarks.runs import last_validation, train_all
from benchmarks.studies.halving import evenly_spaced, fine_tuning, keeping, once

MODEL, LAYERS = "FacebookAI/roberta-base", 12
RATE, UPDATES = 1e-4, 50
_TASK = "--task ext_masked_lm --sample-break-mode eos --max-tokens 400 --no-save --log-interval 5"
_GATES = f"--encoder-latent-layer --target-layers {LAYERS // 2}"


def run(raw: Path, out: Path) -> None:
    model = once("convert", MODEL, out / "roberta")
    subwords = "--subword-model", model, "--trim-vocabulary"
    data = once("prepare", raw, out / "text-bin", "--langs", "en", *subwords)

    def test_loss(name: str, flags: str, splits: str = "test") -> str:
        """Nothing is saved, so the test set that validates at the end chooses nothing."""
        train_all({out / name: f"{data} {_TASK} {flags} --valid-subset {splits}"})
        bits = float((last_validation(out / name, "test") or {}).get("test_loss", "inf"))
        return f"{bits * math.log(2):.3f}"

    def logged(name: str, words: str) -> list[int]:
        log = (out / name / "train.log").read_text()
        return json.loads(re.findall(rf"{words} (\[.*\])", log)[0])

    rows: list[list[object]] = []
    for name, start in (("gates", "--ranking-tokens 2048"), ("gates-open", "--gate-start open")):
        # Greedy removal ranks on the first split.
        loss = test_loss(
            name, f"{fine_tuning(model, RATE, UPDATES)} {_GATES} {start}", "valid,test"
        )
        rows.append([name, logged(name, "keeps encoder layers"), loss])
    ranking = logged("gates", "start from the ranking")
    baselines = {"greedy": sorted(ranking[: LAYERS // 2]), "spaced": evenly_spaced(LAYERS)}
    for name, layers in baselines.items():
        half = keeping(model, layers, out / f"roberta-{name}")
        rows.append([name, layers, test_loss(name, fine_tuning(half, RATE, UPDATES))])
    rows.append(["The original", "all", test_loss("original", fine_tuning(model, 0, 1))])
    print_markdown(["System", "Layers", "Test loss, nats a masked token"], rows)
