"""T5 and its kin come in, are tuned and cut, and go out again, and compute as their originals."""

import json
import shutil
from itertools import chain

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.t5.modeling_t5 import T5Attention

import fairseq_ext
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.errors import UserError
from fairseq_ext.generation.openings import without_openings
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.positions import POSITIONS
from fairseq_ext.surgery.units import keep_units
from fairseq_ext.text.framing import usual_prefix
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import open_subwords
from tests import pretrained
from tests.cards import card_program
from tests.commands import PLUGIN, ext, fairseq, hypotheses, logged, ok, train
from tests.pretrained import QUIET, T5_KINDS, Reference

SOURCES = ["red cat sings here", "bird", "The blue dog, 42 runs? " * 2]
TARGETS = ["rojo gato canta aquí", "ave", "azul perro corre " * 6]
EN_ES = Pair("en", "es")


def scores_of(folder):
    engine = fairseq_ext.load(folder, "cpu").engine
    split = open_subwords(engine.description.subword_model).split_all
    return list(chain(*engine.score(split(SOURCES), split(TARGETS), EN_ES)))


def reference_scores(folder, family):
    return list(chain(*map(Reference(folder, family).scores, SOURCES, TARGETS)))


def tune(data, model, folder, *flags):
    return train(data, folder, PLUGIN, "--finetune-from-model", model, *flags, sizes="")


@given(st.integers(2, 40), st.integers(0, 100), st.sampled_from(["relative", "past"]))
def test_distances_fall_into_the_buckets_of_transformers(half, beyond, kind):
    buckets, farthest = 2 * half, 2 * half + beyond
    sizes = dict.fromkeys(("words", "layers", "width", "heads", "head_width", "ffn_width"), 1)
    config = StackConfig(**sizes, relative_buckets=buckets, relative_distance=farthest)
    positions, keys = POSITIONS[kind](config), range(2 * farthest + 9)
    positions.weight.data = torch.arange(float(buckets))[:, None]
    found = positions.bias_attention(torch.zeros(()), [farthest + 4], keys).flatten()
    offsets = torch.tensor(keys) - farthest - 4
    expected = T5Attention._relative_position_bucket(offsets, kind == "relative", buckets, farthest)
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("family", T5_KINDS)
def test_a_converted_model_scores_and_translates_as_its_original(family, models):
    original, converted = models(family, QUIET)
    assert scores_of(converted) == pytest.approx(reference_scores(original, family), abs=1e-4)
    reference, translator = (
        Reference(original, family),
        fairseq_ext.load(converted, "cpu", verbatim=True),
    )
    texts = translator.translate(SOURCES, *EN_ES, beam=1, min_len=1, max_len_b=12)
    assert texts == [reference.greedy(source, 12) for source in SOURCES]
    assert any(texts)
    model = translator.engine.model
    assert model.encoder.embed_tokens is model.decoder.embed_tokens


def test_a_task_brings_its_own_prefix_and_search(models):
    original, converted = models("t5")
    model, tokenizer = pretrained.load(original)
    task = dict(model.config.task_specific_params["translation_en_to_de"])
    inputs = tokenizer([task["prefix"] + s for s in SOURCES], padding=True, return_tensors="pt")
    del task["prefix"]
    outputs = model.generate(**inputs, **task, suppress_tokens=[0])
    translator = fairseq_ext.load(converted, "cpu", verbatim=True)
    assert translator.engine.description.search["beam"] == 4
    expected = [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)]
    found = translator.translate(SOURCES, "en", "de")
    assert [text.replace("<unk>", "") for text in found] == expected


def test_languages_that_a_model_cannot_be_told_are_refused(models):
    first, flan = (fairseq_ext.load(models(family, QUIET)[1], "cpu") for family in T5_KINDS[:2])
    with pytest.raises(UserError, match=r"its pairs are en-.., en-..$"):
        first.translate("bird", "en", "it")
    with pytest.raises(UserError, match="qqq is no known code"):
        flan.translate("bird", "en", "qqq")
    with pytest.raises(UserError, match="name the source and the target"):
        flan.translate("bird", target="it")


def test_a_prefix_names_languages_in_english_and_tells_varieties_apart():
    assert usual_prefix(Pair("deu_Latn", "pt_br")) == "translate German to Portuguese: "
    both = usual_prefix(Pair("qqq", "zh_TW"), ["zh", "zh_TW"])
    assert both == "translate qqq to Chinese (zh_TW): "


