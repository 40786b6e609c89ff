"""``--gate-objective published``, against the code of fairseq's example."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import fairseq
import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.callbacks.depth.flags import RegulariserConfig
from fairseq_ext.callbacks.depth.regularisers import RegularisesGates
from fairseq_ext.methods.depth.published import PublishedGates
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from tests import toy
from tests.commands import GATED, logged, ok, train

EXAMPLE = Path(fairseq.__file__).parent / "examples/latent_depth/latent_depth_src"
ROWS, LAYERS, DEPTH, SOFT, ANNEAL = ["en-de", "en-es", "en-fr"], 6, 2, 10, 20
PAIRS, TOKENS = ["en-es", "en-de", "en-es", "en-fr"], torch.tensor([3.0, 5.0, 7.0, 2.0])
TOKENS_OF_ROWS = 5, 10, 2
PUBLISHED = f"{GATED} --gate-objective published"


def our_penalty(gates, **weights):
    criterion = RegularisesGates()
    criterion.regularisers = RegulariserConfig(**weights)
    model = SimpleNamespace(
        decoder=SimpleNamespace(gates=gates), args=SimpleNamespace(gates_by="pair")
    )
    (penalty,), log = criterion.penalties(model, PAIRS, TOKENS)
    return penalty, log


def sampled(update, anneal=ANNEAL, logit=0.0):
    """Gives gates that have just drawn for a batch, and each row's sample."""
    gates = PublishedGates(
        ROWS, LAYERS, Schedule(SOFT, anneal), depth=DEPTH, tau=5, lr_scale=1, initial_logit=logit
    )
    gates.set_num_updates(update)
    torch.manual_seed(update)
    values = gates(PAIRS).values
    assert torch.equal(values[0], values[2])
    return gates, values[[1, 0, 3]]


@pytest.mark.parametrize("update", [0, 10, 11, 25, 30, 31, 45, 49, 50, 500])
@pytest.mark.parametrize(
    ("prior", "sparsity", "share"),
    [("uniform", 0.3, 0), ("agged_posterior", 0.3, 0), ("uniform", 0, 0.2)],
)
def test_the_penalty_and_its_gradient_are_the_examples(update, prior, sparsity, share):
    weights = {"prior": prior, "sparsity_weight": sparsity, "share_weight": share}
    args = SimpleNamespace(**weights, soft_update=SOFT, anneal_updates=ANNEAL, target_layers=DEPTH)
    example = runpy.run_path(EXAMPLE / "loss/latent_depth.py")
    gates, samples = sampled(update)
    assert set(samples.flatten().tolist()) == {0, 1} if update > SOFT else samples.min() > 0

    kl, sharing = example["LatentLayersKLLoss"](args), example["LatentLayersSparsityLoss"](args)
    theirs = sum(kl(list(samples), row, update, n) for row, n in enumerate(TOKENS_OF_ROWS))
    theirs = theirs + sharing(list(samples), update, sum(TOKENS_OF_ROWS))
    ours, _ = our_penalty(gates, **weights)
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
    logits = list(gates.parameters())
    gradients = [torch.autograd.grad(each, logits, retain_graph=True) for each in (ours, theirs)]
    torch.testing.assert_close(*gradients)


def test_the_logged_terms_are_the_examples_two_halves():
    example = runpy.run_path(EXAMPLE / "loss/latent_depth.py")["LatentLayersSparsityLoss"]
    gates, samples = sampled(500)
    _, log = our_penalty(gates, share_weight=1)
    for depth, names in ((0, ["gate_share"]), (DEPTH, ["gate_share", "gate_depth"])):
        args = SimpleNamespace(share_weight=1, soft_update=1, anneal_updates=1, target_layers=depth)
        theirs = example(args)(list(samples), 500, sum(TOKENS_OF_ROWS))
        assert sum(log[name] for name in names).item() == pytest.approx(theirs.item())


def test_what_breaks_the_example_gives_a_finite_gradient():
    gates, samples = sampled(SOFT + 1, anneal=0, logit=-40.0)
    assert not samples.any()
    penalty, _ = our_penalty(gates, prior="agged_posterior", share_weight=0.1)
    assert all(
        each.isfinite().all() for each in torch.autograd.grad(penalty, [*gates.parameters()])
    )


def test_a_run_closes_layers_to_its_target_and_exports_them(data, tmp_path):
    flags = "--target-layers 1 --share-weight 10 --sparsity-weight 0 --gate-lr-scale 100"
    run = train(data, tmp_path, PUBLISHED, flags, "--max-update 16 --log-interval 1")
    depths = [float(each["decoder_depth"]) for each in logged(run, "train_inner")]
    assert depths[0] == 2 and depths[-1] < 1.5
    assert toy.weights(run.last)["decoder.gates.phases"].tolist() == [0, 2, NEVER]
    assert "1 of 4" in ok("export", run.best, "--pair en-es --out", tmp_path / "model").out


def test_its_phases_follow_a_run_that_is_given_in_epochs(data, tmp_path):
    flags = "--max-epoch 1 --max-tokens 1000 --disable-validation --commit-update"
    run = train(data, tmp_path / "a", PUBLISHED, flags, "99")
    updates = int(logged(run, "train")[0]["train_num_updates"])
    assert toy.weights(run.last)["decoder.gates.phases"].tolist() == [0, updates // 8, 99]
    assert updates >= 8
    with pytest.raises(UserError, match="--commit-update must come later"):
        train(data, tmp_path / "b", PUBLISHED, flags, "2")


def test_flags_that_it_would_ignore_are_refused(data, tmp_path):
    flags = "--max-update 9 --entropy-weight 1 --prior beta --share-weight 1 --gates-from input"
    with pytest.raises(UserError) as refusal:
        train(data, tmp_path, PUBLISHED, flags)
    for named in ("--entropy-weight", "not beta", "only together", "--gates-from"):
        assert named in str(refusal.value)
