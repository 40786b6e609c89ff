"""Each language gets its tokeniser, and validation, evaluate and compare score alike."""

import json
import math
import random
import sys
from types import SimpleNamespace

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from fairseq_ext.analysis.scoring.scores import evaluate
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.scores import Evaluation, PairScores
from fairseq_ext.serving.engine import Footprint
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.moses import detokenise, tokenise
from fairseq_ext.text.tokenisers import default_tokeniser
from tests import toy
from tests.commands import GATED, PLUGIN, ext, logged, ok, train
from tests.test_scores import write_punctuated

HAN = "我们今天去学校看书写字吃饭喝水"


@pytest.mark.parametrize(
    ("tokeniser", "codes"),
    [
        ("zh", "zh ZH zho_Hans zh_CN zh-tw cmn cmn_Hani yue lzh"),
        ("char", "ja jpn_Jpan ja_XX jpn_Hani ko kor_Hang th tha km khm_Khmr lo my bur bo dz"),
        ("13a", "en eng_Latn pt_br vi hi ar ru zh_Latn tgt"),
    ],
)
def test_the_tokeniser_follows_the_language_however_it_is_coded(tokeniser, codes):
    assert {code for code in codes.split() if default_tokeniser(code) != tokeniser} == set()


def test_the_references_decide_for_a_code_that_names_no_language():
    texts = ["我们用 GPU 训练", "私は猫です", "สวัสดีครับ", "The sign 猫 means a cat."]
    assert [default_tokeniser("tgt", [text]) for text in texts] == ["zh", "char", "char", "13a"]


def test_moses_knows_a_language_by_its_long_code():
    assert tokenise("It isn't", "eng_Latn") == "It isn &apos;t"
    assert detokenise("l&apos; eau", "fra_Latn") == "l'eau"


def scored(texts, **options):
    """Evaluate a model that answers with fixed texts: hypotheses and references by target."""
    pairs = [Pair("en", target) for target in texts]
    engine = SimpleNamespace(
        description=Description(pairs, [], []),
        footprint=lambda pair: Footprint({"decoder": 1}, 1),
    )
    model = SimpleNamespace(engine=engine, translate=lambda _, __, target: texts[target][0])
    model.for_corpus, model.splits_words = lambda _: model, True
    data = SimpleNamespace(
        pairs=pairs,
        is_tokenised=False,
        raw_text=lambda _, pair, __: texts[pair.target][1],
        further_references=lambda _, pair: texts[pair.target][2:],
    )
    return evaluate(model, data, **options)


def noisy(alphabet, error_rate, seed=1, between=""):
    words, noise = random.Random(0), random.Random(seed)
    references = [words.choices(alphabet, k=10) for _ in range(40)]
    outputs = [
        [noise.choice(alphabet) if noise.random() < error_rate else word for word in line]
        for line in references
    ]
    return tuple([between.join(line) for line in lines] for lines in (outputs, references))


def test_every_reference_counts_when_scoring_saving_and_comparing(tmp_path):
    (second, first), (other, _) = (noisy("abcdefgh", 0.5, seed, " ") for seed in (1, 2))
    for name, outputs in (("a", second), ("b", other)):
        texts = {"es": (outputs, first, second), "de": (outputs, first)}
        scored(texts, tokenised=True).save(tmp_path / name)
    saved = Evaluation.find(tmp_path / "a")
    assert saved.pairs["en-es"].scores == pytest.approx(dict.fromkeys(saved.signatures, 100))
    assert saved.signature("en-es", "bleu").startswith("nrefs:2|")
    assert saved.pairs["en-de"].scores["bleu"] == BLEU().corpus_score(second, [first]).score
    assert toy.lines(tmp_path / "a/test.en-es.ref2") == second
    systems = tmp_path / "a", tmp_path / "b"
    compared = json.loads(ok("compare", *systems, "--tokenize intl --json").out)["systems"]
    assert compared[1]["scores"]["en-es"]["mean"] == pytest.approx(
        BLEU(tokenize="intl").corpus_score(other, [first, second]).score
    )
    pooled = BLEU().corpus_score(other * 2, [first * 2, second + [None] * 40]).score
    assert f"{pooled:.2f}" in ok("compare", *systems, "--by-length --lengths 99").out
    scored({"es": (other, first), "de": (other, first)}).save(tmp_path / "c")
    assert "other references" in ext("compare", tmp_path / "a", tmp_path / "c").error


