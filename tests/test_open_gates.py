"""Gates on weights that were trained without any: they start open, and from greedy removal."""

import re
from functools import cache

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.data.pairs import PairsDataset, load_bitext
from fairseq_ext.data.spaced import sample_batches
from fairseq_ext.methods.depth.opening import logits_of_ranking
from fairseq_ext.methods.depth.selection import rank_layers
from fairseq_ext.surgery.ranking import rank_greedily
from tests import toy
from tests.commands import PLUGIN, logged, ok, train

STATIC = f"{PLUGIN} --arch deep_transformer --criterion latent_depth_cross_entropy --dropout 0"
TARGET = "--decoder-latent-layer --target-layers 2"
STILL = "--lr 1e-30 --max-update 1 --log-interval 1"


@pytest.fixture(scope="module")
def original(data, tmp_path_factory):
    @cache
    def trained(norm=""):
        folder = tmp_path_factory.mktemp("original")
        return train(data, folder, STATIC, norm, "--max-update 12 --disable-validation").last

    return trained


def tune(data, folder, origin, *flags):
    return train(data, folder, STATIC, "--finetune-from-model", origin, *flags)


def first_losses(run):
    return logged(run, "train_inner")[0]["loss"], logged(run, "valid")[0]["valid_loss"]


def started_from(run):
    (listed,) = re.findall(r"start from the ranking \[(.*)\]", run.log)
    return [int(layer) for layer in listed.split(",")]


@pytest.mark.parametrize("norm", ["", "--post-norm"])
def test_update_0_scores_as_the_original(data, original, tmp_path, norm):
    def translations(checkpoint):
        model, pair = fairseq_ext.load(checkpoint, "cpu"), ("en", "es")
        words = model.engine.description.target_words[10:16]
        scores = model.engine.score([words], [words], model.find_pair(*pair))
        return scores, model.translate(["the cat sees the dog"], *pair, beam=1)

    origin = original(norm)
    expected = first_losses(tune(data, tmp_path / "plain", origin, norm, STILL, "--no-save"))
    for name, gates in (("one", TARGET), ("nested", "--train-depths 1,2")):
        run = tune(data, tmp_path / name, origin, norm, gates, STILL, "--commit-update 5")
        assert first_losses(run) == expected
        assert translations(run.last) == translations(origin)


def test_greedy_removal_finds_what_a_plain_search_finds(data, original):
    trained = open_model(original())
    model, pair, words = trained.model, trained.description.pairs[0], trained.task.dictionaries
    text = PairsDataset(
        [load_bitext(data, "valid", pair, words)],
        trained.description,
        words,
        origin=(data, "valid"),
        temperature=None,
        tell_model=True,
    )
    (batch,) = sample_batches(text, model.max_positions(), tokens=100)
    ranking, layers = rank_greedily(model, "decoder", [batch], 1), model.decoder.layers

    def loss(kept):
        model.decoder.layers = nn.ModuleList(layers[index] for index in sorted(kept))
        logits = model(**batch["net_input"])[0]
        return nn.functional.cross_entropy(logits.mT, batch["target"], ignore_index=1).item()

    for depth in (4, 3, 2):
        kept = set(ranking[:depth])
        assert min(kept, key=lambda layer: loss(kept - {layer})) == ranking[depth - 1]


def test_gates_start_from_the_layers_that_export_would_keep(data, original, tmp_path):
    run = tune(data, tmp_path / "run", original(), TARGET, STILL)
    kept = sorted(started_from(run)[:2])
    export = ok("export", original(), "--depth 2 --out", tmp_path / "out")
    assert f"decoder layers {kept[0]},{kept[1]}: " in export.log
    assert f"en-es keeps decoder layers {kept}" in run.log


def test_a_resumed_run_does_not_rank_again(data, original, tmp_path):
    flags = TARGET, "--commit-update 4 --disable-validation --max-update"
    whole = tune(data, tmp_path / "a", original(), *flags, 6)
    tune(data, tmp_path / "b", original(), *flags, 2)
    resumed = tune(data, tmp_path / "b", original(), *flags, 6)
    assert "greedy removal" in whole.log
    assert "greedy removal" not in resumed.log
    toy.assert_same_weights(whole.last, resumed.last)


def test_logits_keep_the_ranking_and_open_the_least_depth():
    logits = logits_of_ranking([3, 0, 4, 1, 2], cuts=(2, 4))
    assert rank_layers(logits).tolist() == [3, 0, 4, 1, 2]
    assert (logits > 0).tolist() == [True, False, False, True, False]


@pytest.mark.parametrize(
    "gates", [f"{TARGET} --lca", "--train-depths 1,2,4", f"{TARGET} --commit-update 2"]
)
def test_learning_only_the_gates(data, original, tmp_path, gates):
    run = tune(data, tmp_path, original(), gates, "--gates-only --weight-decay 0.1 --max-update 4")
    weights = {k: v for k, v in toy.weights(run.last).items() if ".gates." not in k}
    assert_close(weights, toy.weights(original()), rtol=0, atol=0)
    learned = open_model(run.last).gates["decoder"]
    assert learned.committed
    assert not torch.equal(*learned.logits())  # the two pairs began alike
    assert ("nothing learns" in run.log) == ("--commit-update" in gates)


def test_freezing_and_lca_work_with_open_gates(data, original, tmp_path):
    flags = "--lca --freeze-embeddings --freeze-params encoder --commit-update 2 --max-update 4"
    new = toy.weights(tune(data, tmp_path, original(), TARGET, flags).last)
    moved = [key for key, old in toy.weights(original()).items() if not old.equal(new[key])]
    assert moved
    assert not [key for key in moved if key.startswith("encoder") or "embed_tokens" in key]
    assert "decoder.layers" in ok("lca", tmp_path).out


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (f"{TARGET} --gates-only", "--gates-only needs trained weights"),
        ("--gates-only", "--gates-only needs --decoder-latent-layer"),
        ("--decoder-latent-layer --gate-start greedy", "needs a depth"),
        ("--train-depths 1,2 --ranking spaced --gate-start greedy", "fixes the ranking"),
        (f"{TARGET} --ranking-tokens 50", "--ranking-tokens needs --gate-start greedy"),
    ],
)
def test_starts_that_cannot_work_are_refused(data, tmp_path, flags, reason):
    with pytest.raises(UserError, match=reason):
        train(data, tmp_path, STATIC, flags, "--max-update 1")


@pytest.mark.parametrize("norm", ["", "--post-norm"])
def test_a_masked_model_starts_as_the_original_too(raw, tmp_path, norm):
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.en").write_text("\n".join(toy.lines(raw / f"{split}.en")[:60]))
    ok("prepare", tmp_path, "--langs en --out", text := tmp_path / "bin")
    flags = STATIC, "--task ext_masked_lm --tokens-per-sample 24", norm
    sizes = "--encoder-layers 3 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"

    def run(name, *more):
        return train(text, tmp_path / name, *flags, *more, sizes=sizes)

    start = STILL, "--no-save --finetune-from-model", run("original", "--max-update 2").last
    expected = first_losses(run("plain", *start))
    for gates in ("--encoder-latent-layer --target-layers 1", "--train-depths 1,2"):
        gated = run("gated", gates, "--commit-update 5", *start)
        assert first_losses(gated) == expected
        assert sorted(started_from(gated)) == [0, 1, 2]
