"""Choosing a depth after training: ``--depth``, the ranking of layers, and ``tradeoff``."""

import json
import shutil
from itertools import count

import pytest
import torch
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext.analysis.tradeoff import trial
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.formats.tradeoff import DepthChoice, Tradeoff, cheapest_depth
from fairseq_ext.surgery.depths import run_at_depth
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import ext, ok
from tests.test_export import CT2, saved, stock_model

SENTENCES, TARGETS = [["▁red", "▁cat"], ["▁dog"]], [["▁rojo", "▁gato"], ["▁perro", "▁ave"]]
QUICK = "--beam 1 --latency-sentences 1"


def scores(model, **options):
    return fairseq_ext.load(model, **options).engine.score(SENTENCES, TARGETS, Pair("en", "es"))


def toy_scores(model, pair="en-es", **options):
    return fairseq_ext.load(model, **options).engine.score(
        [["w1", "w2"]], [["w3"]], Pair.parse(pair)
    )


def depths_of(folder):
    stored = json.loads((folder / "export.json").read_text())["depths"]
    return {pair: each["decoder"] for pair, each in stored.items()}


@pytest.fixture(scope="module")
def gateless(learned, tmp_path_factory):
    """Layers 1 and 3 are the two that learned en-es, layer 2 does nothing, and layer 0 harms."""
    folder = tmp_path_factory.mktemp("gateless")
    ok("export", learned.best, "--pair en-es --out", folder / "two")
    trained = open_model(folder / "two")
    first, second = trained.model.decoder.layers
    harmful, idle = (type(first)(trained.model.decoder.config) for _ in range(2))
    for layer, push in ((harmful, 3.0), (idle, 0.0)):
        for parameter in layer.parameters():
            parameter.data.zero_()
        layer.fc2.bias.data = push * torch.arange(32.0).cos()
    trained.model.decoder.layers = torch.nn.ModuleList([harmful, first, idle, second])
    trained.args.decoder_layers = 4
    return saved(trained, folder / "four.pt")


@pytest.mark.parametrize("flags", ["", "--pair en-es", CT2])
def test_an_export_equals_the_checkpoint_at_that_depth(learned, tmp_path, flags):
    ok("export", learned.best, flags, "--depth 3 --out", tmp_path)
    assert_close(scores(tmp_path), scores(learned.best, depth=3), rtol=0, atol=1e-4)
    assert scores(tmp_path)[0] != pytest.approx(scores(learned.best)[0], abs=1e-3)


@pytest.mark.parametrize(
    "flags", [{"target_layers": 1}, {"post_norm": True, "post_norm_gate": "layer"}], ids=str
)
def test_a_nested_model_ships_at_every_trained_depth(flags, tmp_path, caplog):
    source = saved(toy.build(train_depths="1,3", decoder_layers=7, **flags), tmp_path / "a.pt")
    ok("export", source, "--out", tmp_path / "all")
    assert len(open_model(tmp_path / "all").model.decoder.layers) < 7
    for depth in (1, 3):
        expected = toy_scores(source, depth=depth)
        assert_close(toy_scores(tmp_path / "all", depth=depth), expected, rtol=0, atol=1e-5)
        for how in ("", CT2, "--pair en-es"):
            run = ok("export", source, how, f"--depth {depth} --out", tmp_path / "out")
            assert not run.log and set(depths_of(tmp_path / "out").values()) == {depth}
            assert_close(toy_scores(tmp_path / "out"), expected, rtol=0, atol=1e-4)
        assert type(stock_model(tmp_path / "out")).__name__ == "TransformerModel"
    assert "never trained" not in caplog.text
    assert toy_scores(source, depth=2) != expected
    assert "depth 2; it was trained at 1, 3" in caplog.text


def test_only_an_untrained_depth_gets_a_warning(data, learned):
    run = ok("translate", learned.best, "-t es --depth 2", stdin="red cat runs")
    assert (run.out, run.log) == ("rojo gato corre\n", "")
    run = ok("evaluate", learned.best, "--depth 4 --beam 1 --split valid --json --data", data)
    assert "depth 4; it was trained at 2" in run.log
    assert json.loads(run.out)["pairs"]["en-es"]["depths"]["decoder"] == 4
    assert "has 4 layers" in ext("translate", learned.best, "--depth 5").error


