"""Muon, as mathematics and as ``--optimizer muon``."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ext import UserError
from fairseq_ext.methods.muon import muon_step, orthogonalised
from tests import toy
from tests.commands import GATED, PLUGIN, logged, train

MUON = "--optimizer muon --share-all-embeddings"
STATIC = f"{PLUGIN} --arch deep_transformer {MUON} --disable-validation"


@given(st.integers(1, 12), st.integers(1, 12), st.floats(1e-3, 1e3), st.integers(0, 99))
def test_the_singular_vectors_stay_and_their_values_come_near_one(rows, columns, scale, seed):
    drawn = torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(seed))
    left, values, right = torch.linalg.svd(drawn, full_matrices=False)
    matrices = scale * left * values.clamp(min=0.2)[:, None] @ right
    inner = left.mT @ orthogonalised(matrices) @ right.mT
    found = inner.diagonal(dim1=1, dim2=2)
    assert ((found > 0.65) & (found < 1.25)).all()
    torch.testing.assert_close(inner, found.diag_embed(), atol=1e-3, rtol=0)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has it from 2.9")
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_the_steps_are_torchs_to_the_rounding_of_bfloat16(dtype):
    start = [torch.randn(shape) for shape in ((8, 24), (24, 8), (8, 24))]
    ours, theirs = ([each.clone() for each in start] for _ in range(2))
    momenta = list(map(torch.zeros_like, start))
    peer = torch.optim.Muon(theirs, 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for each in theirs:
            each.grad = torch.randn_like(each)
        muon_step(ours, [each.grad for each in theirs], momenta, 0.1, 0.9, 0.05, dtype)
        peer.step()
    for before, one, other in zip(start, ours, theirs, strict=True):
        assert (one - other).norm() < 0.05 * (other - before).norm()


@pytest.mark.parametrize("precision", ["", "--fp16 --fp16-init-scale 4", "--bf16"])
def test_only_the_layers_matrices_leave_adam_and_a_run_resumes(data, tmp_path, precision):
    whole = train(data, tmp_path / "whole", STATIC, precision, "--max-update 4")
    saved = torch.load(whole.last)
    states = saved["last_optimizer_state"]["state"].values()
    matrices = [
        each for name, each in saved["model"].items() if "layers" in name and each.ndim == 2
    ]
    assert sum("momentum_buffer" in each for each in states) == len(matrices)
    assert sum(each["exp_avg"].ndim == 2 for each in states if "exp_avg" in each) == 1
    if not precision:  # a resumed run has only the rounded weights
        for updates in (2, 4):
            resumed = train(data, tmp_path / "resumed", STATIC, f"--max-update {updates}")
        toy.assert_same_weights(whole.last, resumed.last)


@pytest.mark.parametrize(
    "flags",
    [
        f"{GATED} --target-layers 2 --lca",
        f"{PLUGIN} --arch deep_transformer --prune-by magnitude --prune-ffn 0.5",
        "--user-dir fairseq_ext --task translation -s en -t es --arch transformer",
    ],
)
def test_it_learns_beside_other_methods_and_under_fairseqs_task(data, tmp_path, flags):
    run = train(data, tmp_path, flags, MUON, "--max-update 20 --log-interval 5")
    first, *_, last = (float(each["loss"]) for each in logged(run, "train_inner"))
    assert last < first - 0.5


def test_where_muir_generates_all_matrices_it_is_adam(data, tmp_path):
    flags = STATIC, "--muir --muir-warmup 1 --muir-generation 2 --max-update 4"
    muon, adam = (train(data, tmp_path / n, *flags, "--optimizer", n) for n in ("muon", "adam"))
    toy.assert_same_weights(muon.last, adam.last)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--memory-efficient-fp16", "needs fp32 copies"),
        ("--muon-momentum 1", "below 1"),
    ],
)
def test_what_it_cannot_step_is_refused(data, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        train(data, tmp_path, STATIC, flags, "--max-update 1")
