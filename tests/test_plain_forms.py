"""A character that a model lacks takes its plain form, and no target teaches <unk>."""

import io
import json

import pytest
import sentencepiece
import tokenizers
from fairseq.data.data_utils import load_indexed_dataset
from hypothesis import given
from hypothesis import strategies as st
from subword_nmt.learn_bpe import learn_bpe

import fairseq_ext
from fairseq_ext.corpus.vocabulary.given import read_given, vocabulary_of
from fairseq_ext.data.subwords import CommandBpe, PlainFormsFirst
from fairseq_ext.data.trimming import keep_words
from fairseq_ext.formats.description import SPECIAL_SYMBOLS, Description
from fairseq_ext.formats.exported import write_vocabulary
from fairseq_ext.serving.export.program import Program
from fairseq_ext.serving.text import TextRules
from fairseq_ext.text.characters import list_characters, plain_forms
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.moses import tokenise
from fairseq_ext.text.subwords import BpeCodes
from tests.commands import PLUGIN, ext, fairseq, hypotheses, logged, ok, train

PAIR = Pair("en", "es")
# Of the typographic characters, these models have only the angle quotes.
TEXT = [
    'don\'t say "no" - to fine cats...',
    "a cat's dog, \u00abno\u00bb 12",
    "c d y f i ' - .",
] * 3
TYPED = "don\u2019t say \u201cno\u201d \u2013 to \ufb01ne\u00a0ca\u00adts\u2026 \u00abno\u00bb"
PLAIN = 'don\'t say "no" - to fine cats... \u00abno\u00bb'
EVERY_FORM = "".join(plain_forms(lambda c: not c.isascii() or c == "\t"))
ANY_TEXT = st.text(st.sampled_from(EVERY_FORM + "cats no'\"  ") | st.characters(codec="utf-8"))


def of_sentencepiece(**options):
    options = {"vocab_size": 300, "hard_vocab_limit": False, "minloglevel": 2, **options}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_writer=(model := io.BytesIO()), **options
    )
    return vocabulary_of(model.getvalue())


def of_tokenizer_json():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    options = {"special_tokens": list(SPECIAL_SYMBOLS), "show_progress": False}
    tokenizer.train_from_iterator(TEXT, tokenizers.trainers.BpeTrainer(**options))
    return vocabulary_of(tokenizer.to_str().encode())


def of_codes(moses=None, counted=False):
    lines = [tokenise(line, "en", **moses) if moses else line for line in [*TEXT, PLAIN]]
    learn_bpe(lines, file := io.StringIO(), 10)
    codes = file.getvalue()
    codes = codes.partition("\n")[2].replace("\n", " 7\n") if counted else codes
    words = [*SPECIAL_SYMBOLS, *dict.fromkeys(BpeCodes(codes).split(" ".join(lines)))]
    return Description([], words, words, bpe_codes=codes, moses=moses)


def trimmed(whole):
    used = set(TextRules(whole).tokens(" ".join(TEXT), PAIR))
    return keep_words(whole, (used, used), [PAIR])


MOSES = {"split_dashes": False, "escape": True}
KINDS = {
    "sentencepiece": lambda: of_sentencepiece(normalization_rule_name="identity"),
    "sentencepiece with NFKC": of_sentencepiece,
    "trimmed sentencepiece": lambda: trimmed(of_sentencepiece(model_type="bpe", vocab_size=60)),
    "tokenizer.json": of_tokenizer_json,
    "trimmed tokenizer.json": lambda: trimmed(of_tokenizer_json()),
    "codes": of_codes,
    "fastBPE codes": lambda: of_codes(counted=True),
    "codes after Moses": lambda: of_codes(MOSES),
}


@pytest.fixture(scope="module", params=KINDS)
def vocabulary(request):
    return KINDS[request.param]()


@pytest.fixture(scope="module")
def rules(vocabulary):
    return TextRules(vocabulary)


