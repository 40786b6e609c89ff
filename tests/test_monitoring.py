"""--log-gradient-stats, and the stop on divergence."""

import json
import math

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fairseq_ext import UserError
from fairseq_ext.training import fused_adam
from tests import toy
from tests.commands import PLUGIN, logged, train

STATIC = f"{PLUGIN} --arch deep_transformer --disable-validation"
STATS = f"{STATIC} --log-gradient-stats --log-interval 2 --dropout 0"


def records(run):
    return list(map(json.loads, toy.lines(run.last.parent / "gradient_stats.jsonl")))


def test_gradient_stats_add_up_and_show_the_theorem(data, tmp_path):
    flags = "--norm-type detach --norm-scope final --clip-norm 0.01 --log-interval 1 --max-update 2"
    run = train(data, tmp_path, STATS, flags, "--tensorboard-logdir", tmp_path / "board")
    record = records(run)[1]
    total = float(logged(run, "train_inner")[1]["gnorm"])
    assert math.hypot(*record["layers"].values()) == pytest.approx(total, abs=1e-3)
    assert record["layers"]["decoder.layers.3"] > 0
    centring, detached = (
        record["norms"][f"decoder.{n}layer_norm"] for n in ("layers.0.final_", "")
    )
    assert abs(centring["input_mean"]) < 1e-4 * abs(centring["output_mean"])
    assert abs(detached["input_mean"]) > 1e-2 * abs(detached["output_mean"])
    tags = EventAccumulator(str(tmp_path / "board/gradients")).Reload().Tags()["scalars"]
    assert {"gradient_norm/encoder.layers.1", "gradient_input_variance/encoder.layer_norm"} <= set(
        tags
    )


def test_gradient_stats_change_nothing_and_survive_scaling_and_resuming(data, tmp_path):
    plain = train(data, tmp_path / "a", STATIC, "--dropout 0 --max-update 6")
    watched = train(data, tmp_path / "b", STATS, "--max-update 4 --save-interval-updates 2")
    (tmp_path / "b/checkpoint_1_2.pt").replace(watched.last)  # as if killed before the next save
    watched = train(data, tmp_path / "b", STATS, "--max-update 6")
    assert [record["update"] for record in records(watched)] == [1, 2, 4, 6]
    toy.assert_same_weights(plain.last, watched.last)
    half = train(data, tmp_path / "c", STATS, "--max-update 1 --fp16 --fp16-init-scale 8")
    for section, name in (("layers", None), ("norms", "decoder.layer_norm")):
        found, expected = (records(run)[0][section] for run in (half, watched))
        assert found.get(name, found) == pytest.approx(
            expected.get(name, expected), rel=0.05, abs=1e-7
        )


@pytest.mark.parametrize(
    ("flags", "stop"),
    [("--save-interval-updates 2", 4), ("--save-interval-updates 1", 3)],
)
def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(
    data, tmp_path, monkeypatch, flags, stop
):
    step, steps = fused_adam.fused_step, []

    def ruinous_third_step(optimizer):
        step(optimizer)
        steps.append(1)
        if len(steps) == 3:
            next(optimizer.params).data.fill_(torch.nan)

    monkeypatch.setattr(fused_adam, "fused_step", ruinous_third_step)
    with pytest.raises(UserError, match=f"diverged at update {stop}.*is intact.*lower --lr"):
        train(data, tmp_path, STATIC, flags, "--max-update 9")
    saved = torch.load(tmp_path / "checkpoint_last.pt")
    assert saved["optimizer_history"][-1]["num_updates"] == 2
    assert all(tensor.isfinite().all() for tensor in saved["model"].values())


@pytest.mark.parametrize("flags", ["--validate-interval-updates 1", "--fp16 --min-loss-scale 1"])
def test_a_huge_rate_ends_in_the_same_message(data, tmp_path, flags):
    with pytest.raises(UserError, match="diverged at update"):
        train(data, tmp_path, PLUGIN, "--arch deep_transformer --lr 1e30 --max-update 9", flags)
