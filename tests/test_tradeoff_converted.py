"""``tradeoff`` and ``--depth`` on a converted model, which names no pairs, and on its runs."""

import json
import shutil

from torch.testing import assert_close

import fairseq_ext
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.serving.loading import load_translator
from fairseq_ext.text.languages import Pair
from tests.commands import PLUGIN, ok, train
from tests.pretrained import QUIET

PAIR = Pair("eng_Latn", "spa_Latn")
QUICK = f"--lang-pairs {PAIR} --sentences 1 --beam 1 --latency-sentences 1 --max-loss 100 --json"


def scores(translator):
    words = translator.engine.description.target_words[10:14]
    return translator.engine.score([words], [words], PAIR)


def test_a_converted_model_is_measured_and_shipped_at_the_chosen_depth(models, data_for, tmp_path):
    model, data = shutil.copytree(models("nllb", QUIET)[1], tmp_path / "model"), data_for("nllb")
    result = json.loads(ok("tradeoff", model, QUICK, "--depths 2 --data", data).out)
    assert [each["engine"] for each in result["measurements"]] == ["torch", "int8"]
    ok("export", model, f"--pair {PAIR} --depths-from", model, "--out", tmp_path / "small")
    assert len(open_model(tmp_path / "small").model.decoder.layers) == 2
    ranked_anew = load_translator(model, "cpu", data, depth=2)
    assert_close(scores(fairseq_ext.load(tmp_path / "small", "cpu")), scores(ranked_anew))


def test_its_run_is_measured_at_the_trained_depths(models, data_for, tmp_path):
    data = data_for("nllb", "--trim-vocabulary")
    flags = "--criterion latent_depth_cross_entropy --train-depths 1,2 --max-update 2"
    train(data, tmp_path, PLUGIN, flags, "--finetune-from-model", models("nllb")[1], sizes="")
    result = json.loads(ok("tradeoff", tmp_path, QUICK, "--engines torch --data", data).out)
    found = [(each["depth"], each["trained"]) for each in result["measurements"]]
    assert found == [(1, True), (2, True)]


def test_a_converted_masked_model_is_ranked_on_any_language(models, data_for, tmp_path):
    flags = "--depth 2 --data", data_for("roberta"), "--out", tmp_path
    assert "validation loss" in ok("export", models("roberta")[1], *flags).log
    assert len(open_model(tmp_path).model.encoder.layers) == 2
