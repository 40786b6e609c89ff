"""prepare with a converted model's own vocabulary, and the script that shrinks such a model."""

import json
import shlex
import zipfile

import pytest
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset

from fairseq_ext.corpus.vocabulary.given import read_given
from fairseq_ext.data.subwords import CommandBpe
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import SPECIAL_SYMBOLS
from fairseq_ext.formats.dictionaries import dictionary_text, read_symbols
from fairseq_ext.pretrained.rows import their_symbols
from fairseq_ext.serving.text import TextRules
from fairseq_ext.text.languages import Pair
from tests import pretrained, toy
from tests.commands import ROOT, ext, ok, spawn
from tests.pretrained import CODES, MASKED

ODD = ["red  cat, 42 ☃ runs?", "▁red Ġdog x@@ y", "\uff46ive Жук"]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """The files are named with plain codes."""
    folder = toy.write_corpus(tmp_path_factory.mktemp("text"), [("valid", 5), ("train", 40)])
    for language in toy.WORDS:
        (folder / f"test.{language}").write_text("\n".join(ODD), encoding="utf-8")
    return folder


def stored_tokens(prefix, words):
    sentences = load_indexed_dataset(str(prefix))
    return [[words[n] for n in sentences[i][:-1]] for i in range(len(sentences))]


@pytest.mark.parametrize("family", ["m2m100", "nllb", "mbart50", "marian", "bart", *MASKED])
def test_a_data_bin_has_the_models_dictionary_and_its_tokens(family, models, text, tmp_path):
    original, converted = models(family)
    own, tokenizer = read_given(converted), pretrained.load(original)[1]
    pair = Pair(*CODES.get(family, ("eng_Latn", "eng_Latn"))[:2])
    wanted = f"--langs {pair.source}" if family in MASKED else f"--lang-pairs {pair}"
    assert not ok("prepare", text, wanted, "--subword-model", converted, "--out", tmp_path).log
    again = read_given(tmp_path)
    for name in ("source_words", "target_words", "subword_model", "target_subword_model"):
        assert getattr(again, name) == getattr(own, name)
    if family in ("m2m100", "nllb", "mbart50"):
        tokenizer.src_lang, tokenizer.tgt_lang = pair
    rules, symbols = TextRules(own), their_symbols(own, "encoder")
    for language, key, split in zip(
        pair, ("text", "text_target"), (rules.tokens, rules.target_tokens), strict=True
    ):
        rows = tokenizer(**{key: ODD}, add_special_tokens=False).input_ids
        expected = [[symbols[n] for n in row] for row in rows]
        prefix = tmp_path / ("test" if family in MASKED else f"test.{pair}.{language}")
        assert stored_tokens(prefix, own.source_words) == expected
        typed = [[t if t in symbols else "<unk>" for t in split(line, pair)] for line in ODD]
        assert typed == expected


def test_bytes_are_joined_into_one_line_of_text(models):
    own, pair = read_given(models("bart")[1]), Pair("en", "es")
    rules, line = TextRules(own), "Qué ☃ </s> x@@ y"
    assert rules.text(["<s>", *rules.tokens(f"{line}\n{line}\n", pair)], pair) == f"{line} {line}"
    for already_joined in (False, True):
        command = CommandBpe(own, already_joined)
        assert command.decode(command.encode(line)) == line


@pytest.mark.parametrize("family", ["m2m100", "nllb", "mbart50"])
def test_a_converted_vocabulary_grows_only_when_asked(family, models, tmp_path):
    (tmp_path / "train.en").write_text("red ☃ cat\n" * 60, encoding="utf-8")
    (tmp_path / "valid.en").write_text("dog\n")
    (tmp_path / "test.en").write_text("bird\n")
    converted, out = models(family)[1], tmp_path / "bin"
    command = "prepare", tmp_path / "train.en", "--langs en --subword-model", converted
    files = "--valid", tmp_path / "valid.en", "--test", tmp_path / "test.en", "--out", out
    assert "60 training tokens are outside" in ok(*command, *files).out
    assert "outside" not in ok(*command, *files, "--extend-vocabulary").out
    old, new = read_given(converted).source_words, read_given(out).source_words
    assert new[: len(old)] == old and all("☃" in word for word in new[len(old) :])


