"""--gates-from language and --gates-from input."""

import json

import numpy as np
import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.decoding.stepping import TransformerStepper
from fairseq_ext.generation.searching import search
from fairseq_ext.methods.depth import losses
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.languages import LanguageScores
from fairseq_ext.methods.depth.routing import REFERENCE_SENTENCES, InputGates
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.selection import find_cut, select_above
from fairseq_ext.models.stacks import as_encoded
from fairseq_ext.nn.beam_cache import Moves
from tests import toy
from tests.commands import GATED, PLUGIN, SEED, ext, fairseq, hypotheses, logged, ok, train

PAIRS = "en-es,en-de,nl-es"
RUN = (
    f"{GATED} --lang-pairs {PAIRS} --target-layers 2 --soft-update 2 --anneal-updates 1 "
    "--commit-update 12 --gate-init 0 --max-tokens 100 --max-tokens-valid 2000 --log-interval 1"
)
SHORT = "--beam 2 --max-len-b 4"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    raw = toy.write_corpus(folder / "raw", (("test", 12), ("valid", 6), ("train", 100)))
    ok("prepare", raw, f"--lang-pairs {PAIRS},nl-de --vocab-size 200 --out", folder / "bin")
    return folder / "bin"


@pytest.fixture(scope="module")
def runs(corpus):
    return {
        source: train(corpus, corpus.parent / source, RUN, "--max-update 20 --gates-from", source)
        for source in ("language", "input")
    }


def scores(model, pair, corpus, **options):
    source, target = (toy.lines(corpus.parent / f"raw/test.{code}") for code in pair)
    translator = fairseq_ext.load(model, "cpu", **options)
    return torch.tensor([each.score for each in translator.score(source, target, *pair)])


def depths(model, corpus, *flags):
    return json.loads(ok("depths", model, "--data", corpus, "--json", *flags).out)


def test_an_unseen_pair_joins_what_its_languages_learned():
    torch.manual_seed(SEED)
    # The source a gains from layer 0 and b from 1; the target x from layer 2 and y from 3.
    worth = {"a-x": [1, -1, 1, -1], "a-y": [1, -1, -1, 1], "b-x": [-1, 1, 1, -1]}
    gates = Gates(worth, 4, Schedule(), depth=2, lr_scale=1, scores=LanguageScores)
    optimizer = torch.optim.Adam(gates.parameters(), lr=0.3)
    for _ in range(80):
        values = gates(list(worth) * 8).values
        optimizer.zero_grad()
        (-torch.tensor(list(worth.values()) * 8) * values).sum().backward()
        optimizer.step()
    gates.commit()
    found = gates([*worth, "b-y"]).values.tolist()
    assert found == [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]


def test_an_unseen_pair_gets_no_layer_that_training_has_left_behind():
    gates = Gates(["a-x", "b-y"], 4, Schedule(), lr_scale=1, scores=LanguageScores)
    gates.row("a-*").scaled_logits.data.copy_(torch.tensor([1.0, 0, 2, 9]))
    gates.commit(torch.tensor([[1, 1, 0, 0], [0, 1, 1, 0]]))
    assert gates(["a-y"]).values.tolist() == [[1, 0, 1, 0]]


def test_an_unseen_pair_decodes_and_exports_with_its_mask(runs, corpus, tmp_path):
    model, pair = runs["language"].last, ("nl", "de")
    use = depths(model, corpus, "--lang-pairs nl-de")["nl-de"]["all"]
    assert (use["mean_depth"], use["masks"]) == (2, 1)
    ok("export", model, "--pair nl-de --out", tmp_path / "one")
    ok("export", model, "--out", tmp_path / "all")
    kept = [layer for layer, share in enumerate(use["shares"]) if share]
    exported, whole = toy.weights(tmp_path / "one/model.pt"), toy.weights(model)
    for place, layer in enumerate(kept):
        key = "decoder.layers.{}.fc1.weight"
        assert torch.equal(exported[key.format(place)], whole[key.format(layer)])
    for name in ("one", "all"):
        assert_close(scores(tmp_path / name, pair, corpus), scores(model, pair, corpus))
    assert depths(model, corpus, "--lang-pairs nl-de --depth 1")["nl-de"]["all"]["mean_depth"] == 1
    assert "does not know de-nl" in ext("translate", model, "-s de -t nl", stdin="rot\n").error


def test_language_gates_nest():
    gates = toy.build(pairs=PAIRS, gates_from="language", train_depths="1,2,4").gates["decoder"]
    gates.commit()
    for gates.asked_depth in (1, 2, 4):
        assert gates(["en-es", "nl-de"]).values.sum(1).tolist() == [gates.asked_depth] * 2


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_the_cut_gives_the_mean_depth_and_every_sentence_a_layer(depth):
    torch.manual_seed(SEED)
    logits = 10 * (torch.randn(50, 4) + torch.randn(50, 1))
    mask = select_above(logits, find_cut(logits, depth))
    assert mask.any(1).all() and 0 <= mask.sum() - 50 * depth <= 1


