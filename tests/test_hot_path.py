"""The fast paths of an update give what the plain ones do."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.optim.fp16_optimizer import FP16Optimizer
from omegaconf import OmegaConf
from torch.testing import assert_close

from benchmarks.counts import saved_bytes
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion
from fairseq_ext.methods.cross_entropy import projected_cross_entropy
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.labels import Labels
from fairseq_ext.methods.norms import NORM_TYPES, Norm
from fairseq_ext.nn import skipping
from fairseq_ext.nn.attention import Attention, attention_bias
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.dropout import Dropout
from fairseq_ext.training import batched_gradients, fused_adam
from tests import toy
from tests.commands import GATED, SEED, train

HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(SEED)


@pytest.mark.parametrize("length", [3, 30])
@pytest.mark.parametrize("blocked", [None, (5, 1, 1), (5, 1, -1), (1, 4, -1), (-1,)])
def test_fused_attention_equals_the_written_out_one(length, blocked):
    config = StackConfig(words=9, layers=1, width=16, heads=4, head_width=4, ffn_width=8)
    attention, bias, results = Attention(config, 16), None, []
    x, memory = (torch.randn(5, n, 16, requires_grad=True) for n in (length, length + 2))
    if blocked:
        shape = [length if size < 0 else size for size in blocked]
        bias = attention_bias(torch.rand(*shape, length + 2) < 0.3, torch.float32)
        bias[..., 0] = 0
    for need_weights in (True, False):
        parts = attention.queries(x), *attention.keys_and_values(memory)
        y, weights = attention(*parts, bias, need_weights)
        assert (weights is not None) == need_weights
        results.append((y, torch.autograd.grad(y.square().sum(), (x, memory))))
    assert_close(*results)


def test_attention_that_learns_in_bf16_avoids_the_cpus_slow_kernel_and_stays_near_fp32():
    config = StackConfig(words=9, layers=1, width=16, heads=4, head_width=4, ffn_width=8)
    attention, given, results = Attention(config, 16), torch.randn(5, 12, 16), []
    for dtype in (torch.float32, torch.bfloat16):
        x, attention = given.to(dtype).requires_grad_(), attention.to(dtype)
        bias = attention_bias(torch.ones(12, 12).triu(1).bool(), dtype)
        with torch.profiler.profile() as profile:
            y = attention(*attention.queries_keys_and_values(x), bias, need_weights=False)[0]
        is_fused = any("scaled_dot_product" in each.name for each in profile.events())
        assert is_fused == (dtype == torch.float32)
        results.append((y.float(), torch.autograd.grad(y.square().sum(), x)[0].float()))
    for exact, rounded in zip(*results, strict=True):
        assert (exact - rounded).norm() < 0.03 * exact.norm()


def test_dropout_passes_the_gradient_of_what_it_kept():
    x = torch.ones(50, 7, requires_grad=True)
    y = Dropout(0.3)(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("flags", [{}, {"post_norm": True, "post_norm_gate": "layer"}])
def test_closed_sentences_without_a_backward_pass_change_no_gradient(flags, monkeypatch):
    results, sentences, seen = [], [], []
    for least in (10**9, 1):
        monkeypatch.setattr(skipping, "_WORTH_SETTING_APART", least)
        model = toy.build(encoder_latent_layer=True, gate_init=0.0, **flags).model.train()
        for layer in model.decoder.layers:
            layer.fc1.register_forward_hook(lambda _, x, y: seen.append(len(y) * y.requires_grad))
        seen.clear()
        logits = model(**toy.batch()["net_input"])[0]
        results.append((logits, torch.autograd.grad(logits.square().mean(), [*model.parameters()])))
        sentences.append(sum(seen))
    assert_close(*results)
    assert sentences[1] < sentences[0] == 4 * 5


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("autocast", [False, True])
def test_the_fused_loss_in_half_precision_is_as_near_the_truth_as_the_stock_one(dtype, autocast):
    given = [(torch.randn(n, 32) * s).to(dtype) for n, s in ((200, 1), (300, 0.3))]
    targets = torch.randint(300, (200,)).index_fill(0, torch.arange(20), 1)

    def stock(features, weight):
        log_probs = (features @ weight.T).float().log_softmax(-1)
        return label_smoothed_nll_loss(log_probs, targets, 0.1, ignore_index=1)[0]

    def fused(features, weight):
        with torch.autocast("cpu", dtype, enabled=autocast):
            return projected_cross_entropy(features, weight, targets, 0.1, padding=1)[0]

    def outcome(loss_of, precision):
        inputs = [each.to(precision).clone().requires_grad_() for each in given]
        loss = loss_of(*inputs)
        return loss, *(each.float() for each in torch.autograd.grad(128 * loss, inputs))

    ours = outcome(fused, torch.float32 if autocast else dtype)
    (loss, *truths), theirs = outcome(stock, torch.float32), outcome(stock, dtype)
    assert_close(ours[0], loss, rtol=1e-3, atol=0)
    for mine, other, truth in zip(ours[1:], theirs[1:], truths, strict=True):
        assert (mine - truth).norm() < 1.5 * (other - truth).norm()


def test_too_great_a_loss_scale_overflows_the_fused_loss_and_a_smaller_one_cures_it():
    features, weight = torch.full((5000, 4), 20.0).half(), torch.zeros(3, 4).half()
    weight.requires_grad_()
    loss = projected_cross_entropy(features, weight, torch.zeros(5000, dtype=torch.long), 0.0)[0]
    assert not torch.autograd.grad(loss, weight, retain_graph=True)[0].isfinite().all()
    assert torch.autograd.grad(loss / 4, weight)[0].isfinite().all()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("kind", NORM_TYPES[2:])
def test_a_norm_saves_no_fp32_copy(kind, dtype):
    x, saved = torch.randn(4, 32).to(dtype).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: x):
        Norm(kind, 32)(x)
    assert {each.dtype for each in saved if each.shape == x.shape} == {dtype}


def test_less_is_saved_than_by_the_stock_model():
    ours, stock = (saved_bytes(a, 32, torch.float32) for a in ("latent_transformer", "transformer"))
    assert ours < 0.8 * stock


def optimiser(kind):
    """Returns fairseq's optimiser for that precision, and its two parameters."""
    torch.manual_seed(SEED)
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(kind, torch.float32)
    parameters = [torch.randn(shape).to(dtype).requires_grad_() for shape in ((5, 7), (3,))]
    adam = OmegaConf.structured(FairseqAdamConfig(lr=[0.1], tpu=False, adam_eps=1e-2))
    scales = {"fp16_init_scale": 8, "fp16_scale_window": 99, "fp16_scale_tolerance": 0}
    common = SimpleNamespace(
        bf16=kind == "bf16", threshold_loss_scale=None, min_loss_scale=1e-4, **scales
    )
    cfg = SimpleNamespace(optimizer=adam, common=common)
    if kind == "fp32":
        return FairseqAdam(adam, parameters), parameters
    if kind == "amp":
        amp = AMPOptimizer(cfg, parameters, FairseqAdam(adam, parameters))
        amp._grad_scaler = torch.amp.GradScaler("cpu", init_scale=8)
        return amp, parameters
    masters = FP16Optimizer.build_fp32_params(adam, parameters, flatten=False)
    return FP16Optimizer(cfg, parameters, FairseqAdam(adam, masters), masters), parameters


