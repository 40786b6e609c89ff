"""--lca and freezing through fairseq-train, the store, and fairseq-ext lca."""

import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fairseq_ext import UserError
from fairseq_ext.analysis import lca
from fairseq_ext.formats.lca_store import Check, Part, Store
from fairseq_ext.methods.lca.records import Allocation, Window
from tests import toy
from tests.commands import GATED, PLUGIN, ext, fairseq, logged, ok, train

STATIC = f"{PLUGIN} --arch deep_transformer --disable-validation"
NOISY = (
    f"{GATED} --target-layers 2 --dropout 0.2 --share-all-embeddings --update-freq 2 "
    "--max-tokens 200 --max-update 24 --commit-update 14 --save-interval-updates 9 "
    "--soft-update 2 --anneal-updates 4 --max-valid-steps 1"
)
WATCHED = f"{NOISY} --lca --lca-window 4 --lca-loss both --lca-by-pair --lca-fixed-batches 2"


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lca")
    train(data, folder, WATCHED, "--tensorboard-logdir", folder / "board")
    return folder


def test_the_weights_are_bit_identical_to_those_without_lca(run, data, tmp_path):
    toy.assert_same_weights(run / "checkpoint_last.pt", train(data, tmp_path, NOISY).last)


def test_windows_end_at_saves_and_at_the_commit_and_a_resume_repeats_none(run, data, tmp_path):
    assert lca.view(run).updates.tolist() == [4, 8, 9, 12, 14, 16, 18, 20, 24]
    assert lca.view(run).errors.at_commit != 0
    shutil.copy(run / "lca.sqlite", tmp_path)
    shutil.copy(run / "checkpoint_1_18.pt", tmp_path / "checkpoint_last.pt")
    train(data, tmp_path, WATCHED)
    assert toy.lca_records(tmp_path) == toy.lca_records(run)


def test_every_grouping_sums_to_the_same_total(run):
    parameters = {
        t.data_ptr(): t.numel()
        for k, t in toy.weights(run / "checkpoint_last.pt").items()
        if k.endswith(("weight", "bias", "logits"))
    }
    for loss in ("train", "valid", "valid/en-de"):
        views = [lca.view(run, by, loss) for by in lca.GROUPINGS]
        for view in views:
            np.testing.assert_allclose(view.by_window.sum(1), views[0].by_window.sum(1), rtol=1e-9)
            assert view.scalars.sum() == sum(parameters.values())
        assert views[0].errors.allocated < -0.5
        assert abs(views[0].errors.total) < 0.15 * abs(views[0].errors.change)
    heads = lca.view(run, "head")
    assert heads.scalars[heads.groups.index("decoder.layers.3.encoder_attn.1")] == 4 * 32 * 16 + 48
    assert lca.view(run, "kind").groups == ["sparse", "dense"]


def validated(data, checkpoint):
    """Return fairseq-validate's loss in nats, with uncommitted gates at their probabilities."""
    flags = "--max-tokens 300 --log-format json"
    if toy.weights(checkpoint).get("decoder.gates.committed") == 0:
        flags += """ --model-overrides "{'soft_select': True, 'commit_update': None}" """
    run = fairseq("validate", data, PLUGIN, flags, "--path", checkpoint)
    return float(logged(run, "valid")[-1]["valid_loss"]) * np.log(2)


@pytest.mark.parametrize(
    "flags",
    [
        "--arch transformer --optimizer nag --lr 0.05",
        "--arch lstm --encoder-layers 1 --decoder-out-embed-dim 32 --lr 0.015",
        f"{GATED} --soft-update 0 --commit-update 2 --target-layers 2 --fp16 --fp16-init-scale 512",
        f"{GATED} --commit-update 99 --sampling-tau 1",
        "--arch deep_transformer --bf16 --muir --muir-generation 2 --muir-contexts-by target",
    ],
    ids=["stock", "lstm", "committed", "soft", "muir"],
)
def test_exact_closes_within_a_hundredth_of_the_loss_of_checkpoints(data, tmp_path, flags):
    """The fixed set is so large that it holds the whole validation set."""
    sizes = {"sizes": "--encoder-embed-dim 32 --decoder-embed-dim 32"} if "lstm" in flags else {}
    exact = "--lca --lca-rule exact --lca-loss valid --lca-fixed-batches 2 --lca-window 1"
    saves = "--max-update 4 --save-interval-updates 2 --disable-validation"
    train(data, tmp_path, PLUGIN, exact, saves, flags, **sizes)
    view = lca.view(tmp_path, "tensor", "valid")
    before, after = (validated(data, tmp_path / f"checkpoint_1_{u}.pt") for u in (2, 4))
    assert view.updates.tolist() == [1, 2, 3, 4]
    assert view.by_window[2:].sum() == pytest.approx(after - before, rel=0.01)
    assert abs(view.errors.total) < 0.01 * abs(view.errors.change)
    assert not any("fc1_weight" in name or "muir" in name for name in view.groups)


