import json
import shutil

import pytest
import torch
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.saving import model_flags, save_checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.serving.engine import SearchSettings
from fairseq_ext.serving.export import pruning
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import GATED, PLUGIN, ext, fairseq, hypotheses, ok, spawn, train, words

MASKS = {"encoder": [[1, 0, 1], [0, 0, 1]], "decoder": [[1, 0, 0, 1], [0, 1, 0, 1]]}
CT2 = "--format ctranslate2"


def saved(trained, path):
    flags = model_flags(trained.args, "deep_transformer")
    save_checkpoint(path, trained.description, flags, trained.model.state_dict(), updates=7)
    return path


def gated(**flags):
    trained = toy.build(encoder_latent_layer=True, **flags)
    if not flags.get("soft_select"):
        toy.commit(trained.model, **MASKS)
    return trained


def stock_model(folder):
    return TrainedModel.from_checkpoint(Checkpoint(folder / "model.pt"), keep_stock=True).model


@pytest.mark.parametrize(
    "flags", [{}, {"soft_select": True}, {"soft_select": True, "post_norm": True}]
)
@torch.no_grad()
def test_pruned_logits_equal_gated_logits(flags, tmp_path):
    trained, sample = gated(**flags), toy.batch(["en-es"] * 5)
    ok("export", saved(trained, tmp_path / "a.pt"), "--pair en-es --out", tmp_path / "out")
    plain = stock_model(tmp_path / "out")
    assert type(plain).__name__ == "TransformerModel"
    assert (len(plain.encoder.layers), len(plain.decoder.layers)) == ((3, 4) if flags else (1, 2))
    expected = trained.model(**sample["net_input"])[0]
    assert_close(plain(**toy.without_pairs(sample["net_input"]))[0], expected, rtol=0, atol=1e-5)


def test_a_one_to_many_export_translates_without_the_plugin(raw, data, learned, tmp_path):
    ok("export", learned.best, "--pair en-de --out", tmp_path / "out")
    folder = (tmp_path / "out").rename(tmp_path / "moved")
    expected = fairseq_ext.load(learned.best).translate(toy.lines(raw / "test.en"), target="de")
    assert set(" ".join(expected).split()) == set(toy.WORDS["de"])
    flags = "-s en -t de --post-process sentencepiece --path"
    run = spawn("fairseq-generate", *words(data, flags, folder / "model.pt"), cwd=tmp_path)
    run.out = run.stdout
    assert hypotheses(run) == expected
    assert "fairseq_ext" not in run.stdout + run.stderr

    card = (folder / "README.md").read_text()
    assert "| en-de | 2 of 2 | 2 of 4 |" in card
    assert "`checkpoint_best.pt` (update" in card
    command = next(line for line in card.splitlines() if "fairseq-interactive" in line).split()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert (
            hypotheses(fairseq("interactive", *command[1:], "--input", raw / "test.en")) == expected
        )


@pytest.mark.parametrize("flags", ["", "--pair en-es", CT2, f"--pair en-es {CT2} --quantize int8"])
def test_every_export_translates_and_scores_once_moved(raw, data, learned, tmp_path, flags):
    shutil.copy(learned.best, tmp_path / "source.pt")
    ok("export", tmp_path / "source.pt", flags, "--out", tmp_path / "out")
    (tmp_path / "source.pt").unlink()
    folder = (tmp_path / "out").rename(tmp_path / "moved")
    assert ok("translate", folder, "-t es", stdin="red cat runs\n\n").out == "rojo gato corre\n\n"
    scores = json.loads(ok("evaluate", folder, "--json --data", data).out)["pairs"]
    assert len(scores) == (1 if "--pair" in flags else 2)
    assert all(each["bleu"] > 90 for each in scores.values())
    best = next(fairseq_ext.load(folder).stream(["red cat runs"], target="es", nbest=3))
    assert best[0].score > best[1].score >= best[2].score


def test_an_export_needs_no_training_data_and_keeps_an_encoder_token(raw, tmp_path):
    ok("prepare", raw, "--lang-pairs en-es,en-de --out", tmp_path / "bin")
    flags = "--encoder-langtok tgt --share-all-embeddings --max-update 3 --target-layers 2"
    run = train(tmp_path / "bin", tmp_path / "run", GATED, flags)
    shutil.rmtree(tmp_path / "bin")
    ok("export", run.last, "--pair en-de --out", tmp_path / "out")
    first, second = (
        fairseq_ext.load(model).engine.score([["▁cat"]], [["▁Katze"]], Pair("en", "de"))
        for model in (run.last, tmp_path / "out")
    )
    assert_close(first, second, rtol=0, atol=1e-5)


