"""Trimming a vocabulary, for each kind of subword model, and CTranslate2's vocabulary map."""

import io
import json
import random
from dataclasses import replace

import pytest
from sentencepiece import SentencePieceTrainer
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from fairseq_ext.corpus.vocabulary.given import read_given, vocabulary_of
from fairseq_ext.data.trimming import keep_words, trim_vocabulary
from fairseq_ext.data.vocabulary_map import vocabulary_map
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, TextBin
from fairseq_ext.formats.description import SPECIAL_SYMBOLS
from fairseq_ext.text.framing import SOURCE, TARGET, new_framing
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import open_subwords
from tests import toy
from tests.commands import ext, ok

KINDS = ["sentencepiece-bpe", "sentencepiece-unigram", "json-bpe", "json-unigram", "json-bytes"]
TAGS = {"de": "deu_Latn", "en": "eng_Latn", "es": "spa_Latn"}
PAIR = Pair("en", "es")
WORDS = [*(word for words in toy.WORDS.values() for word in words), "кот", "пёс", "1,5", "x\u0302"]


def lines_of(words, count=300):
    rng = random.Random(0)
    return [" ".join(rng.choices(words, k=4)) for _ in range(count)]


def jumbles(letters, count=200):
    rng = random.Random(1)
    return ["".join(rng.choices(letters, k=12)) for _ in range(count)]


