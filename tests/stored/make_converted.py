"""Stores a converted model in each format: ``python -m tests.stored.make_converted DIR``."""

import json
import os
import shutil
import sys
from pathlib import Path

from tests import pretrained, toy
from tests.commands import PLUGIN, ok, train
from tests.stored.make import translations

SIZES = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 2, "decoder_attention_heads": 2}
SIZES |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "max_position_embeddings": 24}
TRAINING = (
    f"{PLUGIN} --finetune-from-model converted --criterion latent_depth_cross_entropy "
    "--train-depths 1,2 --lr 0.02 --dropout 0 --validate-interval 999 --save-interval 999"
)
UPDATES = 100
MODELS = ("converted", "run", "ctranslate2", "huggingface")


def make(folder):
    folder.mkdir()
    os.chdir(folder)  # so that no stored path is absolute
    ok("convert", pretrained.build("bart", Path("scratch/bart"), **SIZES), "--out converted")
    raw = toy.write_corpus(Path("scratch/raw"), (("test", 4), ("valid", 4), ("train", 60)))
    ok(
        "prepare",
        raw,
        "--lang-pairs en-de --subword-model converted --trim-vocabulary --out data-bin",
    )
    train("data-bin", Path("run"), TRAINING, f"--max-update {UPDATES}", sizes="").best.unlink()
    for kind in MODELS[2:]:
        ok("export run --depth 1 --format", kind, "--out", kind)
    expected = {"translations": {model: translations(model) for model in MODELS}}
    Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    shutil.rmtree("scratch")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