def test_only_what_the_model_lacks_is_replaced(rules):
    tokens = rules.tokens(TYPED, PAIR)
    assert tokens == rules.tokens(PLAIN, PAIR)
    assert rules.target_tokens(TYPED, PAIR) == rules.target_tokens(PLAIN, PAIR)
    assert rules.known.issuperset(tokens)
    assert "\u00ab" in "".join(tokens)


def test_a_character_stays_if_the_model_lacks_its_plain_form_too(rules):
    text = rules.segmenter.plain("no\uff1f \u2603 \u2019\u2603")
    assert text == "no\uff1f \u2603 '\u2603"
    assert rules.segmenter.lacking(text) == ["\uff1f", "\u2603"]


def test_quotations_keep_their_marks_in_a_model_with_only_the_apostrophe():
    forms = plain_forms(lambda character: character != "'")
    assert {forms[mark] for mark in '\u201c\u201d"\u2019'} == {"'"}
    assert "\u2033" not in forms  # inches are not feet


def test_a_dictionary_may_have_the_apostrophe_only_inside_a_token():
    words = [*SPECIAL_SYMBOLS, "dog", "&apos;s"]
    rules = TextRules(Description([], words, words, moses=MOSES))
    assert rules.tokens("dog\u2019s", PAIR) == ["dog", "&apos;s"]


def test_a_model_with_bytes_lacks_nothing_and_writes_text():
    rules = TextRules(of_sentencepiece(byte_fallback=True, normalization_rule_name="identity"))
    assert not rules.segmenter.plain_forms
    assert rules.text(rules.tokens("don\u2019t \u2603", PAIR), PAIR) == "don\u2019t \u2603"


@given(text=ANY_TEXT)
def test_plain_forms_add_nothing_unknown_and_change_nothing_known(rules, text):
    segmenter = rules.segmenter
    plain = segmenter.plain(text)
    assert segmenter.plain(plain) == plain
    assert segmenter.lacking(plain) == [
        each for each in segmenter.lacking(text) if each not in segmenter.plain_forms
    ]
    known = "".join(each for each in text if not segmenter.lacks(each))
    assert segmenter.plain(known) == known


def test_fairseqs_commands_split_as_translate_does(vocabulary, rules):
    text = TYPED
    if vocabulary.moses:
        moses = type("Moses", (), {"encode": staticmethod(lambda line: tokenise(line, "en"))})
        text = PlainFormsFirst(moses, vocabulary).encode(text)
    command = CommandBpe(vocabulary, already_joined=False)
    split = command.encode(text)
    assert split.split() == rules.tokens(TYPED, PAIR)
    assert command.decode(split) == (text if vocabulary.moses else PLAIN)


@pytest.fixture(scope="module", params=[*KINDS, "bytes"])
def copying_card(request, tmp_path_factory):
    """The text steps of a card around a model that copies its input, and the rules that it has."""
    vocabulary = KINDS.get(request.param, lambda: of_sentencepiece(byte_fallback=True))()
    vocabulary.pairs, folder = [PAIR], tmp_path_factory.mktemp("card")
    write_vocabulary(folder, vocabulary)
    program = Program(vocabulary)
    program.clean()
    program.split(1000)
    program.body += ["output = seen[:] = tokens"]
    program.join()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(str(program), names := {"seen": []})
    return names, TextRules(vocabulary)


@given(text=ANY_TEXT.filter(lambda text: not set(text) & set("\r\n\u2581@&")))
def test_a_card_splits_and_joins_any_line_as_translate_does(copying_card, text):
    card, rules = copying_card
    card["seen"].clear()
    tokens = rules.tokens(text, PAIR)
    assert card["translate"](text) == rules.text(tokens, PAIR)
    assert card["seen"] == tokens


def test_invisible_characters_are_named_by_their_code_points():
    assert list_characters("\u2603\u00ad") == "\u2603 (U+2603), U+00AD"
    assert list_characters([chr(0x4E00 + n) for n in range(25)]).endswith(", and 5 more")