def learn(kind):
    """A subword model of four languages and a little Russian."""
    library, algorithm = kind.split("-")
    text = lines_of(WORDS)
    if library == "sentencepiece":
        model = io.BytesIO()
        settings = {"vocab_size": 250, "hard_vocab_limit": False, "character_coverage": 1.0}
        SentencePieceTrainer.train(
            sentence_iterator=iter(text),
            model_writer=model,
            model_type=algorithm,
            minloglevel=2,
            **settings,
        )
        return model.getvalue()
    settings = {"special_tokens": [*SPECIAL_SYMBOLS, *TAGS.values()], "show_progress": False}
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer, trainer = pre_tokenizers.Metaspace(), trainers.BpeTrainer(**settings)
    if algorithm == "unigram":
        tokenizer.model = models.Unigram()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **settings)
    elif algorithm == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer.initial_alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(text, trainer)
    tokenizer.add_special_tokens(["<mask>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="deu_Latn $A </s>", special_tokens=[("deu_Latn", 4), ("</s>", 2)]
    )
    return tokenizer.to_str().encode()


@pytest.fixture(scope="module", params=KINDS)
def whole(request, raw, tmp_path_factory):
    """A tagged model's description, and a data-bin of one pair that was split by it."""
    folder = tmp_path_factory.mktemp("whole")
    (folder / "model").write_bytes(learn(request.param))
    ok(
        "prepare",
        raw,
        "--lang-pairs en-es --subword-model",
        folder / "model",
        "--out",
        folder / "bin",
    )
    description = read_given(folder / "model")
    words = list(dict.fromkeys([*description.source_words, *TAGS.values(), "<mask>"]))
    framing = new_framing("nllb", source_opening=(SOURCE,), target_opening=(TARGET,), tags=TAGS)
    description = replace(description, source_words=words, target_words=words, framing=framing)
    return description, DataBin(folder / "bin")


def test_trimming_splits_the_sample_as_before_and_other_text_without_unknowns(whole, raw):
    description, data = whole
    small = trim_vocabulary(description, data)
    words = small.source_words
    assert words == small.target_words == [w for w in description.source_words if w in words]
    assert not any("chläf" in word for word in words)
    assert len(words) < len(description.source_words) - 15
    assert small.framing["tags"] == {"en": "eng_Latn", "es": "spa_Latn"}
    assert {"<mask>", "eng_Latn", "spa_Latn"} <= set(words) and "deu_Latn" not in words
    assert description.framing["tags"] == TAGS

    before, after = (open_subwords(each.subword_model) for each in (description, small))
    sample = toy.lines(raw / "train.en") + toy.lines(raw / "train.es")
    assert after.split_all(sample) == before.split_all(sample)
    latin = [word for word in WORDS if word not in ("кот", "пёс")]
    for text in lines_of(latin) + jumbles(sorted(set("".join(latin)) - {"\u0302"})):
        tokens = after.split(text)
        assert set(tokens) <= set(words) - {"<unk>"}
        assert after.join(tokens) == before.join(before.split(text))
    assert not any(map(after.can_produce, set(description.source_words) - set(words)))
    assert after.join(after.split("кот")) == "кот" if "Ġ" in words else "к" not in words


def test_a_trimmed_tokenizer_numbers_its_tokens_as_the_model_does(whole):
    small = trim_vocabulary(*whole)
    if not small.subword_model.startswith(b"{"):
        assert vocabulary_of(small.subword_model).source_words == small.source_words[:-3]
        return
    tokenizer = Tokenizer.from_str(small.subword_model.decode())
    assert tokenizer.get_vocab() == {word: n for n, word in enumerate(small.source_words)}
    found = tokenizer.encode("red <mask> Hund spa_Latn")
    assert found.tokens[0] == "eng_Latn" and {"<mask>", "spa_Latn"} <= set(found.tokens)
    assert [small.source_words[n] for n in found.ids] == found.tokens


def test_typed_symbols_stay_text(whole):
    subwords = open_subwords(whole[0].subword_model)
    assert {"</s>", "spa_Latn", "<mask>"}.isdisjoint(subwords.split("red </s>a spa_Latn <mask>e"))


def test_trimming_in_prepare_gives_the_same_vocabulary_as_at_export(whole, raw, tmp_path):
    _, data = whole
    flags = "--trim-vocabulary --subword-model", data.folder, "--out", tmp_path / "bin"
    assert "Trimmed" in ok("prepare", raw, "--lang-pairs en-es", *flags).out
    assert read_given(tmp_path / "bin") == trim_vocabulary(read_given(data.folder), data, [PAIR])
    ok("prepare", raw, "--langs es --subword-model", data.folder, "--out", tmp_path / "text")
    ok("prepare", raw, "--langs es", *flags)
    at_export = trim_vocabulary(read_given(data.folder), TextBin(tmp_path / "text"))
    assert read_given(tmp_path / "bin") == at_export


@pytest.mark.parametrize("kind", KINDS[:2])
def test_dictionaries_counted_from_text_get_no_new_unknowns(kind):
    """As fairseq-preprocess leaves them: one for each side, without the pieces that never show."""
    whole = vocabulary_of(learn(kind))
    before = open_subwords(whole.subword_model)

    def words_of(*languages):
        text = " ".join(word for language in languages for word in toy.WORDS[language])
        return [*SPECIAL_SYMBOLS, *dict.fromkeys(before.split(text))]

    whole = replace(whole, source_words=words_of("en", "nl"), target_words=words_of("es", "de"))
    small = keep_words(whole, (set(words_of("en")), set(words_of("es"))), [PAIR])
    for model, words, (seen, unseen) in (
        (small.subword_model, small.source_words, ("en", "nl")),
        (small.target_subword_model, small.target_words, ("es", "de")),
    ):
        after = open_subwords(model)
        assert after.split_all(toy.WORDS[seen]) == before.split_all(toy.WORDS[seen])
        assert set(after.split(" ".join(toy.WORDS[unseen]))) <= set(words)


def test_what_cannot_be_trimmed_is_refused(raw, data, tmp_path):
    own, sample = read_given(data), DataBin(data)
    with pytest.raises(UserError, match="BPE codes cannot be trimmed"):
        trim_vocabulary(replace(own, subword_model=None, bpe_codes="a b\n"), sample, [PAIR])
    with pytest.raises(UserError, match="has no training text of en-fr"):
        trim_vocabulary(own, sample, [Pair("en", "fr")])
    with pytest.raises(UserError, match="not split by this model's subwords"):
        trim_vocabulary(trim_vocabulary(own, sample, [PAIR]), sample, [Pair("en", "de")])
    pieces = json.dumps({"model": {"vocab": {}, "continuing_subword_prefix": "##"}}).encode()
    with pytest.raises(UserError, match="unigram model or plain BPE"):
        trim_vocabulary(replace(own, subword_model=pieces), sample, [PAIR])
    run = ext("prepare", raw, "--lang-pairs en-es --trim-vocabulary --out", tmp_path / "bin")
    assert "--trim-vocabulary needs the --subword-model" in run.error


def test_the_map_offers_each_word_its_translation_and_always_the_opening(data):
    words = [*read_given(data).source_words, "spa_Latn"]
    framing = new_framing("nllb", target_opening=(TARGET,), tags={"es": "spa_Latn"})
    description = replace(read_given(data), source_words=words, target_words=words, framing=framing)
    description = trim_vocabulary(description, DataBin(data), [PAIR])
    text = vocabulary_map(description, DataBin(data), PAIR, frequent=0, candidates=1)
    allowed = {key: row.split() for key, row in (line.split("\t") for line in text.splitlines())}
    assert allowed[""] == ["</s>", "spa_Latn"]
    for english, spanish in zip(toy.WORDS["en"], toy.WORDS["es"], strict=True):
        assert allowed[f"▁{english}"] == [f"▁{english}", f"▁{spanish}"]
