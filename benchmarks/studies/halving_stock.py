"""Half the decoder of a stock model: chosen by gates, by greedy removal, or evenly spaced."""

import json
from pathlib import Path
from statistics import fmean

import torch

import fairseq_ext
from benchmarks.common import print_markdown
from benchmarks.runs import last_validation, train_all
from benchmarks.studies.halving import evenly_spaced, fine_tuning, keeping, once
from benchmarks.studies.stock_model import LAYERS, train_stock_model
from benchmarks.studies.trials import SEEDS, with_error
from fairseq_ext.analysis.scoring.scores import evaluate
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.text.languages import parse_pairs

PAIRS, HALF = "en-es,en-fr,en-de", LAYERS // 2
RATE, UPDATES = 1e-3, 200
_TASK = (
    f"--task ext_translation --lang-pairs {PAIRS} --label-smoothing 0.1 --max-tokens 1200 "
    "--no-epoch-checkpoints --no-save-optimizer-state"
)
_GATES = f"--decoder-latent-layer --target-layers {HALF}"


def run(raw: Path, out: Path) -> None:
    torch.set_num_threads(1)
    checkpoint = train_stock_model(raw, out)
    whole = once("convert", checkpoint, out / "whole")
    wanted = once("prepare", raw, out / "wanted", "--lang-pairs", PAIRS, "--subword-model", whole)
    spaced = keeping(whole, evenly_spaced(LAYERS), out / "spaced")
    greedy = once("export", whole, out / "greedy", "--depth", HALF, "--data", wanted)
    systems = {
        "spaced": (spaced, ""),
        "greedy": (greedy, ""),
        "gates": (whole, f"{_GATES} --gate-start greedy"),
        "gates-open": (whole, f"{_GATES} --gate-start open"),
        "whole": (whole, ""),
        "nested": (whole, f"--train-depths {HALF},{LAYERS} --target-layers {HALF}"),
    }
    rows = []
    for name, (model, flags) in systems.items():
        command = f"{wanted} {_TASK} {fine_tuning(model, RATE, UPDATES)} {flags}"
        runs, bleu, losses = [out / f"{name}-seed{seed}" for seed in SEEDS], [], []
        for seed, folder in zip(SEEDS, runs, strict=True):
            train_all({folder: f"{command} --seed {seed}"})
            bleu.append(_bleu(folder / "checkpoint_last.pt", wanted))
            losses.append(float((last_validation(folder) or {}).get("valid_loss", "inf")))
        before = "" if flags else f"{_bleu(model / 'model.pt', wanted):.2f}"
        rows.append([name, before, with_error(bleu), f"{fmean(losses):.3f}"])
    print_markdown(["System", "BLEU before", "BLEU after", "Validation loss"], rows)


def _bleu(checkpoint: Path, data: Path) -> float:
    """Decode the test set greedily, once for each checkpoint that is written."""
    record = checkpoint.parent.with_suffix(".bleu.json")
    if not record.exists() or record.stat().st_mtime < checkpoint.stat().st_mtime:
        translator = fairseq_ext.load(checkpoint, "cpu")
        scores = evaluate(translator, DataBin(data), pairs=parse_pairs(PAIRS), beam=1)
        record.write_text(json.dumps(scores.mean("bleu")))
    return float(json.loads(record.read_text()))
