"""Each norm and residual scheme inside the model, and through the commands."""

import json

import pytest
import torch
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.methods.norms import NORM_TYPES, Norm
from fairseq_ext.methods.residuals import DeepNorm, LayerHistory
from fairseq_ext.models.presets import PRESETS
from tests import toy
from tests.commands import GATED, PLUGIN, ext, fairseq, hypotheses, logged, ok, train

VARIANTS = [{"norm_type": kind} for kind in NORM_TYPES] + [
    {"residual": scheme} for scheme in ("dlcl", "fixup", "deepnorm")
]
COMBINED = [
    *({"norm_type": kind, "post_norm": True} for kind in NORM_TYPES),
    {"norm_type": "adanorm", "norm_scope": "final"},
    {"norm_type": "adanorm", "residual": "dlcl"},
    {"norm_type": "adanorm", "residual": "deepnorm", "layernorm_embedding": True},
]


def name(flags):
    return "-".join(map(str, flags.values()))


def build(flags):
    """With gates wherever they are allowed."""
    gated = flags.get("residual") != "dlcl"
    trained = toy.build("deep_transformer", decoder_latent_layer=gated, **flags)
    if gated:
        toy.commit(trained.model, decoder=[[1, 0, 1, 1], [0, 1, 0, 1]])
    return trained


@pytest.mark.parametrize("flags", VARIANTS + COMBINED, ids=name)
def test_step_by_step_equals_one_pass_and_no_parameter_is_dead(flags):
    model, inputs = build(flags).model, toy.batch()["net_input"]
    tokens, whole = inputs["prev_output_tokens"], model(**inputs)[0]
    encoded, state = model.encoder(inputs["src_tokens"], pairs=inputs["pairs"]), {}
    steps = [model.decoder(tokens[:, :end], encoded, state)[0] for end in range(1, 7)]
    assert_close(torch.cat(steps, 1)[tokens != 1], whole[tokens != 1], rtol=1e-4, atol=1e-4)
    whole.square().sum().backward()
    assert [n for n, p in model.named_parameters() if p.grad is None and ".gates." not in n] == []


@pytest.mark.parametrize("flags", VARIANTS + COMBINED, ids=name)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_near_fp32(flags, dtype):
    model, inputs = build(flags).model, toy.batch()["net_input"]
    expected, actual = model(**inputs)[0].detach(), model.to(dtype)(**inputs)[0]
    assert (actual - expected).norm() < 0.05 * expected.norm()
    actual.float().square().mean().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize("flags", VARIANTS, ids=name)
def test_each_trains_saves_loads_decodes_and_exports(raw, data, tmp_path, flags):
    ((flag, value),) = flags.items()
    chosen = f"--{flag.replace('_', '-')} {value} --max-update 12 --log-interval 4 --lr 0.003"
    run = train(data, tmp_path, PLUGIN, "--arch deep_transformer --max-target-positions 8", chosen)
    first, *_, last = (float(each["loss"]) for each in logged(run, "train_inner"))
    assert last < first
    assert getattr(open_model(run.last).args, flag) == value
    expected = hypotheses(fairseq("generate", data, PLUGIN, "-t es --beam 2 --path", run.last))
    # An export refuses to differ from its source.
    exported = ok("export", run.last, "--pair en-es --out", tmp_path / "out")
    assert (
        fairseq_ext.load(tmp_path / "out").translate(toy.lines(raw / "test.en"), beam=2) == expected
    )
    is_stock = value not in ("none", "adanorm", "dlcl", "fixup")
    assert json.loads((tmp_path / "out/export.json").read_text())["stock"] == is_stock
    assert ("needs the plugin" in exported.log) != is_stock
    refusal = ext("export", run.last, "--format ctranslate2 --out", tmp_path / "ct2").error
    assert refusal is None if is_stock else f"{value}" in refusal


def test_the_final_scope_replaces_two_norms():
    model = toy.build("adanorm_transformer", norm_scope="final").model
    replaced = [n for n, m in model.named_modules() if isinstance(m, Norm) and m.kind == "adanorm"]
    assert replaced == ["encoder.layer_norm", "decoder.layer_norm"]


@pytest.mark.parametrize("arch", [arch for arch in PRESETS if "adanorm" in arch])
def test_the_adanorm_architectures_have_no_other_norm(arch):
    model = toy.build(arch).model
    assert {m.kind for m in model.modules() if isinstance(m, Norm)} == {"adanorm"}
    assert not [name for name in model.state_dict() if "layer_norm" in name]


def test_adanorms_constants_reach_every_norm():
    model = toy.build("adanorm_transformer", adanorm_scale=2.0, adanorm_k=0.25).model
    x = torch.tensor([1.0, -1] * 8)  # normalised already
    for norm in (module for module in model.modules() if isinstance(module, Norm)):
        assert_close(norm(x), 2 * (1 - 0.25 * x) * x, rtol=1e-4, atol=0)