def test_a_model_without_gates_loses_its_least_missed_layers(data, gateless, tmp_path):
    expected = scores(gateless.parent / "two")
    for flags in (f"--depth 2 --data {data}", "--keep-layers 1,3"):
        ok("export", gateless, flags, "--out", tmp_path)
        assert_close(scores(tmp_path), expected, rtol=0, atol=1e-5)
    assert "--keep-layers" in ext("translate", gateless, "--depth 2").error
    assert "count from 0" in ext("export", gateless, "--keep-layers 1,4 --out", tmp_path).error

    flags = f"--depths 2,4 --engines torch --max-loss 1 --sentences 8 {QUICK} --json --data"
    result = json.loads(ok("tradeoff", gateless, flags, data).out)
    assert result["ranking"] == [1, 3, 2, 0]
    ok("export", gateless, "--depths-from", gateless.parent, "--out", tmp_path)
    assert_close(scores(tmp_path), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("post_norm", [False, True])
def test_pairs_of_a_model_without_gates_can_differ_in_depth(post_norm, tmp_path):
    trained = toy.build("deep_transformer", post_norm=post_norm)
    source, choices = saved(trained, tmp_path / "a.pt"), {"en-es": 1, "en-de": 3}
    Tradeoff(
        checkpoint="a.pt",
        updates=7,
        split="test",
        beam=1,
        device="cpu",
        threads=1,
        layers={"decoder": 4},
        ranking=[2, 0, 3, 1],
        choices={pair: DepthChoice(depth, {}) for pair, depth in choices.items()},
    ).save(tmp_path / "tradeoff.json")
    for flags in ("", CT2):
        ok("export", source, flags, "--depths-from", tmp_path, "--out", tmp_path / "all")
        assert depths_of(tmp_path / "all") == choices
        for pair, layers in (("en-es", "2"), ("en-de", "0,2,3")):
            ok("export", source, "--pair", pair, "--keep-layers", layers, "--out", tmp_path / "one")
            found = (toy_scores(tmp_path / name, pair) for name in ("all", "one"))
            assert_close(*found, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "flags", [{}, {"arch": "deep_transformer", "decoder_layerdrop": 0.5}], ids=["gates", "drop"]
)
@torch.no_grad()
def test_a_language_model_exports_at_a_depth(flags, tmp_path):
    trained = toy.build(pairs="en-en", task="ext_language_modeling", **flags)
    state = {"cfg": {"model": trained.args}, "optimizer_history": [{"num_updates": 1}]}
    state |= {"model": trained.model.state_dict(), "task_state": trained.description.to_state()}
    torch.save(state, tmp_path / "a.pt")
    ok("export", tmp_path / "a.pt", "--depth 2 --out", tmp_path / "out")
    exported, tokens = open_model(tmp_path / "out").model, toy.batch()["target"]
    assert len(exported.decoder.layers) == 2
    run_at_depth(trained.model, 2)
    assert_close(exported(tokens)[0], trained.model(tokens)[0])


@pytest.fixture
def equal_speeds(monkeypatch):
    """Tiny models are too quick for their timings to mean anything."""
    monkeypatch.setattr(trial, "perf_counter", count().__next__)


def test_tradeoff_measures_what_evaluate_and_export_give(data, learned, tmp_path, equal_speeds):
    (run := tmp_path / "run").mkdir()
    shutil.copy(learned.best, run)
    shown = ok("tradeoff", run, "--data", data, "--depths 2,3 --max-loss 5", QUICK).out
    result = json.loads((run / "tradeoff.json").read_text())
    rows = {(m["engine"], m["depth"], m["pair"]): m for m in result["measurements"]}
    assert len(rows) == 8 and "*3" in shown and "*2" not in shown
    flags = "--depth 3 --beam 1 --json --lang-pairs en-de --data"
    scored = json.loads(ok("evaluate", run, flags, data).out)
    assert scored["mean"]["bleu"] == rows["torch", 3, "en-de"]["bleu"]
    ok("export", run, CT2, "--quantize int8 --pair en-de --depth 3 --out", tmp_path / "out")
    scored = json.loads(
        ok("evaluate", tmp_path / "out", "--beam 1 --json --split valid --data", data).out
    )
    choice = result["choices"]["en-de"]
    assert (choice["engine"], choice["valid_bleu"]["3"]) == ("int8", scored["mean"]["bleu"])
    sizes = [rows[key]["megabytes"] for key in sorted(rows) if key[2] == "en-es"]
    assert sizes[0] < sizes[1] and sizes[2] < sizes[3]

    assert {each["depth"] for each in result["choices"].values()} == {2}
    result["choices"]["en-de"]["depth"] = 3
    (run / "tradeoff.json").write_text(json.dumps(result))
    for flags in ("", CT2):
        ok("export", run, flags, "--depths-from", run, "--out", tmp_path / "out")
        assert depths_of(tmp_path / "out") == {"en-es": 2, "en-de": 3}
    assert "depth is fixed" in ext("translate", tmp_path / "out", "--depth 1").error
    ok("report", run)
    assert "BLEU against speed" in (run / "report.html").read_text()


def test_tradeoff_leaves_out_int8_and_spares_a_users_file(data, learned, tmp_path):
    trained = open_model(learned.best)
    trained.args.activation_fn = "tanh"
    flags = f"--depths 2 --lang-pairs en-es --sentences 1 {QUICK} --data"
    command = "tradeoff", saved(trained, tmp_path / "a.pt"), flags, data
    (tmp_path / "tradeoff.json").write_text('{"mine": 1}')
    assert "was not made by this command" in ext(*command).error
    shown = ok(*command, "--save", tmp_path / "other.json").out
    assert "int8 is left out" in shown and "tanh" in shown
    assert [line.split()[0] for line in shown.splitlines()[2:4] if line] == ["torch"]


def test_the_cheapest_depth_is_near_the_original_and_never_slower_than_the_whole():
    bleu, speed = {1: 20.0, 2: 22.6, 3: 23.0, 4: 21.0}, {1: 4.0, 2: 3.0, 3: 2.0, 4: 1.0}
    assert [cheapest_depth(bleu, speed, loss).depth for loss in (0, 0.5, 3)] == [3, 2, 1]
    assert cheapest_depth(bleu, speed, 0.5, original=23.4).depth == 3
    assert cheapest_depth(bleu, speed, 0.5, original=24) is None
    assert cheapest_depth(bleu, speed | {1: 0.05}, 3).depth == 2


def test_a_model_that_is_worse_than_its_original_gets_no_depth(data, learned, tmp_path):
    trained = open_model(learned.best)
    trained.model.decoder.layer_norm.weight.data.neg_()
    flags = f"--depths 2 --lang-pairs en-es --engines int8 --sentences 3 --max-loss 1 {QUICK}"
    worse = saved(trained, tmp_path / "a.pt")
    run = ext("tradeoff", worse, flags, "--data", data, "--original", learned.best)
    assert "no depth is within 1 BLEU of checkpoint_best.pt" in run.error
    assert (
        "has no depth"
        in ext("export", worse, "--depths-from", tmp_path, "--out", tmp_path / "x").error
    )
