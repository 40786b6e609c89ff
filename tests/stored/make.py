"""Writes a sample of each stored format: ``python -m tests.stored.make tests/stored/vN``."""

import json
import os
import shutil
import sys
from pathlib import Path

import fairseq_ext
from fairseq_ext.analysis import lca
from tests import corpora, toy
from tests.commands import GATED, ok, train

SIZES = (
    "--encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 8 --encoder-ffn-embed-dim 8 "
    "--encoder-attention-heads 1 --decoder-attention-heads 1 --share-all-embeddings"
)
TRAINING = (
    f"{GATED} --target-layers 1 --dropout 0 --lr 0.02 --muir --muir-block 4 --muir-context 2 "
    "--muir-generation 20 --lca --lca-window 100 --log-interval 100 --log-gradient-stats "
    "--validate-interval 999 --save-interval 999"
)
UPDATES = 200
EXPORTS = {
    "pruned": "--pair en-de",
    "all-pairs": "",
    "compact": "--compact",
    "ctranslate2": "--pair en-de --format ctranslate2",
}
MODELS = ("run", *EXPORTS)


def translations(model):
    found = fairseq_ext.load(model, "cpu", verbatim=True).stream(
        ["red cat runs", "dog sleeps here"], "en", "de", beam=1
    )
    return dict(best for (best,) in found)


def allocation(run):
    view = lca.view(run, "sublayer")
    return dict(zip(view.groups, view.sums.tolist(), strict=True))


def make(folder):
    folder.mkdir()
    os.chdir(folder)  # so that no stored path is absolute
    source = corpora.write(Path("source"), corpora.multi30k(toy.write_corpus(Path("toy"))))
    ok("extract multi30k", source, "--lang-pairs en-de,de-en --out raw")
    ok("prepare raw --vocab-size 70 --out data-bin")
    train("data-bin", Path("run"), TRAINING, f"--max-update {UPDATES}", sizes=SIZES).best.unlink()
    ok("evaluate run --data data-bin --beam 1 --tokenised --save run/scores")
    for name, flags in EXPORTS.items():
        ok("export run --out", name, flags)
    expected = {
        "translations": {model: translations(model) for model in MODELS},
        "allocation": allocation("run"),
    }
    Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    for scratch in ("toy", "source"):
        shutil.rmtree(scratch)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
