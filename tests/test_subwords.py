"""prepare --subword-model, and what SentencePiece learns from."""

import random

import pytest
from fairseq.data import Dictionary

from fairseq_ext.text.subwords import Subwords
from tests import toy
from tests.commands import GATED, PLUGIN, ext, fairseq, hypotheses, ok, train

RUSSIAN = "красный зелёный синий кот пёс птица бежит поёт спит здесь".split()
TO_RUSSIAN = dict(zip(toy.WORDS["en"], RUSSIAN, strict=True))


def in_russian(line):
    return " ".join(TO_RUSSIAN[word] for word in line.split())


def write(folder, files):
    folder.mkdir()
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def with_russian(raw, tmp_path_factory):
    files = {path.name: toy.lines(path) for path in raw.iterdir()}
    for split in ("train", "valid", "test"):
        files[f"{split}.ru"] = list(map(in_russian, files[f"{split}.en"]))
    return write(tmp_path_factory.mktemp("russian") / "raw", files)


def symbols(folder):
    return Dictionary.load(str(folder / "dict.en.txt")).symbols


def subwords(folder):
    return Subwords((folder / "sentencepiece.model").read_bytes())


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_new_script_gets_whole_words_and_old_text_is_cut_as_before(kind, with_russian, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    ok("prepare", with_russian, f"--lang-pairs en-es --subword-type {kind} --out", old)
    run = ok("prepare", with_russian, "--lang-pairs en-ru --subword-model", old, "--out", new)
    added = len(symbols(new)) - len(symbols(old))
    assert f"Extended the vocabulary by {added} subwords" in run.out
    assert symbols(new)[:-added] == symbols(old)
    before, after = subwords(old), subwords(new)
    assert after.split("кот бежит здесь") == ["▁кот", "▁бежит", "▁здесь"]
    rng = random.Random(0)
    for text in ("".join(rng.choices("red gato aquí sings", k=30)) for _ in range(200)):
        assert after.processor.encode(text) == before.processor.encode(text)


def test_a_few_new_letters_are_added_unless_the_vocabulary_is_kept(raw, data, tmp_path):
    flags = ("--lang-pairs en-nl --out", tmp_path / "bin", "--subword-model", data)
    assert "outside the vocabulary" not in ok("prepare", raw, *flags).out
    assert "w" in set(symbols(tmp_path / "bin")) - set(symbols(data))
    printed = ok("prepare", raw, *flags, "--keep-vocabulary").out
    assert "would teach <unk>" in printed and "w (U+0077)" in printed
    assert symbols(tmp_path / "bin") == symbols(data)


def test_the_subwords_may_come_from_a_run_or_a_checkpoint(raw, data, learned, tmp_path):
    flags = ("--lang-pairs en-es --out", tmp_path / "bin", "--subword-model")
    for model in (learned.best, learned.best.parent):
        ok("prepare", raw, *flags, model)
        assert subwords(tmp_path / "bin").model == subwords(data).model
    assert "not a SentencePiece model" in ext("prepare", raw, *flags, raw / "test.en").error
    assert "finds no sentencepiece.model" in ext("prepare", raw, *flags, raw).error
    assert "would replace the input" in ext("prepare", raw, *flags, tmp_path / "bin").error


@pytest.mark.parametrize("training", [[], ["red cat", "blue dog"], ["red cat", "blue пёс"]])
def test_the_old_model_scores_a_new_test_set(training, raw, data, learned, tmp_path):
    files = {f"test.{side}": [*toy.lines(raw / f"test.{side}"), "кот"] for side in ("en", "es")}
    files |= {
        f"{split}.{side}": [line + ending for line in training]
        for split, ending in (("train", ""), ("valid", " here"))
        for side in ("en", "es")
        if training
    }
    source, new = write(tmp_path / "raw", files), tmp_path / "bin"
    run = ok("prepare", source, "--lang-pairs en-es --subword-model", data, "--out", new)
    assert (symbols(new) == symbols(data)) == ("blue пёс" not in training)
    assert ("held-out tokens are outside" in run.out) == ("blue пёс" not in training)
    flags = "-s en -t es --beam 1 --post-process sentencepiece --path"
    found = hypotheses(fairseq("generate", new, PLUGIN, flags, learned.best))
    assert sum(map(str.__eq__, found, files["test.es"])) >= 20
    assert "en-es" in ok("evaluate", learned.best, "--data", new, "--beam 1").out


def test_a_language_in_a_new_script_can_be_added(with_russian, learned, tmp_path):
    new = tmp_path / "bin"
    ok("prepare", with_russian, "--lang-pairs en-ru --subword-model", learned.best, "--out", new)
    flags = "--target-layers 2 --share-all-embeddings --dropout 0 --max-update 240 --clip-norm 1"
    run = train(
        new,
        tmp_path / "run",
        GATED,
        flags,
        "--disable-validation --finetune-from-model",
        learned.best,
    )
    english = toy.lines(with_russian / "test.en")
    found = ok("translate", run.last, "-t ru --beam 1", stdin="\n".join(english)).out.splitlines()
    assert sum(map(str.__eq__, found, map(in_russian, english))) >= len(english) / 3


def test_lines_that_are_too_long_for_sentencepiece_are_learned_from(tmp_path):
    files = {f"{split}.en": ["short"] for split in ("valid", "test")}
    source = write(tmp_path / "raw", files | {"train.en": ["elephant " * 600, "森林" * 40_000]})
    ok("prepare", source, "--langs en --vocab-size 60 --out", tmp_path / "bin")
    assert subwords(tmp_path / "bin").split("elephant") == ["▁elephant"]
    assert len(subwords(tmp_path / "bin").split("森林" * 8)) < 4