@pytest.mark.parametrize("is_left_padded", [True, False])
def test_prefixes_of_unequal_length_leave_one_batch(is_left_padded, models):
    description = open_model(models("t5")[1]).description
    pairs, texts = ["en-es", "en-de", "en-es"], [[7, 2], [8, 9, 9, 2], [2]]
    lengths = [len(description.source_opening(Pair.parse(pair))) for pair in pairs]
    assert len(set(lengths)) == 2

    def padded(rows):
        side, rows = "left" if is_left_padded else "right", list(map(torch.tensor, rows))
        return torch.nn.utils.rnn.pad_sequence(rows, True, 1, padding_side=side)

    tokens = padded([[5] * length + text for length, text in zip(lengths, texts, strict=True)])
    inputs = {"src_tokens": tokens, "src_lengths": (tokens != 1).sum(1)}
    batch = {"net_input": inputs, "pairs": pairs, "origin": None, "target": None}
    bare = without_openings(batch, description)["net_input"]
    assert torch.equal(bare["src_tokens"], padded(texts))
    assert bare["src_lengths"].tolist() == [2, 4, 1]


@pytest.mark.parametrize("kind", ["ctranslate2", "huggingface"])
@pytest.mark.parametrize("family", T5_KINDS)
def test_an_export_and_its_card_equal_the_original(family, kind, models, tmp_path, monkeypatch):
    (original, converted), out = models(family, QUIET), tmp_path / "out"
    ok("export", converted, f"--pair en-es --format {kind} --out", out)
    expected = pytest.approx(reference_scores(original, family), abs=1e-3)
    assert scores_of(out) == expected
    if kind == "huggingface":
        assert reference_scores(out, family) == expected
        is_tied = json.loads((out / "config.json").read_text())["tie_word_embeddings"]
        assert is_tied == (family == "t5")
    translate = card_program(out, monkeypatch)["translate"]
    assert translate(SOURCES[0]) == fairseq_ext.load(out, "cpu", verbatim=True).translate(
        SOURCES[0]
    )


@pytest.mark.parametrize("stack", ["--keep-layers", "--keep-encoder-layers"])
def test_transformers_searches_with_stacks_of_unequal_depth(stack, models, tmp_path, monkeypatch):
    out = tmp_path / "out"
    ok("export", models("t5", QUIET)[1], stack, "1,3 --pair en-es --format huggingface --out", out)
    translate = card_program(out, monkeypatch)["translate"]
    assert list(map(translate, SOURCES)) == fairseq_ext.load(out, "cpu", verbatim=True).translate(
        SOURCES
    )


@pytest.mark.parametrize("family", ["t5", "madlad"])
def test_positions_outlive_the_first_layer_and_a_trimmed_vocabulary(
    family, models, data_for, tmp_path
):
    converted, found = models(family, QUIET)[1], {}
    cuts = "--pair en-es --keep-layers 1,3 --keep-encoder-layers 1 --trim-vocabulary"
    for kind in ("fairseq", "ctranslate2", "huggingface"):
        ok("export", converted, cuts, data_for(family), "--format", kind, "--out", tmp_path / kind)
        found[kind] = scores_of(tmp_path / kind)
    whole, cut = open_model(converted), open_model(tmp_path / "fairseq")
    assert len(cut.description.target_words) < len(whole.description.target_words)
    assert cut.description.source_opening(EN_ES) == whole.description.source_opening(EN_ES)
    assert torch.equal(*(each.model.decoder.embed_positions.weight for each in (whole, cut)))
    assert found["ctranslate2"] == pytest.approx(found["fairseq"], abs=1e-3)
    assert found["huggingface"] == pytest.approx(found["fairseq"], abs=1e-3)
    int8 = "--format ctranslate2 --quantize int8 --out"
    ok("export", converted, cuts, data_for(family), int8, tmp_path / "int8")
    assert scores_of(tmp_path / "int8") == pytest.approx(found["fairseq"], abs=0.5)


@pytest.mark.parametrize("family", ["t5", "flan-t5", "madlad"])
def test_fine_tuning_with_gates_and_lca_gives_a_model_that_transformers_takes(
    family, models, data_for, tmp_path
):
    converted, data = models(family, QUIET)[1], data_for(family, "--trim-vocabulary")
    flags = "--max-epoch 2 --decoder-latent-layer --criterion latent_depth_cross_entropy --lca"
    bleu = """--eval-bleu --eval-bleu-args '{"max_len_b": 5}'"""
    run = tune(data, converted, tmp_path / "run", flags, bleu)
    losses = [float(each["valid_nll_loss"]) for each in logged(run, "valid")]
    assert losses[-1] < losses[0]
    before, after = (open_model(each).model.encoder for each in (converted, run.last))
    assert not torch.equal(before.embed_positions.weight, after.embed_positions.weight)
    ok("export", run.last, "--pair en-es --format huggingface --out", tmp_path / "out")
    assert scores_of(tmp_path / "out") == pytest.approx(scores_of(run.last), abs=1e-3)


