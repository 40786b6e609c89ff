"""--muir through fairseq's commands, and its exports."""

import json
import re
import shutil

import pytest
import torch
from fairseq.optim import FairseqOptimizer

from fairseq_ext import UserError
from fairseq_ext.callbacks import optimizers
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import GATED, PLUGIN, ext, fairseq, hypotheses, logged, ok, train

SEARCH = "--muir --muir-block 8 --muir-generation 2 --max-update 30 --log-interval 5"
EVERYTHING = (
    f"{GATED} --target-layers 2 --norm-type adanorm --lca {SEARCH} --muir-contexts-by target "
    "--save-interval-updates 10 --disable-validation"
)
PAIRS = ("en-de", "en-es", "en-de", "en-es", "en-es")


@pytest.fixture(scope="module")
def by_language(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("muir"), EVERYTHING)


def logits(path, pairs=PAIRS):
    trained = open_model(path)
    with torch.no_grad():
        return trained.model(**toy.batch(pairs)["net_input"])[0]


def test_the_log_shows_the_pool_shrink_and_the_search_stop(by_language):
    modules = [int(each["muir_modules"]) for each in logged(by_language, "train_inner")]
    assert modules[0] > modules[2] > modules[-2] == modules[-1]
    assert re.search(r"stay plain.*decoder\.output_projection\.weight", by_language.log)


def test_a_run_resumed_in_mid_generation_equals_an_uninterrupted_one(by_language, data, tmp_path):
    middle = by_language.last.with_name("checkpoint_1_20.pt")
    assert toy.weights(middle)["muir.search.age"] == 1
    shutil.copy(middle, tmp_path / "checkpoint_last.pt")
    toy.assert_same_weights(train(data, tmp_path, EVERYTHING).last, by_language.last)
    with pytest.raises(UserError, match=r"--muir-context: 4 in .*, but 2 here"):
        train(data, tmp_path, EVERYTHING, "--muir-context 2")


@pytest.mark.parametrize(
    ("flags", "expected"), [("", (1, 16, 2)), ("--muir-context 4", (4, 4, 100))]
)
def test_the_defaults_follow_the_context_and_outlast_a_resume(data, tmp_path, flags, expected):
    common = PLUGIN, "--arch deep_transformer --muir --muir-block 8 --disable-validation"
    for more in (f"{flags} --max-update 10", "--max-update 15"):
        stored = open_model(train(data, tmp_path, *common, more).last).description
        pool, schedule = stored.muir, stored.muir_schedule
        assert (pool["context"], pool["lr_scale"], schedule["generation"]) == expected


def test_each_language_has_its_own_weights_also_in_a_mixed_batch(by_language):
    mixed = logits(by_language.last)
    alone = {pair: logits(by_language.last, [pair] * 5) for pair in set(PAIRS)}
    torch.testing.assert_close(mixed, torch.stack([alone[p][i] for i, p in enumerate(PAIRS)]))
    expanded = {p: open_model(by_language.last).expand(Pair.parse(p)).model for p in alone}
    assert not torch.equal(*(model.encoder.layers[0].fc1.weight for model in expanded.values()))
    with torch.no_grad():
        plain = expanded["en-es"](**toy.batch(["en-es"] * 5)["net_input"])[0]
    torch.testing.assert_close(plain, alone["en-es"])


def test_exports_for_one_language_and_compact(by_language, data, tmp_path):
    assert (
        "--pair, or all with --compact"
        in ext("export", by_language.last, "--out", tmp_path / "x").error
    )
    ok("export", by_language.last, "--compact --out", tmp_path / "compact")
    torch.testing.assert_close(
        logits(tmp_path / "compact"), logits(by_language.last), rtol=1e-4, atol=1e-4
    )
    ok("export", by_language.last, "--pair en-es --out", tmp_path / "plain")
    outputs = [
        hypotheses(fairseq("generate", data, PLUGIN, "-s en -t es --max-len-b 6 --path", path))
        for path in (by_language.last, tmp_path / "compact/model.pt", tmp_path / "plain/model.pt")
    ]
    assert outputs[0] == outputs[1] == outputs[2]