@pytest.mark.parametrize("post_norm", [False, True])
def test_all_pairs_lose_only_the_layers_that_none_uses(post_norm, tmp_path):
    trained, inputs = gated(post_norm=post_norm), toy.batch()["net_input"]
    ok("export", saved(trained, tmp_path / "a.pt"), "--out", tmp_path / "out")
    assert_close(open_model(tmp_path / "out").model(**inputs)[0], trained.model(**inputs)[0])
    stored = toy.weights(tmp_path / "out/model.pt")
    whole = [
        k for k, t in stored.items() if k.endswith("fc1.weight") and t.untyped_storage().size() > 4
    ]
    assert len(whole) == 2 + 3


def test_an_export_of_all_pairs_serves_fairseqs_commands(data, learned, tmp_path):
    ok("export", learned.best, "--out", tmp_path)
    assert "last_optimizer_state" not in torch.load(tmp_path / "model.pt")
    exported, original = (
        hypotheses(fairseq("generate", data, PLUGIN, "-t de --path", path))
        for path in (tmp_path / "model.pt", learned.best)
    )
    assert exported == original


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"soft_select": True, "post_norm": True, "activation_fn": "gelu"},
        {
            "activation_fn": "gelu_accurate",
            "layernorm_embedding": True,
            "decoder_learned_pos": True,
        },
        {"no_token_positional_embeddings": True, "no_scale_embedding": True},
        {"decoder_embed_dim": 24, "decoder_attention_heads": 3, "no_decoder_final_norm": True},
    ],
)
def test_ctranslate2_scores_each_token_as_fairseq_does(flags, tmp_path):
    source = saved(gated(**flags), tmp_path / "a.pt")
    ok("export", source, CT2, "--out", tmp_path / "out")
    sentences, targets = [["w1", "w5", "w2"], ["w7"]], [["w3", "w3"], ["w9", "w4", "w0"]]
    for pair in (Pair("en", "de"), Pair("en", "es")):
        scores = [
            fairseq_ext.load(m).engine.score(sentences, targets, pair)
            for m in (source, tmp_path / "out")
        ]
        assert_close(*scores, rtol=0, atol=1e-4)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_ctranslate2_gives_the_same_greedy_output_and_scores(raw, learned, tmp_path, penalty):
    ok("export", learned.best, CT2, "--pair en-es --out", tmp_path)
    sentences = [*toy.lines(raw / "test.en"), "cat cat cat", "here ☃ red"]
    expected, actual = (
        [
            found[0]
            for found in fairseq_ext.load(m).stream(
                sentences, "en", "es", beam=1, length_penalty=penalty
            )
        ]
        for m in (learned.best, tmp_path)
    )
    assert [each.text for each in actual] == [each.text for each in expected]
    assert [each.score for each in actual] == pytest.approx([e.score for e in expected], abs=1e-4)


def test_both_engines_honour_the_length_limits(learned, tmp_path):
    ok("export", learned.best, CT2, "--pair en-es --out", tmp_path)
    for model in (learned.best, tmp_path):
        found = fairseq_ext.load(model).engine.decode(
            [["▁cat"]], Pair("en", "es"), SearchSettings(2, 1, 7, 7)
        )
        assert [len(tokens) for tokens, _ in found[0]] == [7, 7]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_both_engines_count_the_forced_end_token(learned, tmp_path, penalty):
    ok("export", learned.best, CT2, "--pair en-es --out", tmp_path)
    sentence, search = ["▁red", "▁cat", "▁runs", "▁here"], SearchSettings(1, penalty, max_length=2)
    expected, actual = (
        fairseq_ext.load(model).engine.decode([sentence], Pair("en", "es"), search)[0][0]
        for model in (learned.best, tmp_path)
    )
    assert len(expected[0]) == 2
    assert actual == (expected[0], pytest.approx(expected[1], abs=1e-4))


def test_every_reason_for_refusing_comes_at_once(tmp_path):
    source = saved(
        gated(post_norm=True, activation_fn="tanh", decoder_output_dim=8), tmp_path / "a.pt"
    )
    error = ext("export", source, CT2, "--out", tmp_path / "out").error
    for reason in ("tanh", "--decoder-output-dim", "encoder is post-norm", "decoder is post-norm"):
        assert reason in error
    assert "post-norm" in ext("export", source, "--pair en-es --out", tmp_path / "out").error
    assert "en-de, en-es" in ext("export", source, "--pair en-fr --out", tmp_path / "out").error
    assert (
        "needs --format" in ext("export", source, "--quantize int8 --out", tmp_path / "out").error
    )
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]


