"""What gates do where no flag says, in new runs and in those that began under version 0.1.0."""

import pytest
import torch
from torch.testing import assert_close

from fairseq_ext.callbacks.depth.defaults import plan_phases
from fairseq_ext.callbacks.depth.flags import GateFlags
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.nn.layer import Context
from tests import toy
from tests.commands import GATED, PLUGIN, ok, train

TARGET = f"{GATED} --target-layers 2 --disable-validation"
AS_RELEASED = (
    "--gate-init 0 --gate-lr-scale 20 --soft-update 1 --anneal-updates 2 --commit-update 6"
)


@pytest.mark.parametrize(
    ("flags", "updates", "phases"),
    [
        ({"target_layers": 2}, 400, (40, 20, 100)),
        ({"target_layers": 2}, 3000, (100, 50, 250)),
        ({"target_layers": 2}, 60_000, (2000, 1000, 5000)),
        ({"target_layers": 2, "commit_update": 50}, 3000, (20, 10, 50)),
        ({"target_layers": 2, "soft_update": 600}, 3000, (600, 200, 1000)),
        ({"target_layers": 2, "soft_update": 1500}, 3000, (1500, 360, 1800)),
        ({}, 3000, (300, 600, 1800)),
        ({"train_depths": "1,4"}, 1000, (150, 0, 250)),
        ({"train_depths": "1,4", "ranking": "lowest"}, 1000, (150, 0, 150)),
    ],
)
def test_the_phases_fit_the_run_and_each_other(flags, updates, phases):
    given = GateFlags(decoder_latent_layer=True, **flags)
    assert plan_phases(given, updates, is_example=False) == phases


@pytest.mark.parametrize(("flags", "start"), [("--target-layers 2", 4), ("", 0)])
def test_gates_start_open_only_if_a_target_will_close_them(data, tmp_path, flags, start):
    run = train(data, tmp_path, GATED, flags, "--max-update 1 --disable-validation")
    assert_close(open_model(run.last).gates["decoder"].logits(), torch.full((2, 4), 1.0 * start))


def released_run(data, folder, updates):
    """Version 0.1.0 gated the branches, and stored no flag that says so."""
    flags = f"--post-norm --post-norm-gate branch {AS_RELEASED} --max-update {updates}"
    run = train(data, folder, TARGET, flags)
    state = torch.load(run.last, weights_only=False)
    del state["cfg"]["model"].post_norm_gate
    torch.save(state, run.last)
    return run


def vanishes(checkpoint):
    return open_model(checkpoint).model.decoder.layers[0].vanishes_when_closed


def test_a_released_run_keeps_its_settings_and_its_meaning(data, tmp_path):
    whole, half = released_run(data, tmp_path / "a", 8), released_run(data, tmp_path / "b", 3)
    assert not vanishes(half.last)
    resumed = train(data, tmp_path / "b", TARGET, "--post-norm --max-update 8")
    toy.assert_same_weights(whole.last, resumed.last)
    assert "cannot be pruned" in resumed.log
    flags = "--post-norm --max-update 1 --finetune-from-model"
    assert not vanishes(train(data, tmp_path / "c", TARGET, flags, whole.last).last)


@pytest.mark.parametrize("flags", [{"post_norm": True}, {"residual": "deepnorm"}])
def test_a_whole_layer_gate_mixes_the_layers_input_and_output(flags):
    layer = toy.build(
        encoder_latent_layer=True, post_norm_gate="layer", **flags
    ).model.encoder.layers[0]
    x, gate = torch.randn(3, 5, 16), torch.tensor([0, 0.25, 1])[:, None, None]
    assert_close(layer(x, Context(), gate), x + gate * (layer(x, Context()) - x))
    assert layer.closed(x) is x


def test_a_stock_post_norm_model_gains_gates_and_is_pruned_to_a_stock_one(data, tmp_path):
    stock = train(data, tmp_path / "stock", PLUGIN, "--arch transformer --max-update 1")
    flags = "--post-norm --max-update 8 --finetune-from-model"
    run = train(data, tmp_path / "gated", TARGET, flags, stock.last)
    assert "will be limited" not in run.log
    ok("export", run.last, "--pair en-es --out", tmp_path / "out")
    args = torch.load(tmp_path / "out/model.pt", weights_only=False)["cfg"]["model"]
    assert (args.arch, args.decoder_layers) == ("transformer", 2)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--norm-type adanorm", "CTranslate2 has no --norm-type adanorm"),
        ("--activation-fn tanh", "CTranslate2 has no --activation-fn tanh"),
    ],
)
def test_what_cannot_be_shipped_is_said_before_training(data, tmp_path, flags, warning):
    log = train(data, tmp_path, TARGET, flags, "--max-update 1 --no-save").log
    assert 0 <= log.find(warning) < log.find("begin training")
