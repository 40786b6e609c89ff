"""Sampling, limits, n-gram blocking, ensembles, scoring and number types, on both engines."""

import shutil
from collections import Counter
from math import exp, inf, log
from types import SimpleNamespace

import pytest
import torch

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import ext, ok
from tests.test_export import saved
from tests.test_search import build

LINES = ["w3 w4 w5 w9 w1 w1", "w7", "", "w8 w2"]
BOTH = pytest.mark.parametrize("kind", ["torch", "ctranslate2"])


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    first = build(pairs="en-de", max_target_positions=16)
    other = toy.build("deep_transformer", "en-de", noise=0.3)
    found = {"torch": folder / "a.pt", "other": folder / "b.pt"}
    with torch.no_grad():  # so that no output holds <s>, which is not part of any text
        for trained, name in ((first, "torch"), (other, "other")):
            norm = trained.model.decoder.layer_norm
            norm.weight[0], norm.bias[0] = 0, 1
            trained.model.decoder.output_projection.weight[:2, 0] = -50
            saved(trained, found[name])
    ok("export", found["torch"], "--format ctranslate2 --out", folder / "ct2")
    return found | {"ctranslate2": folder / "ct2"}


@pytest.fixture
def model(paths, kind):
    return fairseq_ext.load(paths[kind], "cpu")


def lengths(texts):
    return [len(text.split()) for text in texts]


@BOTH
def test_limits_depend_on_each_source_alone(model):
    assert lengths(model.translate(LINES, min_len=9, max_len_b=9)) == [9, 9, 0, 9]
    limited = model.translate(LINES, max_len_a=0.5, max_len_b=1)
    assert all(a <= b for a, b in zip(lengths(limited), [4, 1, 0, 2], strict=True))
    assert limited != model.translate(LINES)
    assert limited == [model.translate(line, max_len_a=0.5, max_len_b=1) for line in LINES]
    with pytest.raises(UserError, match="--min-len 16 is above this model's 15 tokens"):
        model.translate(LINES, min_len=16)


@BOTH
@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 3}, {"sampling": True, "seed": 1}])
def test_blocked_words_never_repeat(model, options):
    def repeats(**more):
        texts = model.translate(LINES, min_len=12, **options, **more)
        return any(len(set(text.split())) < len(text.split()) for text in texts)

    assert repeats() and not repeats(no_repeat_ngram_size=1)


@BOTH
def test_a_seed_repeats_the_samples_and_leaves_torchs_numbers_alone(model):
    def draw(seed):
        return list(model.stream(LINES, sampling=True, nbest=4, temperature=2, seed=seed))

    state, first = torch.get_rng_state(), draw(7)
    assert list(map(len, first)) == [4, 4, 1, 4] and len(set(first[0])) > 1
    assert draw(8) != first == draw(7)
    assert draw(None) != draw(None)
    assert torch.equal(state, torch.get_rng_state())
    for cut in ({"sampling_topk": 1}, {"sampling_topp": 1e-6}):
        assert model.translate(LINES, sampling=True, **cut) == model.translate(LINES, beam=1)


@BOTH
def test_samples_come_as_often_as_their_tempered_probabilities_say(model):
    words = ["<unk>", *(f"w{index}" for index in range(20))]
    firsts = [each.log_probs[0] for each in model.score(["w7"] * 21, words)]
    best = sorted(zip(firsts, words, strict=True), reverse=True)[:3]
    options = {"sampling": True, "sampling_topk": 3, "temperature": 2, "max_len_b": 1, "seed": 1}
    (samples,) = model.stream("w7", nbest=2000, **options)
    counts = Counter(sample.text for sample in samples)
    assert set(counts) == {word for _, word in best}
    for log_prob, word in best[1:]:
        expected = exp((log_prob - best[0][0]) / 2)
        assert counts[word] / counts[best[0][1]] == pytest.approx(expected, rel=0.25)