@pytest.mark.parametrize("soft_select", [False, True])
def test_depth_keeps_the_highest_logits(soft_select, tmp_path):
    trained = toy.build(target_layers=1, soft_select=soft_select)
    trained.model.decoder.gates.row("en-es").scaled_logits.data = torch.tensor(
        [0.1, -0.2, 0.3, -0.1]
    )
    source = saved(trained, tmp_path / "a.pt")
    run = ok("export", source, "--pair en-es --depth 3 --out", tmp_path / "out")
    kept = [layer.fc1.weight for layer in stock_model(tmp_path / "out").decoder.layers]
    assert_close(kept, [trained.model.decoder.layers[i].fc1.weight for i in (0, 2, 3)])
    assert "never trained on these layers (depth 3;" in run.log
    for shown in (run.out, (tmp_path / "out/README.md").read_text()):
        assert "never trained at this depth" in shown and "e-0" not in shown
    run = ok("export", source, f"--depth {4 if soft_select else 1} --out", tmp_path / "out")
    assert "never trained" not in run.log + run.out
    assert "has 4 layers" in ext("export", source, "--depth 5 --out", tmp_path / "out").error


def test_depth_keeps_evenly_spaced_layers_of_a_layerdrop_model(tmp_path):
    trained = toy.build("deep_transformer", decoder_layers=6, decoder_layerdrop=0.5, post_norm=True)
    source = saved(trained, tmp_path / "a.pt")
    ok("export", source, "--pair en-es --depth 3 --out", tmp_path / "out")
    kept = [layer.fc1.weight for layer in stock_model(tmp_path / "out").decoder.layers]
    assert_close(kept, [trained.model.decoder.layers[i].fc1.weight for i in (0, 2, 4)])
    assert (
        "neither gates nor"
        in ext("export", source, "--encoder-depth 1 --out", tmp_path / "out").error
    )


def test_checkpoints_are_averaged_and_a_disagreement_is_told(tmp_path):
    paths = []
    for value, logits in ((1.0, [3.0, 2, 0, 0]), (2.0, [3.0, 0, 4, 0])):
        trained = toy.build(target_layers=2)
        trained.model.decoder.layers[0].fc1.bias.data.fill_(value)
        trained.model.decoder.gates.row("en-es").scaled_logits.data = torch.tensor(logits)
        trained.model.decoder.gates.commit()
        paths.append(saved(trained, tmp_path / f"{value}.pt"))
    run = ok("export", *paths, "--pair en-es --out", tmp_path / "out")
    assert "disagree on decoder layers [1, 2] of en-es" in run.log
    assert "en-de" not in run.log
    layers = stock_model(tmp_path / "out").decoder.layers
    assert (layers[0].fc1.bias == 1.5).all()
    assert_close(layers[1].fc1.weight, trained.model.decoder.layers[2].fc1.weight)
    other = saved(toy.build(decoder_layers=3), tmp_path / "other.pt")
    assert "cannot average" in ext("export", paths[0], other, "--out", tmp_path / "out").error


@pytest.mark.parametrize("flags", ["", f"{CT2} --quantize int8"])
def test_a_wrong_export_never_replaces_an_earlier_one(learned, tmp_path, monkeypatch, flags):
    command = "export", learned.best, flags, "--pair en-de --out", tmp_path / "out"
    ok(*command)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    fold = pruning._fold_language_tokens
    monkeypatch.setattr(
        pruning,
        "_fold_language_tokens",
        lambda model, _, *rest: fold(model, Pair("en", "es"), *rest),
    )
    assert "differs from its source" in ext(*command).error
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_an_untrained_depth_is_told_of_unequal_stacks_and_of_an_exports_export(tmp_path):
    trained = toy.build(encoder_latent_layer=True, train_depths="1,3")
    source = saved(trained, tmp_path / "a.pt")

    def untrained(model, flags, name):
        ok("export", model, flags, "--out", tmp_path / name)
        return json.loads((tmp_path / name / "export.json").read_text()).get("untrained")

    assert untrained(source, "--depth 1", "equal") is None
    assert untrained(source, "--decoder-depth 1", "unequal") == ["en-de", "en-es"]
    assert untrained(source, "--depth 2", "two") == ["en-de", "en-es"]
    assert untrained(tmp_path / "two", "--pair en-es", "again") == ["en-es"]
