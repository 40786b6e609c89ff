"""LCA in plain torch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

from fairseq_ext.methods.lca import Probe, Tracker, rules
from fairseq_ext.methods.lca.records import Split
from fairseq_ext.methods.muir import Plan, Sharing, reparameterise
from tests.commands import SEED, documented


def allocate(loss, start, end, rule):
    model = nn.ParameterList(nn.Parameter(torch.tensor(x, dtype=torch.float64)) for x in start)
    tracker = Tracker(model, Probe(lambda _: None, lambda _: loss(*model)), rule, window=1)
    for parameter, value in zip(model, end, strict=True):
        parameter.data.fill_(value)
    return tracker.step().losses["train"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("first_order", (2, -5)),
        ("midpoint", (1.5, -2.75)),
        ("gauss", (4 / 3, -10 / 3)),
        ("window", (4 / 3, -10 / 3)),
        ("exact", (4 / 3, -10 / 3)),
    ],
)
def test_the_polynomials_test_values(rule, expected):
    found = allocate(lambda a, b: a**2 * b + b**4, (1, 1), (2, 0), rule)
    assert found.sums == pytest.approx(expected)
    assert (found.helped.tolist(), found.hurt.tolist()) == ([0, 1], [1, 0])


@pytest.mark.parametrize(
    ("tolerance", "residual", "intervals"),
    [(1, -0.42061, 2), (0.1, -0.031428, 4), (0.01, -0.0020622, 8), (1e-3, -0.00013050, 16)],
)
def test_the_exponentials_residuals(tolerance, residual, intervals):
    visits = []

    def backward(values, weight):
        visits.append(values["x"].item())
        (weight * values["x"].exp()).backward()
        return values["x"].exp().item()

    path = rules.Path(*({"x": torch.tensor(x).double()} for x in (0.0, 3.0)), backward)
    assert rules.adaptive_simpson(path, tolerance) == pytest.approx(residual, rel=1e-4)
    assert len(visits) == len(set(visits)) == intervals + 1


def test_exact_warns_where_32_intervals_are_too_few(caplog):
    assert allocate(torch.exp, [0], [3], "exact").residual == pytest.approx(0.0001305, rel=1e-3)
    assert not caplog.text
    assert allocate(torch.exp, [0], [12], "exact").residual > 1
    assert "32 intervals" in caplog.text


def regression():
    torch.manual_seed(SEED)
    model = nn.Sequential(
        nn.Linear(8, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 8), nn.Linear(8, 8)
    )
    model[4].weight = model[3].weight
    model[0].bias.requires_grad_(False)
    return model, torch.randn(64, 8), torch.randn(64, 8)


def fit(model, x, y, after_step, updates=20):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(updates):
        rows = torch.randint(len(x), (16,))
        optimizer.zero_grad()
        mse_loss(model(x[rows]), y[rows]).backward()
        optimizer.step()
        after_step()


@pytest.mark.parametrize("rule", ["gauss", "window", "midpoint", "exact"])
def test_allocations_add_up_and_training_is_untouched(rule):
    plain, x, y = regression()
    fit(plain, x, y, lambda: None)
    model, x, y = regression()

    def loss(_):
        torch.rand(3)  # a probe may use random numbers
        return (mse_loss(model(x[half]), y[half]) / 2 for half in (slice(32), slice(32, 64)))

    tracker = Tracker(model, Probe(lambda _: None, loss), rule, window=6)
    before = tracker.measure("train", None)
    fit(model, x, y, tracker.step)
    assert (tracker.end_window().start, tracker.end_window()) == (18, None)
    totals = tracker.totals()
    assert sum(totals.values()) == pytest.approx(tracker.measure("train", None) - before, rel=0.01)
    assert totals["0.bias"] == 0
    assert "4.weight" not in totals
    assert model.training
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close((ours, ours.grad), (theirs, theirs.grad), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("rule", "probes"), [("gauss", 6), ("window", 3), ("midpoint", 6), ("exact", 1)]
)
def test_each_allocation_has_a_fresh_probe_except_under_the_exact_rule(rule, probes):
    model, seen = nn.Linear(1, 1), set()

    def loss(x):
        seen.add(x)
        return model(torch.tensor([x])).sum()

    tracker = Tracker(model, Probe(lambda rng: rng.random(), loss), rule, window=2)
    for _ in range(6):
        tracker.step()
    assert len(seen) == probes


def test_gauss_is_exact_for_a_cubic_gradient_and_measures_few_residuals():
    model = nn.ParameterList([nn.Parameter(torch.zeros((), dtype=torch.float64))])
    gradients = []

    def loss(power):
        gradients.append(torch.is_grad_enabled())
        return model[0] ** power

    probes = {str(power): Probe(lambda _, power=power: power, loss) for power in (4, 5)}
    tracker, measured = Tracker(model, probes, window=1), []
    for x in range(1, 34):
        model[0].data.fill_(x)
        gradients.clear()
        quartic, quintic = tracker.step().losses.values()
        assert quartic.sums == pytest.approx(x**4 - (x - 1) ** 4)
        missed = 1 / 36 / (2**4 if x == 1 else 1)
        assert quintic.sums == pytest.approx(x**5 - (x - 1) ** 5 - missed, abs=1e-5)
        if quintic.residual is None:
            assert gradients == [True] * 2 * len(probes)
        else:
            assert quintic.residual == pytest.approx(missed, abs=1e-5)
            measured.append(x)
    assert measured == [1, 2, 4, 8, 16, 32]


def test_parts_and_reversals_are_counted():
    model = nn.Linear(4, 1, bias=False)
    probe = Probe(lambda _: torch.tensor([1.0, 2, 3, 4]), lambda x: model(x).sum())
    splits = {"weight": Split(1, torch.tensor([0, 1, 1, 0]))}
    tracker = Tracker(model, probe, window=2, splits=splits)
    for move in ([1.0, 1, 1, 0], [1.0, -3, 1, 1]):
        model.weight.data += torch.tensor(move)
        window = tracker.step()
    np.testing.assert_allclose(window.losses["train"].sums, [2 + 4, -4 + 6], atol=1e-5)
    assert (window.moved.tolist(), window.flipped.tolist()) == ([1, 2], [0, 1])


def test_under_muir_the_generated_weights_get_the_allocation():
    model, x, y = regression()
    pool = reparameterise(model, Sharing(block=(4, 4)), Plan(generation=5))
    whole = nn.ModuleDict({"net": model, "pool": pool})
    tracker = Tracker(whole, Probe(lambda _: None, lambda _: mse_loss(model(x), y)), "exact", 20)
    before = mse_loss(copy.deepcopy(whole).eval().net(x), y).item()
    whole.forward = model.forward
    fit(whole, x, y, lambda: (pool.step(), tracker.step()))
    totals = tracker.totals()
    assert totals["net.0.weight"] != 0
    assert not any("pool" in name for name in totals)
    change = mse_loss(whole.eval().net(x), y).item() - before
    assert sum(totals.values()) == pytest.approx(change, rel=0.02)


def test_the_example_in_the_docs_accounts_for_the_change_of_loss():
    names = {}
    exec(documented("lca.md", "Tracker("), names)
    change = names["loss"](slice(None)).item() - names["initial_loss"]
    assert sum(names["tracker"].totals().values()) == pytest.approx(change, rel=0.05)
