"""Stores runs of the later methods: ``python -m tests.stored.make_methods DIR``."""

import json
import os
import shutil
import sys
from pathlib import Path

from tests import toy
from tests.commands import GATED, PLUGIN, ok, train
from tests.stored.make import translations

SIZES = (
    "--encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 8 --encoder-ffn-embed-dim 8 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2 --share-all-embeddings"
)
COMMON = "--dropout 0 --lr 0.02 --log-interval 50 --validate-interval 999 --save-interval 999"
RUNS = {
    "nested": f"{GATED} --train-depths 1,2",
    "pruned": f"{PLUGIN} --arch deep_transformer --prune-by-lca --prune-heads 0.5 --prune-ffn 0.5",
    "gates-from-language": f"{GATED} --target-layers 1 --gates-from language",
    "gates-from-input": f"{GATED} --target-layers 1 --gates-from input",
}
UPDATES = 100
EXPORTS = {
    "trimmed": "nested --pair en-de --depth 1 --trim-vocabulary data-bin",
    "trimmed-ctranslate2": "nested --pair en-de --trim-vocabulary data-bin --format ctranslate2",
    "chosen-depths": "nested --depths-from nested",
}


def make(folder):
    folder.mkdir()
    os.chdir(folder)  # so that no stored path is absolute
    raw = toy.write_corpus(Path("scratch"), (("test", 4), ("valid", 4), ("train", 60)))
    ok("prepare", raw, "--lang-pairs en-de,en-es --vocab-size 90 --out data-bin")
    for name, flags in RUNS.items():
        length = f"--max-update {UPDATES}"
        train("data-bin", Path(name), COMMON, flags, length, sizes=SIZES).best.unlink()
    ok("tradeoff nested --data data-bin --max-loss 1 --beam 1 --latency-sentences 1")
    for name, flags in EXPORTS.items():
        ok("export", flags, "--out", name)
    expected = {"translations": {model: translations(model) for model in (*RUNS, *EXPORTS)}}
    Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    shutil.rmtree(raw)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
