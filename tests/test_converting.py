"""Models from Hugging Face and from stock fairseq score and translate as their originals do."""

import json
import pickle
import shutil

import pytest
import torch
import transformers

import fairseq_ext
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.pretrained.family import ACTIVATIONS
from fairseq_ext.pretrained.rows import their_symbols
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import open_subwords
from tests import pretrained, toy
from tests.commands import ext, fairseq, hypotheses, ok, train
from tests.pretrained import CODES, MASKED, TRANSLATORS

SOURCES = ["red cat sings here", "bird", "The blue dog,  42 ☃ runs?"]
TARGETS = ["rojo gato canta aquí", "ave", "azul perro corre"]


@pytest.mark.parametrize("family", TRANSLATORS)
def test_a_converted_model_has_the_ids_scores_and_text_of_its_original(family, models):
    original, converted = models(family)
    reference = pretrained.Reference(original, family)
    translator, pair = fairseq_ext.load(converted, "cpu", verbatim=True), Pair(*CODES[family][:2])
    description, engine = translator.engine.description, translator.engine
    splitter = open_subwords(description.subword_model)
    target_splitter = open_subwords(description.target_subword_model or description.subword_model)
    sources, targets = splitter.split_all(SOURCES), target_splitter.split_all(TARGETS)
    rows = {symbol: row for row, symbol in enumerate(their_symbols(description, "encoder"))}
    scores = engine.score(sources, targets, pair)
    texts = translator.translate(SOURCES, *pair, beam=1, max_len_b=12)
    for index, (source, target) in enumerate(zip(SOURCES, TARGETS, strict=True)):
        framed = [*description.source_opening(pair), *sources[index], "</s>"]
        assert [rows.get(token, rows["<unk>"]) for token in framed] == reference.ids(source)
        assert scores[index] == pytest.approx(reference.scores(source, target), abs=1e-4)
        assert texts[index] == reference.greedy(source, 12)
    assert len(set(texts)) > 1


@pytest.mark.parametrize("family", MASKED)
def test_a_converted_masked_model_predicts_as_its_original(family, models):
    original, converted = models(family)
    model, tokenizer = pretrained.load(original)
    batch = tokenizer(["red <mask> sings here", "<mask> dog"], padding=True, return_tensors="pt")
    ours = open_model(converted)
    assert ours.task.dictionary.index("<mask>") == tokenizer.mask_token_id
    real = batch.attention_mask.bool()
    # In fp32, rounding alone moves transformers' own logits by nearly 1e-4 on some processors.
    expected, actual = model.double()(**batch).logits, ours.model.double()(batch.input_ids)[0]
    torch.testing.assert_close(actual[real], expected[real], atol=1e-4, rtol=0)


@pytest.mark.parametrize("saved", ["shards", "bin", "half", "untied"])
def test_weights_are_read_however_they_were_saved(saved, tmp_path):
    folder = pretrained.build("bart", tmp_path / "bart", tie_word_embeddings=saved != "untied")
    model, _ = pretrained.load(folder)
    (folder / "model.safetensors").unlink()
    if saved == "bin":
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        (model.half() if saved == "half" else model).save_pretrained(folder, max_shard_size="90KB")
    ok("convert", folder, "--out", tmp_path / "ours")
    decoder = open_model(tmp_path / "ours").model.decoder
    assert torch.equal(decoder.output_projection.weight, model.lm_head.weight.float())
    assert torch.equal(
        decoder.layers[3].fc2.weight, model.model.decoder.layers[3].fc2.weight.float()
    )
    assert (decoder.output_projection.weight is decoder.embed_tokens.weight) == (saved != "untied")


class _Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def _edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_what_cannot_be_expressed_is_refused_with_every_reason(models, tmp_path):
    folder = shutil.copytree(models("roberta")[0], tmp_path / "odd")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    _edit_config(folder, hidden_act="mish", is_decoder=True, auto_map={"AutoConfig": "own.Config"})
    error = ext("convert", folder, "--out", tmp_path / "out").error
    assert all(reason in error for reason in ("mish", "is_decoder", "code of its own"))
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("kind", "its model_type is gpt2"),
        ("tokeniser", "tokeniser's files are missing"),
        ("cut", "cannot read the weights"),
        ("code", "cannot read the weights"),
        ("deeper", "it lacks 26 weights"),
        ("wider", "does not have the shape"),
    ],
)
def test_a_faulty_folder_gets_a_message(fault, message, models, tmp_path):
    folder = shutil.copytree(models("bart")[0], tmp_path / "bart")
    weights = folder / "model.safetensors"
    if fault == "tokeniser":
        for path in folder.glob("tokenizer*"):
            path.unlink()
    elif fault == "cut":
        weights.write_bytes(weights.read_bytes()[:9000])
    elif fault == "code":
        weights.unlink()
        (folder / "pytorch_model.bin").write_bytes(pickle.dumps(_Touches(tmp_path / "ran"), 2))
    else:
        changes = {"model_type": "gpt2"}, {"decoder_layers": 5}, {"encoder_ffn_dim": 50}
        _edit_config(folder, **changes[("kind", "deeper", "wider").index(fault)])
    assert message in ext("convert", folder, "--out", tmp_path / "out").error
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out").exists()


