import math

import pytest
import torch

from fairseq_ext.methods.depth import losses
from fairseq_ext.methods.depth.gates import Gates, sample_gates, select_layers
from fairseq_ext.methods.depth.schedule import Schedule
from tests.commands import SEED


def logits_of(*rows):
    return torch.logit(torch.tensor(rows))


@pytest.mark.parametrize("tau", [0.2, 1.0, 5.0])
def test_a_gate_opens_with_its_probability_at_every_temperature(tau):
    torch.manual_seed(SEED)
    opened = sample_gates(logits_of([0.1, 0.5, 0.8]).expand(50_000, 3), tau, hard=True)
    assert set(opened.unique().tolist()) == {0.0, 1.0}
    assert opened.mean(0).tolist() == pytest.approx([0.1, 0.5, 0.8], abs=0.01)


@pytest.mark.parametrize("tau", [0.5, 2.0])
def test_a_soft_gate_has_the_concrete_distribution(tau):
    """P(y < t) = sigmoid(tau * logit(t) - a)."""
    torch.manual_seed(SEED)
    soft = sample_gates(torch.ones(50_000), tau, hard=False)
    for bound in torch.tensor([0.2, 0.8]):
        expected = torch.sigmoid(tau * bound.logit() - 1).item()
        assert (soft < bound).float().mean().item() == pytest.approx(expected, abs=0.01)


def test_a_hard_gate_has_the_soft_gates_gradient():
    gradients = []
    for hard in (False, True):
        torch.manual_seed(SEED)
        logits = torch.zeros(3, 4, requires_grad=True)
        gradients += torch.autograd.grad(sample_gates(logits, 1.0, hard).sum(), logits)
    assert torch.equal(*gradients)
    assert gradients[0].min() > 0


def test_the_mask_keeps_the_highest_logits_or_else_the_non_negative_ones():
    logits = torch.tensor([[-1.0, 0.0, 3.0, -0.5], [0.0, 0.0, 0.0, 0.0]])
    assert select_layers(logits, 3).int().tolist() == [[0, 1, 1, 1], [1, 1, 1, 0]]
    assert select_layers(logits, None).int().tolist() == [[0, 1, 1, 0], [1, 1, 1, 1]]


def test_the_three_phases():
    torch.manual_seed(SEED)
    gates, names = Gates(["a-b"], 6, Schedule(10, 5, 20), depth=2), ["a-b"] * 40
    gates.set_num_updates(9)
    soft = gates(names)
    assert ((soft.values > 0) & (soft.values < 1)).all()
    gates.set_num_updates(10)
    hard = gates(names)
    assert set(hard.values.unique().tolist()) == {0.0, 1.0}
    assert len(hard.values.unique(dim=0)) > 1, "each sentence draws its own noise"
    assert not soft.is_mask and not hard.is_mask
    gates.commit()
    gates.row("a-b").scaled_logits.data = torch.arange(6.0)
    fixed = gates(names)
    assert fixed.is_mask
    assert fixed.values.unique(dim=0).tolist() == [[1, 1, 0, 0, 0, 0]]


def test_soft_select_stays_soft_and_decodes_without_noise():
    gates = Gates(["a-b"], 2, Schedule(), tau=2.0, initial_logit=1.0, soft_select=True)
    gates.set_num_updates(10**6)
    assert (gates(["a-b"]).values % 1 != 0).all()
    assert gates.eval()(["a-b"]).values[0].tolist() == pytest.approx([0.622459] * 2)


def test_logits_start_at_zero():
    assert Gates(["a-b", "a-c"], 24, Schedule()).logits().tolist() == [[0.0] * 24] * 2


def test_the_default_schedule():
    assert Schedule.for_run(1000) == (100, 200, 600)


def test_the_regularisers_arrive_along_a_ramp():
    schedule = Schedule(100, 200, 600)
    assert [schedule.ramp(u) for u in (0, 100, 200, 300, 999)] == [0, 0, 0.5, 1, 1]


def test_no_annealing_is_a_step():
    assert [Schedule(5, 0, 9).ramp(update) for update in (4, 5, 6)] == [0, 1, 1]


def test_kl_values():
    logits = torch.cat([logits_of([0.5], [0.9]), torch.tensor([[20.0], [-20.0], [200.0]])])
    expected = [0, 0.368064, *[math.log(2)] * 3]
    assert losses.kl_divergence(logits).tolist() == pytest.approx(expected, abs=1e-6)
    assert losses.entropy(logits).tolist() == pytest.approx(
        [math.log(2) - kl for kl in expected], abs=1e-6
    )


@pytest.mark.parametrize("prior", [0.0, losses.beta_prior(1, 3), "aggregated"])
def test_kl_is_never_negative_and_pulls_towards_the_prior(prior):
    torch.manual_seed(SEED)
    logits = (3 * torch.randn(200, 1)).requires_grad_()
    prior = losses.aggregated_prior(logits) if prior == "aggregated" else prior
    divergence = losses.kl_divergence(logits, prior)
    (gradient,) = torch.autograd.grad(divergence.sum(), logits)
    assert divergence.min() > -1e-7
    assert torch.equal(gradient.sign(), (logits - prior).sign())


def test_priors():
    assert torch.sigmoid(torch.tensor(losses.beta_prior(1, 3))) == pytest.approx(0.25)
    mean = losses.aggregated_prior(logits_of([0.2, 0.5], [0.6, 0.9]).requires_grad_())
    assert not mean.requires_grad
    assert mean.sigmoid().tolist() == pytest.approx([0.4, 0.7])


def test_depth_and_disagreement():
    logits = logits_of([0.2, 0.5], [0.6, 0.9])
    assert losses.depth_error(logits, 1).tolist() == pytest.approx([0.09, 0.25])
    assert losses.disagreement(logits) == pytest.approx(0.04)
