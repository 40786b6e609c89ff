"""FLOPs and latency, from the counter to compare's table."""

import json
import shutil

import pytest
import torch
from fairseq.modules import ConvTBC

import fairseq_ext
from fairseq_ext.analysis.scoring.costs import count_flops, measure_cost
from fairseq_ext.formats.scores import Evaluation
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import ROOT, ext, ok

STORED = ROOT / "tests/stored/v1"


@pytest.mark.parametrize("depth", [1, 2])
def test_the_flops_are_the_textbooks_for_the_layers_that_run(learned, raw, depth):
    translator = fairseq_ext.load(learned.best, "cpu", depth=depth)
    model, lengths = translator.engine.model, {"encoder": [], "decoder": []}
    sources, targets = (toy.lines(raw / f"test.{language}")[:3] for language in ("en", "es"))

    def note(_, __, inputs):
        lengths["encoder"].append(inputs["src_tokens"].size(1))
        lengths["decoder"].append(inputs["prev_output_tokens"].size(1))

    model.register_forward_pre_hook(note, with_kwargs=True)
    cost = measure_cost(translator, Pair("en", "es"), sources, targets, 3, beam=1, max_len_b=3)
    width, hidden, words = 32, 64, model.decoder.output_projection.out_features

    def attention(queries, keys):
        return 2 * (queries + keys) * width**2 + 2 * queries * keys * width

    def products(s, t):
        encoder = attention(s, s) + 2 * s * width * hidden
        decoder = attention(t, t) + attention(t, s) + 2 * t * width * hidden
        return 2 * encoder + depth * decoder + t * width * words

    assert len(lengths["encoder"]) == cost.sentences == 3
    assert cost.flops == pytest.approx(2 * sum(map(products, *lengths.values())) / 3, rel=1e-9)


@torch.no_grad()
def test_fused_lstms_and_fairseqs_convolutions_are_counted():
    x, lstm, convolution = torch.ones(5, 1, 4), torch.nn.LSTM(4, 6).eval(), ConvTBC(4, 6, 3, 1)
    assert count_flops(lambda: lstm(x)) == 2 * 5 * (4 + 6) * 4 * 6
    assert count_flops(lambda: convolution(x)) == 2 * 5 * 3 * 4 * 6
    assert torch.backends.mkldnn.enabled


def test_saved_costs_reach_the_table_beside_scores_that_have_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "run/scores", "old")
    command = "evaluate", STORED / "run", "--data", STORED / "data-bin", "--max-len-b 5"
    assert "FLOPs" not in ok(*command, "--beam 1").out
    for beam in (1, 2):
        assert "FLOPs" in ok(*command, f"--beam {beam} --cost-sentences 2 --save beam{beam}").out
    costs = [each.cost for each in Evaluation.find(tmp_path / "beam1").pairs.values()]
    run = ok("compare old beam1 beam2 --json")
    old, narrow, wide = json.loads(run.out)["systems"]
    assert old["flops"] is old["latency_ms"] is None
    assert narrow["flops"] == wide["flops"] == sum(cost.flops for cost in costs) / 2 > 0
    assert narrow["latency_ms"] == sum(cost.latency_ms for cost in costs) / 2 > 0
    assert "the scores of old hold no FLOPs" in run.log
    assert "in different ways (4 sentences, beam 1, float32 on" in run.log
    assert ok("compare old beam1").out.split("\n")[0].split()[-3:] == [
        "parameters",
        "FLOPs",
        "latency",
    ]
    assert "FLOPs" not in ok("compare old").out
    assert "needs --data" in ext("compare old --cost-sentences 2").error


def test_ctranslate2_has_a_latency_but_no_flops():
    flags = "--beam 1 --max-len-b 5 --cost-sentences 1 --json --data"
    pairs = json.loads(ok("evaluate", STORED / "ctranslate2", flags, STORED / "data-bin").out)[
        "pairs"
    ]
    cost = next(iter(pairs.values()))["cost"]
    assert cost["flops"] is None
    assert cost["latency_ms"] > 0
    assert "CTranslate2" in cost["conditions"]