def test_languages_that_a_model_lacks_or_cannot_swap_are_named(models, text, tmp_path):
    def prepare(family, pairs, kind=1):
        model = models(family)[kind]
        return ext(
            "prepare", text, "--lang-pairs", pairs, "--subword-model", model, "--out", tmp_path
        )

    assert "takes it for spa_Latn" in prepare("nllb", "eng_Latn-es").log
    assert "takes it for es_XX" in prepare("mbart50", "en_XX-spa_Latn").log
    assert "en cannot be both" in prepare("marian", "en-es,es-en").error
    assert "fairseq-ext convert" in prepare("nllb", "en-es", kind=0).error
    assert prepare("mbart50", "en_XX-de_DE").error is None  # the files say de
    assert DataBin(tmp_path).raw_text("valid", Pair("en_XX", "de_DE"), "de_DE") == toy.lines(
        text / "valid.de"
    )
    assert Pair.parse("ar_AR-zh-Hans") == ("ar_AR", "zh_Hans")


def test_an_archive_from_manythings_serves_a_models_codes(models, text, tmp_path):
    rows = zip(toy.lines(text / "train.en"), toy.lines(text / "train.es"), strict=True)
    with zipfile.ZipFile(tmp_path / "spa-eng.zip", "w") as archive:
        archive.writestr("spa.txt", "".join(f"{a}\t{b}\tCC-BY 2.0\n" for a, b in rows))
    flags = "--lang-pairs eng_Latn-spa_Latn --subword-model", models("nllb")[1]
    run = ok("prepare", tmp_path, *flags, "--out", tmp_path / "bin")
    assert f"eng_Latn: {toy.lines(text / 'train.en')[0]}" in run.out


def test_a_model_with_bpe_codes_and_moses_prepares_its_own_tokens(tmp_path):
    (model := tmp_path / "model").mkdir()
    words = [*SPECIAL_SYMBOLS, "re@@", "d", "&apos;@@", "s", "."]
    for language in ("en", "es"):
        (model / f"dict.{language}.txt").write_text(dictionary_text(words))
        (tmp_path / f"test.{language}").write_text("red's.\n")
    merges = ["r e", "& a", "&a p", "&ap o", "&apo s", "&apos ;"]
    (model / "bpe.codes").write_text("\n".join(["#version: 0.2", *merges, ""]))
    moses = {"split_dashes": False, "escape": True}
    manifest = {"format_version": 1, "format": "fairseq", "pairs": ["en-es"], "moses": moses}
    (model / "export.json").write_text(json.dumps(manifest))
    command = "prepare", tmp_path, "--lang-pairs en-es --subword-model", model
    ok(*command, "--out", tmp_path / "bin")
    assert stored_tokens(tmp_path / "bin/test.en-es.en", words) == [words[4:]]
    assert "BPE codes" in ext(*command, "--trim-vocabulary --out", tmp_path / "bin").error


def test_a_dictionary_file_survives_odd_symbols(tmp_path):
    odd = ["a b", " ", "\r", "x\ny", "\u2028", "\x85", "#fairseq:overwrite", "b 1", "\t"]
    path = tmp_path / "dict.txt"
    path.write_text(dictionary_text([*SPECIAL_SYMBOLS, *odd]), encoding="utf-8")
    assert read_symbols(path) == [*SPECIAL_SYMBOLS, *odd]
    assert len(Dictionary.load(str(path))) == len(SPECIAL_SYMBOLS) + len(odd)


def test_the_script_takes_its_pairs_from_the_files_or_asks(text, tmp_path):
    script = ROOT / "scripts/shrink.sh"
    assert "name the language pairs" in spawn(script, "a/model", text).stderr
    for name in ("train.en-es.en", "train.en-es.es", "train.en-zh-Hans.tsv.gz"):
        (tmp_path / name).touch()
    printed = spawn(script, "a/model", tmp_path, "--dry-run", "--fp16", env={"TRIM": "no"}).stdout
    command = shlex.split(printed)
    assert command[:2] == ["fairseq-ext", "shrink"] and "en-es,en-zh-Hans" in command
    assert command[-1] == "--keep-vocabulary"
