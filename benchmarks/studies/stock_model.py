"""A post-norm model of seven languages that plain fairseq trains, for a study to shrink."""

import subprocess
import sys
from pathlib import Path

from benchmarks.common import size_flags
from benchmarks.runs import train_all

LANGUAGES = ("es", "fr", "de", "nl", "sv", "fi", "tr")
ALL_PAIRS = ",".join(f"en-{language}" for language in LANGUAGES)
LAYERS = 6
UPDATES = 4000

_TRAINING = f"""
    --task translation_multi_simple_epoch --lang-pairs {ALL_PAIRS} --langs en,{",".join(LANGUAGES)}
    --encoder-langtok tgt --decoder-langtok --sampling-method concat
    --arch transformer {size_flags(2, LAYERS, 96, 256)} --share-all-embeddings --dropout 0
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1
    --lr 0.003 --lr-scheduler polynomial_decay --warmup-updates 500 --clip-norm 1
    --max-update {UPDATES} --total-num-update {UPDATES} --max-tokens 1200
    --no-epoch-checkpoints --log-interval 50 --seed 1
"""


def run_command(*arguments: object) -> None:
    """Run one of our commands, and keep its output away from the study's tables."""
    command = [sys.executable, "-m", "fairseq_ext", *map(str, arguments)]
    subprocess.run(command, stdout=sys.stderr, check=True)


def train_stock_model(raw: Path, out: Path) -> Path:
    """Return the checkpoint. It and its data-bin are made only once."""
    data, run = out / "data-bin", out / "stock"
    if not data.exists():
        sizes = "--vocab-size", 3000, "--max-length", 24
        run_command("prepare", raw, "--lang-pairs", ALL_PAIRS, *sizes, "--out", data)
    train_all({run: " ".join([str(data), *_TRAINING.split()])})
    return run / "checkpoint_last.pt"