def test_dlcl_starts_as_the_mean_of_the_embedding_and_the_normalised_outputs():
    history, outputs, norm = LayerHistory(2, lambda: Norm("simple", 8)), [], Norm("simple", 8)
    y0, y1, y2 = torch.randn(3, 5, 8)
    assert_close(history(outputs, y0), y0)
    assert_close(history(outputs, y1), (y0 + norm(y1)) / 2)
    assert_close(history(outputs, y2), (y0 + norm(y1) + norm(y2)) / 3)


def test_deepnorm_constants():
    assert DeepNorm.for_stack("encoder", 6, 6) == pytest.approx((1.41794, 0.49699), abs=1e-5)
    assert DeepNorm.for_stack("decoder", 6, 6) == pytest.approx((2.05977, 0.34329), abs=1e-5)
    assert DeepNorm.for_stack("encoder", 8, 0) == pytest.approx((2, 64**-0.25))


def test_deepnorm_scales_the_residual_and_the_right_matrices():
    plain, deep = (
        toy.build("deep_transformer", noise=0, residual=r).model for r in ("plain", "deepnorm")
    )
    (alpha, beta), before = (
        DeepNorm.for_stack("decoder", 3, 4),
        plain.decoder.layers[0].state_dict(),
    )
    assert deep.decoder.layers[0].residual_scale == alpha
    for key, tensor in deep.decoder.layers[0].state_dict().items():
        scaled = key.endswith(("fc1.weight", "fc2.weight", "v_proj.weight", "out_proj.weight"))
        assert_close(tensor, before[key] * (beta if scaled else 1))


def test_fixup_starts_as_the_identity_with_scaled_matrices():
    sizes = {"encoder_embed_dim": 128, "encoder_ffn_embed_dim": 128}
    model = toy.build("deep_transformer", noise=0, residual="fixup", **sizes).model
    logits, extra = model(**toy.batch()["net_input"])
    assert_close(extra["inner_states"][0], extra["inner_states"][-1])
    assert not logits.any()
    layer, branches, xavier = model.decoder.layers[0], 2 * 3 + 3 * 4, 128**-0.5
    assert layer.fc1.weight.std().item() == pytest.approx(xavier * branches**-0.5, rel=0.02)
    expected = xavier * 2**-0.5 * branches ** (-1 / 6)
    assert layer.encoder_attn.k_proj.weight.std().item() == pytest.approx(expected, rel=0.02)


@torch.no_grad()
def test_each_branch_of_fixup_has_its_own_scale():
    scaled, folded = (toy.build("deep_transformer", residual="fixup").model for _ in range(2))
    layer, factors = folded.decoder.layers[0], torch.tensor([2.0, -3, 5])
    scaled.decoder.layers[0].branch_scales *= factors
    lasts = layer.self_attn.out_proj, layer.encoder_attn.out_proj, layer.fc2
    for last, factor in zip(lasts, factors, strict=True):
        last.weight *= factor
        last.bias *= factor
    inputs = toy.batch()["net_input"]
    assert_close(scaled(**inputs)[0], folded(**inputs)[0])


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"residual": "dlcl", "decoder_latent_layer": True}, "cannot skip"),
        ({"residual": "dlcl", "encoder_layerdrop": 0.1}, "cannot skip"),
        ({"residual": "dlcl", "post_norm": True}, "no post-norm form"),
        ({"residual": "fixup", "norm_type": "adanorm"}, "takes the place of all norms"),
        ({"residual": "deepnorm", "decoder_normalize_before": True}, "is post-norm"),
        ({"residual": "deepnorm", "norm_type": "none"}, "cannot take --norm-type none"),
        ({"norm_type": "simple", "norm_scope": "final", "post_norm": True}, "no final norm"),
        ({"adanorm_scale": 2}, "needs --norm-type adanorm"),
    ],
)
def test_a_senseless_combination_is_refused_with_its_reason(flags, reason):
    with pytest.raises(UserError, match=reason):
        toy.build("deep_transformer", **flags)


def test_layerdrop_trains_and_exports_at_half_depth(data, tmp_path):
    run = train(
        data, tmp_path, PLUGIN, "--arch deep_transformer --decoder-layerdrop 0.5 --max-update 4"
    )
    assert "2 of 4" in ok("export", run.last, "--depth 2 --out", tmp_path / "out").out


def test_adanorm_trains_with_gates_in_half_precision(data, tmp_path):
    run = train(
        data, tmp_path, GATED, "--norm-type adanorm --bf16 --max-update 12 --log-interval 4"
    )
    first, *_, last = (float(each["loss"]) for each in logged(run, "train_inner"))
    assert last < first