@pytest.mark.parametrize("flags", ["--checkpoint-activations", "--fp16 --fp16-init-scale 256"])
def test_checkpoints_are_expanded_and_then_averaged_for_stock_fairseq(data, tmp_path, flags):
    static = f"{PLUGIN} -s en -t es --arch deep_transformer --disable-validation"
    train(data, tmp_path, static, SEARCH, "--max-update 8 --save-interval-updates 4", flags)
    ok("export", tmp_path, "--last 2 --pair en-es --out", tmp_path / "out")
    assert json.loads((tmp_path / "out/export.json").read_text())["stock"]
    each = [
        open_model(path).model.encoder.layers[1].fc2.weight for path in tmp_path.glob("*_1_*.pt")
    ]
    exported = toy.weights(tmp_path / "out/model.pt")["encoder.layers.1.fc2.weight"]
    torch.testing.assert_close(exported, (each[0] + each[1]) / 2)


def test_fairseqs_lstm_language_model(raw, tmp_path):
    data, task = tmp_path / "bin", "--user-dir fairseq_ext --task ext_language_modeling"
    ok("prepare", raw, "--langs en --out", data)
    task += " --tokens-per-sample 8 --max-tokens 300"
    lstm = "--arch lstm_lm --decoder-embed-dim 64 --decoder-out-embed-dim 64 --decoder-layers 2"
    run = train(
        data, tmp_path, task, lstm, SEARCH, "--muir-generation 1 --lca --muir-context 2", sizes=""
    )
    for name, flags in (("plain", ""), ("compact", "--compact")):
        ok("export", run.last, flags, "--out", tmp_path / name)
    paths = run.last, tmp_path / "plain/model.pt", tmp_path / "compact/model.pt"
    losses = {
        re.search(r"Perplexity: \S+", fairseq("eval_lm", data, task, "--path", p).log)[0]
        for p in paths
    }
    assert len(losses) == 1
    pool = json.loads(ok("sharing", run.last, "--json").out)
    assert pool["groups"]["decoder.layers.0"]["shares"]["decoder.layers.1"] > 0.3
    saved = (paths[1].stat().st_size - paths[2].stat().st_size) / 4
    assert saved == pytest.approx(pool["plain_parameters"] - pool["parameters"], rel=0.2)


def test_masters_and_moments_are_found_in_one_flat_copy():
    """The layout of --fp16 on a GPU."""
    halves, flat = [torch.zeros(2), torch.zeros(2, 2)], torch.arange(6.0)
    inner = torch.optim.Adam([flat])
    inner.state[flat] = {"exp_avg": -flat, "step": 3}
    optimizer = FairseqOptimizer(None)
    optimizer.fp16_params, optimizer.fp32_params = halves, {0: flat}
    optimizer._optimizer = inner
    assert optimizers.moments(optimizer, halves[1])[0].tolist() == [[-2, -3], [-4, -5]]
    optimizers.master_copies(optimizer)[id(halves[1])][1] = 0
    assert flat.tolist() == [0, 1, 2, 3, 0, 0]


def test_mistakes_are_named(data, learned, tmp_path):
    for flags, message in (
        ("--arch transformer --muir", "(?s)--max-update.*not with --arch transformer"),
        ("--muir --max-update 1 --muir-block 24", "choose a --muir-block"),
        ("--muir --max-update 1 --freeze-params encoder", "weights that MUiR generates"),
        (f"--muir --max-update 1 --finetune-from-model {learned.last}", "has plain weights"),
    ):
        with pytest.raises(UserError, match=message):
            train(data, tmp_path, PLUGIN, "--arch deep_transformer", flags)
    assert (
        "trained with --muir"
        in ext("export", learned.last, "--compact --out", tmp_path / "x").error
    )
    assert "has plain weights" in ext("sharing", learned.last).error