def test_the_router_gives_layers_to_the_sentences_that_gain_though_batches_are_sorted():
    torch.manual_seed(SEED)
    gates = InputGates(["a"], 4, Schedule(), width=8, depth=2, lr_scale=10)
    worth = torch.tensor([[1.0, 0, 0, 0], [0, 1, 1, 1]])

    def summaries(kinds):
        return kinds[:, None] + 0.2 * torch.randn(len(kinds), 8)

    kinds = torch.arange(REFERENCE_SENTENCES) % 2
    gates.reference.copy_(summaries(kinds))
    optimizer = torch.optim.Adam(gates.parameters(), lr=0.02)
    for update in range(80):
        values = gates.route(["a"] * 16, summaries(torch.full((16,), update % 2))).values
        logits, reference, _ = gates.take_latest()
        price = losses.mean_depth_error(logits, losses.expected_depth(reference).mean(), 2).sum()
        optimizer.zero_grad()
        (price - (worth[update % 2] * values).sum()).backward()
        optimizer.step()
    gates.commit()
    masks = gates.route(["a"] * len(kinds), summaries(kinds)).values
    assert (masks == worth[kinds]).float().mean() > 0.97


@pytest.fixture
def routed():
    """A random model whose sentences get different layers."""
    trained = toy.build(gates_from="input", target_layers=2, noise=0.2)
    model, gates = trained.model, trained.gates["decoder"]
    tokens = torch.randint(4, 24, (gates.reference.size(1), 4))
    with torch.no_grad():
        gates.router.scaled_votes.normal_(std=10)
        gates.reference.copy_(model.encoder.encode(tokens).summaries())
    gates.commit()
    inputs = toy.batch()["net_input"]
    encoded = model.encoder(inputs["src_tokens"], pairs=inputs["pairs"])
    assert len(np.unique(model.decoder.gating_for(as_encoded(encoded)).kept, axis=0)) > 1
    return trained


def alone(inputs, row):
    return {
        "src_tokens": inputs["src_tokens"][row : row + 1, -inputs["src_lengths"][row] :],
        "src_lengths": inputs["src_lengths"][row : row + 1],
        "pairs": inputs["pairs"][row : row + 1],
    }


@pytest.mark.parametrize("training", [False, True])
def test_a_sentence_gets_the_same_output_and_alignment_in_any_batch(routed, training):
    model, inputs = routed.model.train(training), toy.batch()["net_input"]
    together, (aligned,) = model(**inputs)[0], model(**inputs, alignment_layer=-1)[1]["attn"]
    for row, previous in enumerate(inputs["prev_output_tokens"]):
        own, extra = model(
            **alone(inputs, row), prev_output_tokens=previous[None], alignment_layer=-1
        )
        assert_close(own[0], together[row], atol=1e-4, rtol=0)
        (attention,) = extra["attn"][0]
        assert_close(attention, aligned[row, :, -attention.size(1) :], atol=1e-4, rtol=0)


@pytest.mark.parametrize("stock", [False, True])
def test_a_search_routes_once_and_keeps_each_sentence_on_its_layers(routed, stock, monkeypatch):
    model, gates, calls = routed.model, routed.gates["decoder"], []
    inputs = toy.batch(["en-de"] * 5)["net_input"]
    del inputs["prev_output_tokens"]
    # Only EOS is likelier than in a random model, so that sentences end at different steps.
    model.decoder.output_projection.register_forward_hook(
        lambda _, __, logits: logits.index_add(-1, torch.tensor([2]), logits[..., :1] * 0 + 2)
    )
    generator = SequenceGenerator([model], routed.task.target_dictionary, 2, max_len_b=12)
    route = gates.route
    monkeypatch.setattr(gates, "route", lambda *given: calls.append(1) or route(*given))
    found = (
        generator.generate(None, {"net_input": inputs}) if stock else search(generator, inputs, 2)
    )
    assert len(calls) == 1
    for row, (best, *_) in enumerate(found):
        tokens = best["tokens"]
        logits, _ = model(**alone(inputs, row), prev_output_tokens=tokens.roll(1)[None])
        expected = logits[0].log_softmax(-1).gather(1, tokens[:, None])[:, 0]
        assert_close(best["positional_scores"], expected, atol=1e-4, rtol=0)


def test_a_beam_keeps_the_gates_of_the_sentences_that_go_on(routed):
    inputs = toy.batch(["en-de"] * 5)["net_input"]
    del inputs["prev_output_tokens"]
    with torch.no_grad():
        source = routed.model.encoder.encode(inputs["src_tokens"], inputs["pairs"])
        stepper = TransformerStepper(routed.model.decoder, source)
        stepper.read(torch.full((5, 1), 2))
    before, left = stepper.cache.gating.kept, np.array([4, 3])
    stepper.advance(Moves(torch.tensor(left), torch.zeros(2, 1).long(), torch.arange(2), left))
    assert (stepper.cache.gating.kept == before[left]).all()


