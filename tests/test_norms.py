import pytest
import torch
from torch.testing import assert_close

from fairseq_ext.methods.norms import NORM_TYPES, Norm

X, INCOMING = [1.0, 2, 4, 9], [1.0, -2, 0.5, 3]
Y = [-0.973329, -0.648886, 0, 1.622214]


def through(norm, x, incoming):
    x = torch.as_tensor(x).clone().requires_grad_()
    y = norm(x)
    return y.detach(), torch.autograd.grad(y, x, torch.as_tensor(incoming))[0]


@pytest.mark.parametrize(
    ("kind", "output", "gradient"),
    [
        ("none", X, INCOMING),
        ("layernorm", Y, [0.531489, -0.578447, -0.040555, 0.087514]),
        ("simple", Y, [0.531489, -0.578447, -0.040555, 0.087514]),
        ("detach_mean", Y, [0.734265, -0.375671, 0.162221, 0.290291]),
        ("detach_variance", Y, [0.121666, -0.851662, -0.040555, 0.770552]),
        ("detach", Y, [0.324443, -0.648886, 0.162221, 0.973329]),
        ("adanorm", [-2.136131, -1.381982, 0, 2.718113], [1.084030, -1.241105, 0.0031, 0.153976]),
    ],
)
def test_values(kind, output, gradient):
    found = through(Norm(kind, 4, scale=2, eps=0), X, INCOMING)
    assert_close(found, (torch.tensor(output), torch.tensor(gradient)), rtol=0, atol=2e-6)


def random_tokens(seed):
    """Of any width, offset and spread; with incoming gradients whose mean is not 0."""
    torch.manual_seed(seed)
    width = int(torch.randint(3, 200, ()))
    x, incoming = torch.randn(2, 16, width, dtype=torch.float64)
    return x * 10 ** (4 * torch.rand(()) - 2) + torch.randn(()), incoming - incoming.mean(
        -1, True
    ) + 1


@pytest.mark.parametrize("seed", range(10))
def test_the_theorem(seed):
    x, g = random_tokens(seed)
    sigma = x.std(-1, correction=0)
    for kind in ("simple", "detach_mean", "detach_variance", "detach"):
        y, gradient = through(Norm(kind, x.size(-1), eps=0), x, g)
        keeps_mean, keeps_variance = (
            kind in ("detach_mean", "detach"),
            kind in ("detach_variance", "detach"),
        )
        assert_close(gradient.mean(-1), g.mean(-1) / sigma * keeps_mean)
        lost = 0 if keeps_variance else (g * y).mean(-1) ** 2
        assert_close(gradient.var(-1, correction=0), (g.var(-1, correction=0) - lost) / sigma**2)


@pytest.mark.parametrize("seed", range(10))
def test_adanorm_has_mean_minus_ck_and_the_simple_gradient_of_the_scaled_one(seed):
    (x, g), scale, k = random_tokens(seed), 0.3 + seed / 5, 0.02 * (seed + 1)
    output, gradient = through(Norm("adanorm", x.size(-1), scale, k, eps=0), x, g)
    simple = Norm("simple", x.size(-1), eps=0)
    assert_close(output.mean(-1), torch.full_like(x[:, 0], -scale * k))
    assert_close(gradient, through(simple, x, g * scale * (1 - k * simple(x)))[1])


@pytest.mark.parametrize("kind", NORM_TYPES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_extreme_inputs_stay_finite_in_half_precision(kind, dtype):
    limits, pattern = torch.finfo(dtype), torch.tensor([1.0, -1, 0.5, 0.25] * 8)
    sizes = (limits.max, limits.tiny, limits.tiny / 8, 0, 1)
    x = torch.stack([size * row for size in sizes for row in (pattern, torch.ones(32))]).to(dtype)
    output, gradient = through(Norm(kind, 32).to(dtype), x, pattern.flip(0).expand_as(x).to(dtype))
    assert output.dtype == gradient.dtype == dtype
    assert output.isfinite().all() and gradient.isfinite().all()
    if kind != "none":
        assert_close(output[0].float(), Norm(kind, 32)(pattern), rtol=0.02, atol=0.02)


def test_only_layernorm_has_parameters():
    assert [kind for kind in NORM_TYPES if list(Norm(kind, 4).parameters())] == ["layernorm"]