def test_a_reference_that_skips_a_segment_does_not_excuse_a_short_translation():
    first = ["a b c d e f g h i j k l"] * 2
    result = scored({"es": (["a b c d"] * 2, first, [first[0], ""])})
    assert result.mean("bleu") == pytest.approx(100 * math.exp(1 - 12 / 4))
    assert result.signatures["bleu"].startswith("nrefs:var|")


def test_each_pair_is_scored_with_its_own_tokeniser_and_signature():
    japanese, chinese = ["私は猫が好きです"], noisy(HAN, 0.1)
    german = noisy(["ab", "cd", "ef"], 0.2, between=" ")
    result = scored(
        {"jpn_Jpan": (japanese, japanese), "cmn": chinese, "de": german}, tokenised=True
    )
    pairs = result.to_json()["pairs"]
    assert pairs["en-jpn_Jpan"]["bleu"] == pytest.approx(100)
    assert pairs["en-jpn_Jpan"]["tokenised_bleu"] == pytest.approx(100)
    assert (
        pairs["en-cmn"]["bleu"] == BLEU(trg_lang="zh").corpus_score(chinese[0], chinese[1:]).score
    )
    assert pairs["en-de"]["chrf++"] == CHRF(word_order=2).corpus_score(german[0], german[1:]).score
    for pair, tokeniser in zip(pairs.values(), ("char", "zh", "13a"), strict=True):
        assert f"|tok:{tokeniser}|" in pair["signatures"]["bleu"]
    assert "|tok:char,zh,13a|" in result.signatures["bleu"]
    named = scored({"cmn": chinese, "de": german}, tokenize="deu=intl")
    assert [each.tokeniser for each in named.pairs.values()] == ["zh", "intl"]
    with pytest.raises(UserError, match="names ja, but the target languages are de"):
        scored({"de": german}, tokenize="ja=char")


def test_a_tokeniser_that_cannot_run_is_refused_first(monkeypatch):
    assert "--tokenize is one of" in ext("evaluate none --data none --tokenize moses").error
    monkeypatch.setitem(sys.modules, "sacrebleu.tokenizers.tokenizer_ja_mecab", None)
    assert "sacrebleu[ja]" in ext("compare none --tokenize ja-mecab").error


@pytest.mark.parametrize(
    ("ending", "preparing", "training", "evaluating", "tokeniser"),
    [
        (" , &quot; sí &quot;", "--tokenised", "", "", "13a"),
        (
            " , &quot; sí &quot;",
            "--tokenised",
            "--eval-bleu-detok moses --eval-bleu-tokenize char",
            "--tokenize char",
            "char",
        ),
        ("我们", "", "--eval-bleu-remove-bpe", "", "zh"),
    ],
)
def test_validation_bleu_equals_evaluate(
    learned, raw, data, tmp_path, monkeypatch, ending, preparing, training, evaluating, tokeniser
):
    if tokeniser == "zh":  # the model knows no Chinese, so Spanish stands in for it
        monkeypatch.setattr("fairseq_ext.text.tokenisers.script_of", {"es": "Hans"}.get)
    bin_ = write_punctuated(raw, data, tmp_path, ending, preparing)
    flags = "--target-layers 2 --share-all-embeddings --max-update 1 --lr 1e-6 --eval-bleu"
    search = """--eval-bleu-args '{"beam": 2}' --finetune-from-model"""
    run = train(bin_, tmp_path / "run", GATED, flags, training, search, learned.best)
    printed = ok("evaluate", run.last, "--data", bin_, "--split valid --beam 2 --json", evaluating)
    result = json.loads(printed.out)["pairs"]["en-es"]
    assert result["tokeniser"] == tokeniser
    assert result["bleu"] > 1
    assert float(logged(run, "valid")[-1]["valid_bleu"]) == pytest.approx(result["bleu"], abs=0.006)