@pytest.mark.parametrize(("source", "pair"), [("language", "nl-de"), ("input", "en-es")])
def test_all_commands_translate_alike(runs, corpus, source, pair, tmp_path):
    model, languages = runs[source].last, "-s {} -t {}".format(*pair.split("-"))
    text = (corpus.parent / f"raw/test.{pair[:2]}").read_text(encoding="utf-8")
    single = ok("translate", model, languages, SHORT, "--batch-size 1", stdin=text).out.splitlines()
    generated = fairseq("generate", corpus, PLUGIN, "--path", model, languages, SHORT)
    ok("evaluate", model, "--data", corpus, "--lang-pairs", pair, SHORT, "--save", tmp_path)
    assert hypotheses(generated) == single == toy.lines(tmp_path / f"test.{pair}.txt")


@pytest.mark.parametrize("source", ["language", "input"])
def test_a_resumed_run_equals_an_uninterrupted_one(runs, corpus, source, tmp_path):
    train(corpus, tmp_path, RUN, "--max-update 11 --gates-from", source)
    with pytest.raises(UserError, match=f"--gates-from is {source}"):
        train(corpus, tmp_path, RUN, "--max-update 20")
    resumed = train(corpus, tmp_path, RUN, "--max-update 20 --gates-from", source)
    toy.assert_same_weights(resumed.last, runs[source].last)
    assert torch.load(resumed.last)["task_state"]["fairseq_ext"]["format_version"] == 2


@pytest.mark.parametrize("source", ["language", "input"])
def test_fine_tuning_inherits_the_source_and_what_it_learned(runs, corpus, source, tmp_path):
    flags = (
        f"{PLUGIN} --criterion latent_depth_cross_entropy --lang-pairs en-es,nl-de --lr 0 "
        "--max-update 1 --commit-update 5 --target-layers 2 --gate-lr-scale 50"
    )
    tuned = train(corpus, tmp_path, flags, "--finetune-from-model", runs[source].last, sizes="")
    old, new = (open_model(each.last).gates["decoder"] for each in (runs[source], tuned))
    assert not new.is_committed
    assert_close(new.logits()[0], old.logits()[old.names.index("en-es")])
    if source == "input":
        summaries = torch.randn(3, 32)
        assert_close(new.router(summaries), old.router(summaries))
    else:
        assert new.logits()[1].abs().min() > 0 and new.logits()[1].abs().max() < 4


def test_the_target_holds_for_the_mean_over_the_training_sentences(runs, corpus):
    run = runs["input"]
    assert "each sentence chooses its own layers" in run.log
    assert {"gate_depth", "decoder_depth"} <= set(logged(run, "train_inner")[5])
    for depth, flags in ((2, ""), (3, "--depth 3")):
        found = depths(run.last, corpus, "--split train --lengths 3,4", flags).values()
        for each in found:
            assert each["all"]["mean_depth"] == pytest.approx(depth, abs=0.1)
            assert sum(group["sentences"] for group in each["by_length"]) == 100
    assert "en-es" in ok("depths", run.last, "--data", corpus).out


def test_a_model_that_routes_exports_only_whole(runs, corpus, tmp_path):
    model, out, pair = runs["input"].last, tmp_path / "export", ("en", "de")
    for flags in ("--pair en-es", "--format ctranslate2", "--keep-layers 0,1"):
        assert "each sentence chooses its own" in ext("export", model, flags, "--out", out).error
        assert not out.exists()
    assert "never trained at a mean depth of 3" in ok("export", model, "--depth 3 --out", out).log
    assert_close(scores(out, pair, corpus), scores(model, pair, corpus, depth=3))
    assert not torch.allclose(scores(out, pair, corpus), scores(model, pair, corpus))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--gates-from words", "one of table, language, input"),
        ("--gates-from language --gates-by target", "drop it or --gates-by target"),
        ("--gates-from language --arch deep_transformer", "needs --decoder-latent-layer or"),
        ("--gates-from language --soft-select", "needs --gates-from table"),
        ("--gates-from input --train-depths 2,4", "not --train-depths"),
        ("--gates-from input --arch deep_transformer --encoder-latent-layer", "decoder's layers"),
        ("--gates-from input --lca", "--lca cannot allocate"),
    ],
)
def test_conflicts_are_refused_before_training(corpus, tmp_path, flags, reason):
    with pytest.raises(UserError, match=reason):
        train(corpus, tmp_path, GATED, "--max-update 20", flags)
    assert not list(tmp_path.iterdir())


def test_a_language_model_has_only_the_table():
    with pytest.raises(UserError, match="only with translation"):
        toy.build(task="ext_language_modeling", gates_from="input")