@pytest.fixture
def prepare(tmp_path):
    (tmp_path / "model").write_bytes(KINDS["sentencepiece"]().subword_model)
    (raw := tmp_path / "raw").mkdir()
    splits = {
        "train": [(TYPED, TYPED), ("a cat \u2603", "a cat"), ("a dog", "a dog \u03bc")],
        "valid": [("no cat", "no \u03bc")],
        "test": [("no dog", "\u201cno\u201d")],
    }
    for split, rows in splits.items():
        for language, lines in zip(PAIR, zip(*rows, strict=True), strict=True):
            (raw / f"{split}.{language}").write_text("\n".join(lines), encoding="utf-8")

    def run(*flags):
        out = tmp_path / "bin"
        run = ok("prepare", raw, *flags, "--subword-model", tmp_path / "model", "--out", out)
        run.summary = json.loads((out / "data-bin.json").read_text())["summary"]
        run.counts, run.words = run.summary["pairs"]["en-es"], read_given(out).target_words
        targets = load_indexed_dataset(str(out / "train.en-es.es"))
        run.targets = [[run.words[n] for n in targets[i][:-1]] for i in range(len(targets))]
        return run

    return run


def test_prepare_drops_and_names_what_would_teach_unk(prepare, tmp_path):
    run = prepare("--lang-pairs en-es --keep-vocabulary")
    assert run.targets[0] == TextRules(read_given(tmp_path / "bin")).tokens(PLAIN, PAIR)
    assert not any("<unk>" in tokens for tokens in run.targets)
    assert run.counts["kept"] == {"train": 2, "valid": 1, "test": 1}
    assert [n for reason, n in run.counts["dropped"].items() if "<unk>" in reason] == [1]
    assert run.summary["unknown_characters"] == {"\u03bc": 2, "\u2603": 1}
    assert "\u03bc (U+03BC), \u2603 (U+2603)" in run.out
    assert "\u2019 (U+2019)" in run.out
    reference = (tmp_path / "bin/raw/test.en-es.es").read_text(encoding="utf-8")
    assert reference == "\u201cno\u201d\n"


def test_with_both_directions_both_sides_are_targets(prepare):
    assert prepare("--lang-pairs en-es,es-en --keep-vocabulary").counts["kept"]["train"] == 1


def test_training_in_reverse_leaves_out_the_sources_with_unk(prepare, tmp_path):
    prepare("--lang-pairs en-es --keep-vocabulary")
    flags = PLUGIN, "--arch deep_transformer --max-epoch 1 --disable-validation --no-save"
    for pair, sentences in (("en-es", 2), ("es-en", 1)):
        run = train(tmp_path / "bin", tmp_path / pair, *flags, "--lang-pairs", pair)
        assert float(logged(run, "train")[0]["train_bsz"]) == sentences
    assert "1 targets of es-en would teach <unk>" in run.log + run.out


def test_a_vocabulary_that_grows_keeps_the_text_as_written(prepare):
    run = prepare("--lang-pairs en-es")
    assert run.counts["kept"]["train"] == 3
    assert "\u2019" in "".join(run.targets[0])
    assert not run.summary["unknown_characters"]
    assert not run.summary["plain_forms"]


def test_a_new_script_is_refused_with_the_way_out(models, tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.en").write_text(f"red cat {split}\n")
        (tmp_path / f"{split}.ja").write_text(f"\u8d64\u3044\u732b {split}\n", encoding="utf-8")
    model = models("m2m100")[1]
    run = ext(
        "prepare", tmp_path, "--lang-pairs en-ja --subword-model", model, "--out", tmp_path / "b"
    )
    assert "--extend-vocabulary" in run.error


def test_a_trained_model_reads_plain_forms_in_every_command(learned, data, tmp_path):
    (tmp_path / "in").write_text(line := "red ca\u00adt\u200b si\u00adngs", encoding="utf-8")
    assert fairseq_ext.load(learned.best).translate(line, target="es") == "rojo gato canta"
    flags = "-s en -t es --path", learned.best, "--input", tmp_path / "in"
    assert hypotheses(fairseq("interactive", data, PLUGIN, *flags)) == ["rojo gato canta"]