def test_the_command_gives_tables_json_csv_and_charts(run, tmp_path):
    table = ok("lca", run).out
    assert all(part in table for part in ("decoder.layers.3", "Integration error", "Total error"))
    content = json.loads(ok("lca", run, "--by frequency --json --loss valid").out)
    assert sum(group["share"] for group in content["groups"]) == pytest.approx(1)
    assert content["rank_correlation"][-1] == pytest.approx(1)
    assert any(group["per_token"] for group in content["groups"])
    rows = list(csv.DictReader(io.StringIO(ok("lca", run, "--by pair --csv --windows").out)))
    spanish = sum(float(row["sum"]) for row in rows if row["loss"] == "train/en-es")
    assert spanish == pytest.approx(lca.view(run, loss="train/en-es").errors.allocated)
    for by in ("layer", "head", "frequency", "pair", "sublayer --windows"):
        ok("lca", run, "--by", by, "--chart", tmp_path / "chart.svg")
        assert "NaN" not in (tmp_path / "chart.svg").read_text()
    ok("lca", run, "--chart", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_tensorboard_has_each_layers_running_sum(run):
    board = EventAccumulator(str(run / "board/lca")).Reload()
    view = lca.view(run)
    curve = [event.value for event in board.Scalars("lca_train/encoder.layers.1")]
    assert curve == pytest.approx(view.cumulative[:, view.groups.index("encoder.layers.1")])


def test_analyses_of_a_known_history():
    errors = lca.Errors(-10, 2, -5, -1, 0)
    history = np.array([[-9.5, 0.1, 0], [0, -1, 0], [-0.5, -20, 0]])
    ones = np.ones(3)
    view = lca.View("train", list("abc"), np.array([5, 10, 15]), history, *[ones] * 4, errors)
    assert [row["settled_by"] for row in view.rows()] == [5, 15, None]
    assert view.rank_correlation.tolist() == [-0.5, 0.5, 1]
    assert view.ranking_settled == 15
    assert [warning.split()[1] for warning in errors.warnings()] == ["integration", "total"]


def test_residuals_are_interpolated_under_gauss_and_unknown_under_a_rule_without_any(tmp_path):
    store, one = Store.resume(tmp_path, [Part("weight", "dense", 1)], 0), np.ones(1)

    def add(end, rule, residual):
        losses = {"train": Allocation(-one, one, one, residual)}
        store.add_window(Window(end - 1, end, rule, losses, one, one))
        return lca.view(tmp_path).errors.integration

    assert add(1, "gauss", None) is None
    for end, residual in enumerate([0.3, None, 0.1], 2):
        add(end, "gauss", residual)
    assert add(5, "gauss", None) == pytest.approx(0.3 + 0.3 + 0.2 + 0.1 + 0.1)
    assert add(6, "midpoint", None) is None


def test_a_large_error_gets_a_warning(data, tmp_path):
    train(data, tmp_path, STATIC, "--lca --lca-rule first_order --lr 0.05 --max-update 4 --no-save")
    shown = ok("lca", tmp_path)
    assert "total error is large" in shown.log
    assert "not known under this rule" in shown.out
    assert "train with --lca-by-pair" in ext("lca", tmp_path, "--by pair").error
    assert "no loss 'valid', only train" in ext("lca", tmp_path, "--loss valid").error


def test_a_reader_that_holds_the_store_loses_no_record(run, tmp_path):
    store = Store(shutil.copy(run / "lca.sqlite", tmp_path / "lca.sqlite"))
    with closing(sqlite3.connect(store.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM windows").fetchone()
        store.add_checks([Check("train", 99, 1.0, 1.0)])
        assert lca.view(tmp_path).updates[-1] == 24
    store.flush()
    assert store.history("train").checks[-1].at == 99


def test_a_wrong_store_is_named_and_another_models_is_kept(run, tmp_path):
    assert "train with --lca" in ext("lca", tmp_path).error
    (tmp_path / "lca.sqlite").write_text("not a database" * 20)
    assert "cannot use" in ext("lca", tmp_path).error
    shutil.copy(run / "lca.sqlite", tmp_path)
    Store.resume(tmp_path, Store(run).parts[:2], 0)
    assert toy.lca_records(tmp_path / "lca.1.sqlite") == toy.lca_records(run)
    assert "no window yet" in ext("lca", tmp_path).error
    with closing(sqlite3.connect(tmp_path / "lca.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "format version 99" in ext("lca", tmp_path).error


@pytest.mark.parametrize("precision", ["", "--fp16 --fp16-init-scale 4"])
def test_what_is_frozen_stays_and_gets_exactly_nothing(data, tmp_path, precision):
    freezing = "--freeze-embeddings --freeze-params decoder.layers.[12],*.fc1.bias"
    flags = "--freeze-from-update 2 --weight-decay 0.1 --lca --lca-window 2 --max-update 6"
    run = train(data, tmp_path, STATIC, freezing, flags, precision, "--save-interval-updates 2")
    view = lca.view(tmp_path)
    still = {g: (view.by_window[:, i] == 0).tolist() for i, g in enumerate(view.groups)}
    assert still["encoder.embed_tokens"] == [True] * 3
    assert still["decoder.layers.2"] == [False, True, True]
    assert still["decoder.layers.3"] == still["decoder.output_projection"] == [False] * 3
    early, late = toy.weights(tmp_path / "checkpoint_1_2.pt"), toy.weights(run.last)
    assert torch.equal(*(each["encoder.layers.0.fc1.bias"] for each in (early, late)))


def test_mistaken_flags_are_named(data, tmp_path):
    with pytest.raises(UserError, match=r"(?s)--lca-window needs --lca.*needs --freeze-params"):
        train(data, tmp_path, STATIC, "--lca-window 3 --freeze-from-update 2")
    with pytest.raises(UserError, match=r"decoder\.layer\.0 matches no parameter; the model has"):
        train(data, tmp_path, STATIC, "--freeze-params decoder.layer.0")
    with pytest.raises(UserError, match="--use-bmuf cannot work with --lca"):
        train(data, tmp_path, STATIC, "--lca --use-bmuf")