@BOTH
@pytest.mark.parametrize(
    "options", [{"beam": 1}, {"sampling": True, "temperature": 3, "seed": 1, "min_len": 0}]
)
def test_a_translation_scores_as_decoding_scored_it(model, options):
    found = [best for (best,) in model.stream(LINES, length_penalty=0.5, **options)]
    scored = model.score(LINES, [each.text for each in found], length_penalty=0.5)
    assert [each.score for each in scored] == pytest.approx([f.score for f in found], abs=1e-4)
    assert [each.tokens for each in scored] == [[*f.text.split(), "</s>"] for f in found]


@BOTH
def test_scoring_copes_with_blank_long_and_missing_lines(model, caplog):
    blank, empty, long = model.score(["", "w1", "w1"], ["w2", "", "w2 " * 16])
    assert blank.score == -inf and empty.tokens == ["</s>"] and -inf < empty.score < 0
    assert long.log_probs == pytest.approx(model.score("w1", "w2 " * 15).log_probs[:-1], abs=1e-4)
    assert "translation 3 is too long" in caplog.text
    with pytest.raises(UserError, match="the translations end after 1"):
        model.score(["w1", "w2"], ["w3"])
    with pytest.raises(UserError, match="the translations end after 1"):
        model.score(["w1", "", "w2"], ["w3"])
    assert model.score(["w1"], ["w3", "", " "]) == model.score(["w1"], ["w3"])


def test_the_command_scores_alike_on_both_engines(paths, tmp_path):
    (given := tmp_path / "given").write_text("w1 w2\nw3\n\nw4 w4 w4\n")
    expected = fairseq_ext.load(paths["torch"]).score(LINES, toy.lines(given))
    for kind in ("torch", "ctranslate2"):
        run = ok("translate", paths[kind], "--score-reference", given, stdin="\n".join(LINES))
        numbers, scores, texts = zip(*(r.split("\t") for r in run.out.splitlines()), strict=True)
        assert numbers == ("1", "2", "3", "4") and list(texts) == toy.lines(given)
        assert list(map(float, scores)) == pytest.approx([e.score for e in expected], abs=2e-4)


@BOTH
def test_the_command_samples_as_python_does(paths, kind, model):
    flags = "--sampling --sampling-topk 9 --sampling-topp 0.9 --temperature 2 --seed 3 --nbest 2"
    run = ok("translate", paths[kind], flags, "--max-len-b 6 --min-len 2", stdin=LINES[0])
    options = {"sampling_topk": 9, "sampling_topp": 0.9, "temperature": 2, "seed": 3, "nbest": 2}
    (expected,) = model.stream(LINES[0], sampling=True, max_len_b=6, min_len=2, **options)
    assert [row.split("\t")[2] for row in run.out.splitlines()] == [e.text for e in expected]


def test_an_ensemble_averages_its_members_probabilities(paths):
    members = paths["torch"], paths["other"]
    together = fairseq_ext.load(members)
    (best,), *_ = together.stream(LINES[0], beam=3)
    scored = together.score(LINES[0], best.text)
    alone = [fairseq_ext.load(path).score(LINES[0], best.text).log_probs for path in members]
    mean = [log((exp(a) + exp(b)) / 2) for a, b in zip(*alone, strict=True)]
    assert scored.log_probs == pytest.approx(mean, abs=1e-4)
    assert best.score == pytest.approx(scored.score, abs=1e-4)
    joined = ":".join(map(str, members))
    assert ok("translate", joined, "--beam 3", stdin=LINES[0]).out == best.text + "\n"
    assert together.engine.footprint(Pair("en", "de")).depths["encoder"] == 6


def test_members_may_mark_their_languages_differently_but_must_know_the_pair(paths, tmp_path):
    marked = saved(toy.build(pairs="en-de,en-es"), tmp_path / "marked.pt")
    for members in ((marked, paths["other"]), (paths["other"], marked)):
        together = fairseq_ext.load(members)
        (found,) = together.stream("w1", target="de", min_len=3, max_len_b=3, nbest=5)
        text, score = next(each for each in found if len(each.text.split()) == 3)  # without <s>
        assert together.score("w1", text, target="de").score == pytest.approx(score, abs=1e-4)
    with pytest.raises(UserError, match="does not know en-es"):
        fairseq_ext.load([marked, paths["other"]]).translate("w1", target="es")