def after_updates(kind, fast):
    optimizer, parameters = optimiser(kind)
    if fast:
        batched_gradients.install(optimizer)
        assert fused_adam.can_fuse(optimizer)
    norms = []
    for update in range(5):
        optimizer.zero_grad()
        used = parameters[:1] if update == 2 else parameters  # a skipped layer
        optimizer.backward(sum((each.float() * torch.randn(each.shape)).sum() for each in used))
        optimizer.multiply_grads(0.5)
        norms.append(optimizer.clip_grad_norm(3.0))
        fused_adam.fused_step(optimizer) if fast else optimizer.step()
    return parameters, norms, list(optimizer.params), optimizer.state_dict()["state"]


@pytest.mark.parametrize("kind", ["fp32", "fp16", "bf16", "amp"])
def test_the_batched_and_fused_update_equals_fairseqs(kind):
    assert_close(after_updates(kind, fast=True), after_updates(kind, fast=False))


@pytest.mark.parametrize("fast", [False, True])
def test_amp_unscales_once(fast):
    assert_close(after_updates("amp", fast), after_updates("fp32", fast))


def test_labels_read_as_the_list_that_they_replace():
    labels = Labels(["en-de", "unused", "de-en", "en-es"], np.array([3, 0, 2, 3]))
    assert labels == ["en-es", "en-de", "de-en", "en-es"]
    assert (labels[1], labels[[2, 0]], labels[2:]) == ("en-de", labels[2:], ["de-en", "en-es"])
    sources = labels.renamed(lambda pair: pair[:2])
    assert sorted(sources.names) == ["de", "en"]
    assert sources.positions_in(["de", "fr", "en"]).tolist() == [2, 2, 0, 2]


def test_the_host_follows_each_change_to_the_phase_and_the_mask():
    gates = Gates(["a-b"], 3, Schedule(1, 2, 3), depth=1)
    fresh = copy.deepcopy(gates.state_dict())
    assert (gates.schedule, gates.is_committed) == ((1, 2, 3), False)
    for mask in ([[0, 1, 0]], [[0, 0, 1]]):
        gates.commit(torch.tensor(mask))
        for each in (gates, copy.deepcopy(gates)):
            assert each(["a-b"]).kept.tolist() == each(["a-b"]).values.tolist() == mask
    gates.load_state_dict(fresh | {"phases": torch.tensor([4, 5, 6])})
    assert (gates.schedule, gates.is_committed) == ((4, 5, 6), False)


def test_running_out_of_memory_leaves_no_gradient_of_muirs_search(data, tmp_path, monkeypatch):
    from fairseq_cli.train import Trainer

    step, forward, left = Trainer.train_step, LatentDepthCriterion.forward, []

    def watched(trainer, samples):
        result = step(trainer, samples)
        if result is None:
            left.append(trainer.get_model().muir.search.gradient)
        return result

    def failing_once(criterion, model, sample):
        if model.training and model.muir.search.gradient is not None and not left:
            raise RuntimeError("CUDA out of memory")  # in the second batch of an update
        return forward(criterion, model, sample)

    monkeypatch.setattr(Trainer, "train_step", watched)
    monkeypatch.setattr(LatentDepthCriterion, "forward", failing_once)
    flags = "--muir --muir-warmup 1 --muir-stop-update 3 --update-freq 2 --max-update 3"
    train(data, tmp_path, GATED, flags, "--max-tokens 50 --no-save --disable-validation")
    assert left == [None]
