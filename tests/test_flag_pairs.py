"""Common stock flags beside our methods: each pair trains and resumes, or is refused as expected.

``make test`` tries a seeded sample with every flag and every refusal. FLAG_PAIRS=all tries all.
"""

import os
import random
from itertools import cycle, product

import pytest

from fairseq_ext import UserError
from tests import toy
from tests.commands import PLUGIN, SEED, logged, train

GATES = "--decoder-latent-layer --criterion latent_depth_cross_entropy"
METHODS = [
    f"{GATES} --target-layers 2 --soft-update 1 --commit-update 3",
    f"{GATES} --encoder-latent-layer --soft-select",
    "--lca --lca-window 2 --lca-fixed-batches 0.5",
    "--arch transformer --lca --lca-window 2 --lca-fixed-batches 0.5 --log-gradient-stats",
    "--muir --muir-generation 1 --muir-warmup 1 --muir-stop-update 4",
    "--norm-type adanorm --log-gradient-stats --freeze-params encoder.layers.0",
    "--prune-by-lca --prune-heads 0.5 --prune-ffn 0.5 --prune-start-update 1 --prune-end-update 3",
    "--residual dlcl --freeze-embeddings",
    "--criterion distillation_cross_entropy --teacher {teacher}",
]
STOCK = [
    "--fp16 --fp16-init-scale 4",
    "--memory-efficient-fp16 --fp16-init-scale 4",
    "--bf16",
    "--amp",
    "--store-ema --ema-fp32",
    "--checkpoint-activations",
    "--offload-activations",
    "--update-freq 2 --skip-remainder-batch",
    "--optimizer nag --clip-norm 1",
    "--optimizer adafactor",
    "--optimizer adamax --weight-decay 0.1",
    "--lr-scheduler reduce_lr_on_plateau --patience 5",
    "--share-all-embeddings --layernorm-embedding",
    "--encoder-learned-pos --decoder-learned-pos --left-pad-target",
    "--encoder-layerdrop 0.3",
    "--adaptive-softmax-cutoff 20",
    "--quant-noise-pq 0.1",
    "--sentence-avg --batch-size 8",
    "--required-seq-len-multiple 8 --truncate-source --max-source-positions 16",
    "--num-workers 1",
    "--no-save-optimizer-state --keep-best-checkpoints 1",
    """--eval-bleu --eval-bleu-args '{{"beam": 2, "max_len_b": 3}}'""",
]

# A part of the method, a part of the stock flags, and the reason. Every other pair must work.
REFUSALS = [
    ("", "--adaptive-softmax-cutoff", "--adaptive-softmax-cutoff needs --criterion adaptive_loss"),
    ("--arch transformer", "--quant-noise-pq", None),
    ("", "--quant-noise-pq", "--quant-noise-pq works only with fairseq's own layers"),
    ("--encoder-latent-layer", "--encoder-layerdrop", "--encoder-latent-layer both choose layers"),
    ("--residual dlcl", "--encoder-layerdrop", "so --encoder-layerdrop cannot skip"),
]


def expected_refusal(method, stock):
    """The first row that fits decides."""
    return next((why for ours, theirs, why in REFUSALS if ours in method and theirs in stock), None)


def pairs():
    if os.environ.get("FLAG_PAIRS") == "all":
        return list(product(METHODS, STOCK))
    shuffled = random.Random(SEED).sample(STOCK, len(STOCK))
    refused = {expected_refusal(*pair): pair for pair in product(METHODS, STOCK)}
    del refused[None]
    return list(dict.fromkeys([*zip(cycle(METHODS), shuffled), *refused.values()]))


@pytest.mark.parametrize(("method", "stock"), pairs())
def test_a_pair_works_or_is_refused_at_the_start(method, stock, data, learned, tmp_path):
    common = f"{PLUGIN} --arch deep_transformer --max-valid-steps 0 --log-interval 1"
    flags = f"{common} --max-tokens 100 {method} {stock}".format(teacher=learned.best)
    if reason := expected_refusal(method, stock):
        with pytest.raises(UserError, match=reason):
            train(data, tmp_path, flags, "--max-update 2")
        assert not list(tmp_path.iterdir()), "it was refused only after it had begun"
        return
    train(data, tmp_path, flags, "--max-update 2")
    run = train(data, tmp_path, flags, "--max-update 4")
    assert 0 < float(logged(run, "valid")[-1]["valid_loss"]) < 100
    broken = [name for name, each in toy.weights(run.last).items() if not each.isfinite().all()]
    assert all(name.endswith("_float_tensor") for name in broken)  # fairseq never initialises those