@pytest.mark.parametrize("dtype", ["bf16", torch.float16])
def test_half_precision_scores_nearly_alike_with_the_same_gates(paths, dtype):
    full, half = (fairseq_ext.load(paths["torch"], dtype=each) for each in (None, dtype))
    assert half.engine.model.decoder.embed_tokens.weight.element_size() == 2
    logits = (gates_of(each.engine.model)["decoder"].logits() for each in (full, half))
    assert torch.equal(*logits)
    ((best,),) = half.stream(LINES[0], beam=2)
    assert best.score == pytest.approx(full.score(LINES[0], best.text).score, abs=0.1)


def test_ctranslate2_computes_in_the_type_that_is_asked_for(paths):
    engine = fairseq_ext.load(paths["ctranslate2"], "cpu", dtype="int8").engine
    assert engine._translator(Pair("en", "de")).compute_type.startswith("int8")


def test_ctranslate2_leaves_a_gpu_whose_libraries_are_missing(paths, monkeypatch, caplog):
    import ctranslate2

    real, asked = ctranslate2.Translator, []

    def fail(*_):
        raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    def translator(folder, device, **options):
        asked.append((device, options["device_index"]))
        return real(folder, device) if device == "cpu" else SimpleNamespace(score_batch=fail)

    monkeypatch.setattr(ctranslate2, "Translator", translator)
    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 2)
    monkeypatch.setattr(ctranslate2, "get_supported_compute_types", lambda *_: {"float32"})
    assert fairseq_ext.load(paths["ctranslate2"]).translate("w1")
    assert "libcublas" in caplog.text and "using the CPU" in caplog.text
    with pytest.raises(UserError, match="on cuda:1: Library libcublas"):
        fairseq_ext.load(paths["ctranslate2"], "cuda:1").translate("w1")
    assert asked == [("cuda", 0), ("cpu", 0), ("cuda", 1)]
    with pytest.raises(UserError, match="no cuda:2 here, only cuda:0, cuda:1"):
        fairseq_ext.load(paths["ctranslate2"], "cuda:2")


def test_a_vocabulary_map_confines_the_output(paths, tmp_path):
    folder = shutil.copytree(paths["ctranslate2"], tmp_path / "mapped")
    (folder / "vmap.txt").write_text("\tw11\nw7\tw12 w13\n")
    text = fairseq_ext.load(folder).translate("w7", min_len=3)
    assert set(text.split()) <= {"w11", "w12", "w13", "<unk>"}
    assert text != fairseq_ext.load(paths["ctranslate2"]).translate("w7", min_len=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{torch} --temperature 2 --sampling-topk 3", "--sampling-topk needs --sampling"),
        ("{torch} --sampling --beam 4", "has no beam"),
        ("{torch} --sampling --sampling-topp 1.5", "--sampling-topp must be above 0 and at most 1"),
        ("{torch} --sampling --temperature nan", "--temperature must be above 0"),
        ("{torch} --sampling --seed -1", "--seed must be at least 0"),
        ("{torch} --min-len 9 --max-len-b 3", "--min-len 9 is above --max-len-b 3"),
        ("{torch} --score-reference {other} --beam 2", "takes no --beam"),
        ("{torch} --score-reference nowhere", "--score-reference: there is no file"),
        ("{torch} --device cuda:x", "cpu, cuda or cuda:N"),
        ("{torch} --device cuda:99", "torch finds no"),
        ("{torch} --dtype double", "--dtype is one of"),
        ("{torch} --dtype int8", "needs a model of export --format ctranslate2"),
        ("{ctranslate2} --device cpu --dtype float16", "--dtype there is one of"),
        ("{torch}:{ctranslate2}", "cannot join an ensemble"),
        ("{torch}:nowhere", "no checkpoint at nowhere"),
    ],
)
def test_mistakes_are_named(paths, arguments, message):
    assert message in ext("translate", arguments.format(**paths), stdin="w1").error
