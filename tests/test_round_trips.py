"""Models stored in 16 bits, and our own exports to transformers, convert to the same model."""

import shutil

import pytest
import torch
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.formats.exported import CHECKPOINT, MANIFEST
from fairseq_ext.text.languages import Pair
from tests import pretrained
from tests.commands import PLUGIN, ext, ok, train
from tests.pretrained import CODES, MASKED, QUIET, TRANSLATORS

SOURCES, TARGETS = ["red cat sings here", "blue dog  runs?"], ["rojo gato canta", "azul perro"]
BRIEFLY = "--max-update 2 --disable-validation"


def scores(model, pair):
    found = fairseq_ext.load(model, "cpu").score(SOURCES, TARGETS, *pair)
    return [score for each in found for score in each.log_probs]


def texts(model, pair):
    return fairseq_ext.load(model, "cpu").translate(SOURCES, *pair, beam=1, max_len_b=6)


def assert_converts_back(export, like, pair, out):
    ok("convert", export, "--out", out)
    assert scores(out, pair) == pytest.approx(scores(like, pair), abs=1e-4)
    assert texts(out, pair) == texts(like, pair)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("family", [*TRANSLATORS, MASKED[0]])
def test_a_model_in_16_bits_converts_without_loss(family, dtype, models, tmp_path):
    folder, out = shutil.copytree(models(family)[0], tmp_path / "narrow"), tmp_path / "out"
    pretrained.load(folder)[0].to(dtype).save_pretrained(folder)
    ok("convert", folder, "--out", out)
    assert Checkpoint(out / CHECKPOINT).weights["encoder.embed_tokens.weight"].dtype == dtype
    wide = shutil.copytree(folder, tmp_path / "wide")
    pretrained.load(folder)[0].float().save_pretrained(wide)
    if family in MASKED:
        tokens = torch.tensor([[0, 9, 30, 2]])
        expected = pretrained.load(wide)[0](tokens).logits
        assert_close(open_model(out).model(tokens)[0], expected, atol=1e-3, rtol=0)
        return
    reference = pretrained.Reference(wide, family)
    expected = [s for both in zip(SOURCES, TARGETS, strict=True) for s in reference.scores(*both)]
    assert scores(out, CODES[family][:2]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", ["marian", "nllb", "m2m100"])
def test_our_float16_export_loads(family, models, tmp_path):
    model, pair = models(family, QUIET)[1], CODES[family][:2]
    ok("export", model, "--format huggingface --dtype float16 --out", tmp_path / "half")
    assert scores(tmp_path / "half", pair) == pytest.approx(scores(model, pair), abs=0.02)


@pytest.mark.parametrize("family", TRANSLATORS)
def test_a_trimmed_export_converts_back(family, models, data_for, tmp_path):
    for kind in ("huggingface", "fairseq"):
        flags = "--depth 2 --trim-vocabulary", data_for(family), "--format", kind
        ok("export", models(family)[1], *flags, "--out", tmp_path / kind)
    pair = CODES[family][:2]
    assert_converts_back(tmp_path / "huggingface", tmp_path / "fairseq", pair, tmp_path / "back")


@pytest.mark.parametrize("family", ["m2m100", "nllb", "marian-tagged", "bart"])
def test_a_model_that_learned_a_tag_converts_back(family, models, tmp_path):
    pair, model = Pair(CODES[family][0], "xx"), models(family)[1]
    (raw := tmp_path / "raw").mkdir()
    for count, split in enumerate(("train", "valid", "test"), 1):
        for code, word in zip((*pair, "yy"), ("red ", "azul ", "gato "), strict=True):
            (raw / f"{split}.{code}").write_text(word * count + "\n")
    pairs = f"--lang-pairs {pair},{pair.source}-yy"
    ok("prepare", raw, pairs, "--subword-model", model, "--out", tmp_path / "bin")
    flags = PLUGIN, BRIEFLY, "--finetune-from-model", model
    tuned = train(tmp_path / "bin", tmp_path / "run", *flags, sizes="").last
    ok("export", tuned, "--format huggingface --out", export := tmp_path / "export")
    assert_converts_back(export, tuned, pair, tmp_path / "back")
    if family == "m2m100":  # whose own tokeniser has no room for a new tag
        (export / MANIFEST).unlink()
        assert MANIFEST in ext("convert", export, "--out", tmp_path / "back").error


def test_each_pair_of_our_own_model_converts_back(learned, tmp_path):
    ok("export", learned.best, "--format huggingface --out", export := tmp_path / "export")
    assert str(export / "en-de") in ext("convert", export, "--out", tmp_path / "back").error
    for pair in (Pair("en", "es"), Pair("en", "de")):
        assert_converts_back(export / str(pair), learned.best, pair, tmp_path / "back")
        assert fairseq_ext.load(tmp_path / "back", "cpu").pairs == [str(pair)]
    alone = shutil.copytree(export / "en-es", tmp_path / "alone")
    assert_converts_back(alone, learned.best, Pair("en", "es"), tmp_path / "back")


def test_our_own_trimmed_model_converts_back(learned, data, tmp_path):
    for kind in ("huggingface", "fairseq"):
        flags = "--pair en-de --trim-vocabulary", data, "--format", kind
        ok("export", learned.best, *flags, "--out", tmp_path / kind)
    pair = Pair("en", "de")
    assert_converts_back(tmp_path / "huggingface", tmp_path / "fairseq", pair, tmp_path / "back")


def test_a_stock_model_with_tags_converts_back(data, tmp_path):
    flags = (
        "--task translation_multi_simple_epoch --lang-pairs en-es,en-de --arch transformer "
        "--encoder-langtok src --decoder-langtok --share-all-embeddings"
    )
    run, model = train(data, tmp_path / "run", flags, BRIEFLY), tmp_path / "ours"
    ok("convert", run.last, "--out", model)
    ok("export", model, "--format huggingface --out", tmp_path / "export")
    assert_converts_back(tmp_path / "export", model, Pair("en", "de"), tmp_path / "back")


@pytest.mark.parametrize(
    "flags",
    [
        "--post-norm",
        "--post-norm --share-all-embeddings",
        "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding",
        "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --post-norm",
    ],
)
def test_each_network_of_ours_converts_back_and_loads(flags, data, tmp_path):
    own = "--arch deep_transformer --lang-pairs en-es"
    model, pair = train(data, tmp_path / "run", PLUGIN, own, BRIEFLY, flags).last, Pair("en", "es")
    ok("export", model, "--format huggingface --out", export := tmp_path / "export")
    assert_converts_back(export, model, pair, tmp_path / "back")
    ok("export", model, "--format huggingface --dtype float16 --out", export)
    assert scores(export, pair) == pytest.approx(scores(model, pair), abs=0.02)