def test_validation_gives_a_long_source_the_room_that_evaluate_does(data, tmp_path):
    raw = toy.write_corpus(tmp_path / "raw", (("train", 20), ("valid", 1)))
    for language, word in (("en", "cat "), ("es", "gato ")):
        (raw / f"valid.{language}").write_text(word * 105)
    ok("prepare", raw, "--lang-pairs en-es --subword-model", data, "--out", tmp_path / "bin")
    # fairseq refuses a least length above the limit, which is 200 for a short source.
    search = """--eval-bleu --eval-bleu-args '{"beam": 1, "min_len": 201}' --max-update 1"""
    run = train(tmp_path / "bin", tmp_path / "run", PLUGIN, "--arch deep_transformer", search)
    assert "valid_bleu" in logged(run, "valid")[-1]


def test_training_checks_the_tokeniser_before_it_starts(data, tmp_path):
    with pytest.raises(UserError, match=r"(?s)needs --eval-bleu.*tokenize is one of"):
        train(data, tmp_path, GATED, "--target-layers 2 --max-update 1 --eval-bleu-tokenize x")


def compared(*arguments):
    run = ok("compare", *arguments, "--json")
    return {system["name"]: system for system in json.loads(run.out)["systems"]}, run.log


def test_compare_tests_with_the_pairs_tokeniser_and_never_mixes_two(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (first, references), (second, _) = noisy(HAN, 0.3), noisy(HAN, 0.26, seed=2)
    scored({"zh": (first, references)}).save(tmp_path / "a")
    scored({"zh": (second, references)}, tokenize="13a").save(tmp_path / "b")
    test = PairedTest(
        [("a", first), ("b", second)], {"": BLEU(tokenize="zh")}, [references], "bs", 1000
    )
    expected = test()[1]["BLEU"][1]
    systems, log = compared("a b")
    assert "different tokenisers (13a, zh)" in log
    assert systems["b"]["scores"]["en-zh"]["mean"] == expected.score
    assert systems["b"]["scores"]["en-zh"]["p_value"] == expected.p_value
    assert compared("b")[0]["b"]["scores"]["mean"]["mean"] == 0
    assert compared("b --tokenize zh")[0]["b"]["scores"]["mean"]["mean"] == expected.score


def test_scores_saved_with_no_tokeniser_are_mended_from_their_texts(tmp_path):
    outputs, references = noisy(HAN, 0)
    texts = {"sources": references, "hypotheses": outputs, "references": references}
    old = PairScores({"bleu": 0.0}, texts, {"decoder": 1}, 1)
    Evaluation("test", {"en-ja": old}, {"bleu": "tok:13a"}).save(tmp_path)
    for metric in ("bleu", "chrf++"):
        systems, log = compared(f"old={tmp_path} --metric", metric)
        assert systems["old"]["scores"]["mean"]["mean"] == pytest.approx(100)
        assert "wrong for en-ja" in log


@pytest.mark.parametrize(
    ("spoil", "ratio", "fault"),
    [
        (lambda line: line[:3], 0.3, "its length is 0.30"),
        (lambda line: line * 3, 3, "its length is 3.00"),
        (lambda line: HAN[:10], 1, "the same few lines"),
        (lambda line: line[:2] * 5, 1, "repeat themselves"),
    ],
)
def test_degenerate_output_is_named_and_gets_no_significance(tmp_path, spoil, ratio, fault):
    (outputs, references), good = noisy(HAN, 0.5), noisy(HAN, 0.1)
    scored({"zh": (outputs, references), "ja": noisy(HAN, 0.5)}).save(tmp_path / "a")
    scored({"zh": (list(map(spoil, outputs)), references), "ja": good}).save(tmp_path / "b")
    for order in (f"a={tmp_path}/a b={tmp_path}/b", f"b={tmp_path}/b a={tmp_path}/a"):
        systems, log = compared(order)
        tested = [cell["p_value"] is not None for cell in [*systems.values()][1]["scores"].values()]
        assert tested == [False, True, False]
    assert fault in log
    assert systems["b"]["length_ratios"]["en-zh"] == pytest.approx(ratio)
    assert not systems["a"]["degenerate"]
