import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
from omegaconf import OmegaConf
from torch.testing import assert_close

from fairseq_ext.criterions.config import LatentDepthCriterionConfig
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion
from fairseq_ext.methods import cross_entropy
from fairseq_ext.training import fused_adam
from tests import toy
from tests.commands import SEED

NO_WEIGHTS = {"sparsity_weight": 0, "depth_weight": 0, "share_weight": 0, "entropy_weight": 0}


def criterion(trained, **flags):
    return LatentDepthCriterion(
        LatentDepthCriterionConfig(sentence_avg=False, **flags), trained.task
    )


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("tied", [False, True])
def test_the_fused_loss_equals_the_stock_one(smoothing, tied, monkeypatch):
    monkeypatch.setattr(cross_entropy, "_MIN_ROWS", 7)
    monkeypatch.setattr(cross_entropy, "_LOGITS_AT_ONCE", 1)
    trained, results = toy.build("deep_transformer", share_all_embeddings=tied), []
    stock = LabelSmoothedCrossEntropyCriterion(trained.task, False, smoothing)
    for each in (criterion(trained, label_smoothing=smoothing), stock):
        loss, size, log = each(trained.model, toy.batch())
        gradients = torch.autograd.grad(3 * loss, list(trained.model.parameters()))
        results.append((loss, size, torch.as_tensor(log["nll_loss"]), gradients))
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"sparsity_weight": 2}, 2 * 0.368064),
        ({"sparsity_weight": 1, "prior": "beta", "prior_a": 9}, 0),
        ({"sparsity_weight": 1, "prior": "agged_posterior"}, 0.116322),  # rho = 0.7
        ({"depth_weight": 2}, 2 * (4 * 0.9 - 2) ** 2),
        ({"share_weight": 2}, 2 * 0.2**2),
        ({"entropy_weight": 2}, 2 * 0.325083),
    ],
)
def test_each_token_pays_its_own_rows_ramped_term(flags, expected):
    trained = toy.build(target_layers=2, soft_update=10, anneal_updates=40, gate_lr_scale=20)
    gates, sample = trained.model.decoder.gates, toy.batch(["en-es"] * 3)
    for name, probability in (("en-de", 0.5), ("en-es", 0.9)):
        gates.row(name).scaled_logits.data = torch.logit(torch.full((4,), probability)) / 20
    trained.model.set_num_updates(20)
    loss, tokens, log = criterion(trained, **NO_WEIGHTS | flags)(trained.model, sample)
    assert (loss.item() - log["loss"]) / tokens == pytest.approx(0.25 * expected, abs=1e-5)
    assert log["gate_loss"] / tokens == pytest.approx(0.25 * expected, abs=1e-5)
    assert log["decoder_depth"] / tokens == pytest.approx(3.6)


def test_the_target_depth_alone_moves_the_logits_through_the_returned_loss():
    """So it needs no --share-weight, is scaled under fp16, and keeps no graph between batches."""
    trained = toy.build(target_layers=1)
    loss, _, log = criterion(trained, **NO_WEIGHTS | {"depth_weight": 1})(
        trained.model, toy.batch()
    )
    loss.backward()  # in eval mode, so the cross-entropy does not reach the logits
    assert all((row.grad > 0).all() for row in trained.model.decoder.gates.parameters())
    assert not any(torch.is_tensor(value) for value in log.values())


def test_fused_adam_equals_fairseqs():
    cfg = FairseqAdamConfig(lr=[0.1], tpu=False, adam_eps=1e-2, weight_decay=0.1)
    results = []
    for step in (FairseqAdam.step, fused_adam.fused_step):
        torch.manual_seed(SEED)
        parameters = [torch.randn(shape, requires_grad=True) for shape in ((5, 7), (3,))]
        optimizer = FairseqAdam(OmegaConf.structured(cfg), parameters)
        assert fused_adam.can_fuse(optimizer)
        for update in range(6):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            if update in (0, 3):
                parameters[1].grad = None  # a skipped layer
            step(optimizer)
        results.append((parameters, optimizer.state_dict()["state"]))
    assert_close(*results)
