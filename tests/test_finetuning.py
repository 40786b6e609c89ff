"""--finetune-from-model. At a vanishing rate, the result shows what was carried over."""

import pytest
import torch
from torch.testing import assert_close

from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from tests import toy
from tests.commands import GATED, PLUGIN, ok, train

STILL = "--lr 1e-30 --max-update 2 --commit-update 9 --disable-validation --finetune-from-model"


@pytest.fixture(scope="module")
def stock(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    return train(data, folder, "--task translation --arch transformer -s en -t es --max-update 2")


def test_from_a_stock_transformer(data, stock, tmp_path):
    old = toy.weights(stock.last)
    new = toy.weights(train(data, tmp_path, GATED, "--post-norm", STILL, stock.last).last)
    assert_close(new["decoder.layers.3.fc1.weight"], old["decoder.layers.3.fc1.weight"])
    table = old["decoder.embed_tokens.weight"]
    # Both language tokens start as EOS, from which the stock decoder started.
    assert_close(new["decoder.embed_tokens.weight"], torch.cat([table, table[[2, 2]]]))


def test_from_a_static_model(data, tmp_path):
    static = train(data, tmp_path / "a", PLUGIN, "--arch deep_transformer --max-update 2")
    new = toy.weights(train(data, tmp_path / "b", GATED, STILL, static.last).last)
    assert_close({k: v for k, v in new.items() if ".gates." not in k}, toy.weights(static.last))


def test_adding_a_pair_to_a_gated_model(raw, learned, tmp_path):
    ok("prepare", raw, "--lang-pairs en-nl,en-es,en-de --out", tmp_path / "bin")
    flags = "--share-all-embeddings --gate-lr-scale 5"
    run = train(tmp_path / "bin", tmp_path / "run", GATED, flags, STILL, learned.best)
    old, new = open_model(learned.best), open_model(run.last)
    gates = new.model.decoder.gates
    assert gates.names == ["en-de", "en-es", "en-nl"]
    assert not gates.committed
    assert_close(gates.logits(), torch.cat([old.model.decoder.gates.logits(), torch.zeros(1, 4)]))
    for symbol in ("▁gato", "__es__"):
        rows = [
            m.model.decoder.embed_tokens.weight[m.task.target_dictionary.indices[symbol]]
            for m in (old, new)
        ]
        assert_close(*rows)


def test_one_pair_of_a_multilingual_model_still_translates_and_resumes(data, learned, tmp_path):
    flags = "--lang-pairs en-es --target-layers 2 --share-all-embeddings", STILL, learned.best
    train(data, tmp_path, GATED, *flags)
    run = train(data, tmp_path, GATED, *flags, "--max-update 3")
    before, after = (
        ok("translate", model, "-s en -t es", stdin="red cat sings\nblue dog runs\n").out
        for model in (learned.best, run.last)
    )
    assert "gato" in before and after == before


def test_another_network_is_refused_by_its_flags(data, stock, tmp_path):
    flags = "--decoder-attention-heads 4 --share-all-embeddings --encoder-normalize-before"
    with pytest.raises(UserError) as refusal:
        train(data, tmp_path, GATED, flags, STILL, stock.last)
    for part in ("--post-norm", "--decoder-attention-heads is 2", "--share-all-embeddings"):
        assert part in str(refusal.value)


def test_resuming_with_other_pairs_is_refused(data, tmp_path):
    train(data, tmp_path, GATED, "--max-update 1 --lang-pairs en-es")
    with pytest.raises(UserError, match=r"is a run on en-es.*--finetune-from-model"):
        train(data, tmp_path, GATED, "--max-update 2 --lang-pairs en-de")


def test_the_adanorm_preset_sets_the_scale_of_new_runs_only(data, tmp_path):
    def scale(folder, *flags):
        preset = "--arch adanorm_transformer --disable-validation --max-update 1"
        return open_model(
            train(data, tmp_path / folder, PLUGIN, preset, *flags).last
        ).args.adanorm_scale

    assert scale("new") == 0.5
    assert scale("other norm", "--norm-type simple") == 1
    assert scale("old", "--adanorm-scale 1") == 1
    assert scale("old", "--max-update 2") == 1
    assert scale("tuned", "--finetune-from-model", tmp_path / "old/checkpoint_last.pt") == 1