def test_the_check_against_the_original_can_fail(models, tmp_path, monkeypatch):
    original, _ = models("marian")  # the fixture converts it too, so it comes before the fault
    monkeypatch.setitem(ACTIVATIONS, "swish", "relu")
    error = ext("convert", original, "--out", tmp_path / "out").error
    assert "differs from its source" in error


def test_a_language_that_the_model_lacks_gets_its_nearest_code(models):
    error = ext("translate", models("nllb")[1], "-s eng_Latn -t es", stdin="red\n").error
    assert "did you mean spa_Latn?" in error


def test_each_transformers_class_of_a_family_exists():
    from fairseq_ext.pretrained.families import FAMILIES

    for family in FAMILIES.values():
        assert (
            getattr(transformers, family.model_class).config_class.model_type == family.model_type
        )


ONE_MODEL = "--task translation_multi_simple_epoch --lang-pairs en-es,en-de"
STOCK = {
    "one pair": "--task translation -s en -t es",
    "tags before": f"{ONE_MODEL} --encoder-langtok src --decoder-langtok --lang-tok-style mbart "
    "--langs fr,es,en,de",
    "tags in place": f"{ONE_MODEL} --encoder-langtok tgt --decoder-langtok "
    "--lang-tok-replacing-bos-eos",
    "shared stacks": "--task multilingual_translation --lang-pairs en-es,en-de --decoder-langtok",
}


@pytest.mark.parametrize("kind", STOCK)
def test_a_stock_checkpoint_translates_as_fairseq_does(kind, data, tmp_path):
    arch = "--arch transformer --share-all-embeddings"
    if kind == "shared stacks":
        arch = "--arch multilingual_transformer --share-encoders --share-decoders"
    run = train(data, tmp_path / "run", STOCK[kind], arch, "--max-update 12 --disable-validation")
    flags = STOCK[kind] + ("" if kind == "one pair" else " -s en -t es")
    stock = fairseq(
        "generate", data, "--path", run.last, flags, "--beam 1 --max-len-b 6 --num-workers 0",
        "--score-reference" * (kind == "one pair"),
    )  # fmt: skip
    ok("convert", run.last, "--out", tmp_path / "ours")
    translator, pair = fairseq_ext.load(tmp_path / "ours", "cpu"), Pair("en", "es")
    description = translator.engine.description
    sources = open_subwords(description.subword_model).split_all(
        toy.lines(data / "raw/test.en-es.en")
    )
    targets = [line.split() for line in hypotheses(stock, "H")]
    scores = translator.engine.score(sources, targets, pair)
    opening = len(description.target_opening(pair))
    for row, printed in zip(scores, hypotheses(stock, "P"), strict=True):
        bits = [float(each) for each in printed.split()][opening:]
        assert [score / 0.693147 for score in row] == pytest.approx(bits, abs=3e-4)


def test_a_stock_checkpoint_is_refused_with_every_reason(data, tmp_path):
    flags = (
        "--task multilingual_translation --lang-pairs en-es,en-de --arch multilingual_transformer"
    )
    run = train(
        data, tmp_path / "run", flags, "--cross-self-attention --max-update 1 --disable-validation"
    )
    error = ext("convert", run.last, "--out", tmp_path / "ours").error
    assert "several decoders" in error and "--cross-self-attention" in error
    assert "needs fairseq-ext convert" in ext("translate", run.last, stdin="red\n").error


def test_a_dictionary_that_repeats_the_special_symbols_converts(tmp_path):
    (data := tmp_path / "bin").mkdir()
    for language in ("en", "es"):
        entries = ["<unk> 1 #fairseq:overwrite", *(f"{word} 1" for word in toy.WORDS[language])]
        (data / f"dict.{language}.txt").write_text("\n".join(entries) + "\n", encoding="utf-8")
        for split in ("train", "valid"):
            (data / f"{split}.en-es.{language}").write_text(" ".join(toy.WORDS[language]), "utf-8")
    flags = "--arch transformer --dataset-impl raw --max-update 1 --disable-validation"
    run = train(data, tmp_path / "run", STOCK["one pair"], flags)
    ok("convert", run.last, "--out", tmp_path / "ours")
    assert open_model(tmp_path / "ours").task.source_dictionary.index("red") == 5