def test_fairseqs_commands_hide_the_prefix(models, data_for):
    model, data = models("t5", QUIET)[1] / "model.pt", data_for("t5")
    for flag in ("--max-len-b 4", "--score-reference"):
        run = fairseq("generate", data, PLUGIN, "-s en -t es --path", model, flag)
        sources = hypotheses(run, "S")
        assert sources and not any(":" in source for source in sources)


def test_a_pruned_head_takes_its_positions_with_it(models):
    cut, muted = (open_model(models("flan-t5", QUIET)[1]).model.eval() for _ in range(2))
    kept = {"encoder.layers.0": [1, 2], "decoder.layers.0": [2], "decoder.layers.1": [0, 2]}
    keep_units(cut, {f"{layer}.self_attn": torch.tensor(heads) for layer, heads in kept.items()})
    keep_units(cut, {"decoder.layers.2.ffn": torch.arange(5, 48)})
    for layer, heads in kept.items():
        matrix = muted.get_parameter(f"{layer}.self_attn.out_proj.weight").data
        matrix.view(32, 3, -1)[:, sorted({0, 1, 2} - set(heads))] = 0
    muted.decoder.layers[2].fc2.weight.data[:, :5] = 0
    tokens = torch.arange(4, 24).view(2, 10)
    torch.testing.assert_close(*(model(tokens, None, tokens)[0] for model in (cut, muted)))


def test_a_run_prunes_units_for_ctranslate2(models, data_for, tmp_path):
    converted, flags = models("flan-t5", QUIET)[1], "--prune-by-lca --prune-window 1 --prune-cuts 1"
    plan = "--max-update 4 --prune-start-update 1 --prune-end-update 3 --prune-ffn 0.5"
    run = tune(data_for("flan-t5"), converted, tmp_path / "run", flags, plan, "--prune-layout even")
    assert open_model(run.last).model.decoder.layers[0].fc1_linear.out_features < 48
    ok("export", run.last, "--pair en-es --format ctranslate2 --out", tmp_path / "out")
    assert scores_of(tmp_path / "out") == pytest.approx(scores_of(run.last), abs=1e-3)


def test_a_start_outside_the_vocabulary_is_refused(models, tmp_path):
    folder = shutil.copytree(models("t5")[0], tmp_path / "t5")
    config = json.loads((folder / "config.json").read_text()) | {"decoder_start_token_id": None}
    (folder / "config.json").write_text(json.dumps(config))
    assert "decoder_start_token_id" in ext("convert", folder, "--out", tmp_path / "out").error


@pytest.mark.parametrize("family", ["t5", "madlad"])
def test_a_new_language_with_new_characters_goes_out_to_transformers(family, models, tmp_path):
    converted, raw, data = models(family, QUIET)[1], tmp_path / "raw", tmp_path / "data"
    raw.mkdir()
    for split, count in (("train", 30), ("valid", 3)):
        (raw / f"{split}.en").write_text("".join(f"red cat {split} {n}\n" for n in range(count)))
        (raw / f"{split}.el").write_text("".join(f"γάτα {split} {n}\n" for n in range(count)))
    flags = "--lang-pairs en-el --extend-vocabulary --subword-model"
    ok("prepare", raw, flags, converted, "--out", data)
    run = tune(data, converted, tmp_path / "run", "--max-update 1")
    ok("export", run.last, "--format huggingface --out", tmp_path / "out")
    _, tokenizer = pretrained.load(tmp_path / "out")
    assert tokenizer.unk_token_id not in tokenizer("γάτα").input_ids
    asked = "translate English to Greek: " if family == "t5" else "__el__ "
    assert asked in (tmp_path / "out" / "README.md").read_text()


def test_the_parts_serve_a_model_of_ones_own(data, tmp_path):
    parts = "--relative-buckets 8 --norm-type rmsnorm --ffn-glu --head-width 24 --scale-output"
    run = train(data, tmp_path, PLUGIN, "--arch deep_transformer --max-update 2", parts)
    ok("export", run.last, "--pair en-es --format ctranslate2 --out", tmp_path / "out")
    assert scores_of(tmp_path / "out") == pytest.approx(scores_of(run.last), abs=1e-3)
    error = ext("export", run.last, "--format huggingface --out", tmp_path / "other").error
    assert all(flag in error for flag in ("--relative-buckets", "--norm-type", "--ffn-glu"))


def test_the_original_teaches_a_trimmed_student(models, data_for, tmp_path):
    converted, data = models("t5", QUIET)[1], data_for("t5", "--trim-vocabulary")
    flags = "--max-epoch 2 --criterion distillation_cross_entropy --teacher"
    first, last = logged(tune(data, converted, tmp_path, flags, converted), "valid")
    assert float(last["valid_loss"]) < float(first["valid_loss"])
