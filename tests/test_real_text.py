"""Text as people write it, through real engines, the command and Python."""

import itertools
import json
import pickle
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fairseq_ext
from fairseq_ext import Translation, UserError
from fairseq_ext.serving.one_input import translates_sentences
from fairseq_ext.text.languages import Pair
from tests.commands import PLUGIN, ext, ok, train

GRAMMAR = (
    [("The cook", "El cocinero"), ("My aunt", "Mi tía"), ("A pilot", "Un piloto")],
    [("has", "tiene"), ("hides", "esconde"), ("won't lend", "no presta")],
    [("a lamp", "una lámpara"), ("the key", "la llave"), ("12 cups", "12 tazas")],
    [("", ""), ("now", "ahora"), ("here", "aquí")],
)
CASES = {
    "My aunt has a lamp.  A pilot hides the key now.": (
        "Mi tía tiene una lámpara.  Un piloto esconde la llave ahora."
    ),
    "THE COOK HIDES A LAMP.": "EL COCINERO ESCONDE UNA LÁMPARA.",
    "The Cook Hides the Key Here.": "El cocinero esconde la llave aquí.",
    "My aunt has {count} cups. 🙂": "Mi tía tiene {count} tazas. 🙂",
    "<p>My aunt <b>hides</b> %d cups.</p>": "<p>Mi tía <b>esconde</b> %d tazas.</p>",
    "“A pi\u00adlot has\u00a0the key.”": "“Un piloto tiene la llave.”",
    "🙂 https://example.org": "🙂 https://example.org",
    "": "",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a ``run`` that has learned the grammar, its ``bin`` and its export ``ct2``."""
    folder = tmp_path_factory.mktemp("grammar")
    rows = [
        "\t".join(" ".join(side).strip() + "." for side in zip(*parts, strict=True)) + "\n"
        for parts in itertools.product(*GRAMMAR)
    ]
    random.Random(0).shuffle(rows)
    (raw := folder / "raw").mkdir()
    for split, part in (("valid", rows[:2]), ("test", rows[2:4]), ("train", rows[4:])):
        (raw / f"{split}.en-es.tsv").write_text("".join(part), encoding="utf-8")
    ok("prepare", raw, "--lang-pairs en-es --out", folder / "bin")
    train(
        folder / "bin",
        folder / "run",
        PLUGIN,
        "--arch deep_transformer --encoder-layers 1 --decoder-layers 1 --dropout 0",
        "--max-update 300 --lr 0.01 --lr-scheduler polynomial_decay --total-num-update 300",
        "--warmup-updates 30 --adam-betas 0.9,0.98 --clip-norm 1",
        "--disable-validation --save-interval 999",
    )
    ok("export", folder / "run", "--format ctranslate2 --out", folder / "ct2")
    return folder


@pytest.fixture(scope="module", params=["run", "ct2"])
def model(request, folder):
    return fairseq_ext.load(folder / request.param)


@pytest.mark.parametrize("engine", ["run", "ct2"])
def test_the_command_needs_no_flag(folder, engine):
    run = ok("translate", folder / engine, stdin="\n".join(CASES) + "\n")
    assert run.out.splitlines() == list(CASES.values())
    assert "unknown" not in run.log


@given(st.lists(st.text(max_size=20), max_size=3))
def test_any_lines_give_as_many(model, lines):
    found = model.translate([f"{line} {{x}}" for line in lines], beam=1, max_len_b=8)
    assert [text.count("{x}") for text in found] == [1 + line.count("{x}") for line in lines]


def test_tidy_sentences_are_as_verbatim_and_a_line_scores_as_their_sum(model):
    lines = ["My aunt has a lamp.", "A pilot hides the key now."]
    first, second = apart = list(model.stream(lines, nbest=2, length_penalty=0))
    assert apart == list(model.stream(lines, nbest=2, length_penalty=0, verbatim=True))
    (whole,) = model.stream(" ".join(lines), nbest=2, length_penalty=0)
    for (text, score), one, other in zip(whole, first, second, strict=True):
        assert text == f"{one.text} {other.text}"
        assert score == pytest.approx(one.score + other.score, abs=1e-4)


def test_verbatim_gives_the_model_the_line_as_it_is(folder):
    line = "My aunt has {count} cups. 🙂"
    bare = fairseq_ext.load(folder / "ct2", verbatim=True)
    assert "🙂" not in (text := bare.translate(line))
    assert ok("translate", folder / "ct2", "--verbatim", stdin=line).out == text + "\n"
    assert bare.translate(line, verbatim=False) == CASES[line]


def test_evaluate_and_tradeoff_split_only_if_asked(folder, tmp_path):
    line, reference = next(iter(CASES.items()))
    (tmp_path / "test.en-es.tsv").write_text(f"{line}\t{reference}\n", encoding="utf-8")
    given = (
        "--lang-pairs en-es --subword-model",
        folder / "bin",
        "--test",
        tmp_path / "test.en-es.tsv",
    )
    ok("prepare", tmp_path / "test.en-es.tsv", *given, "--out", tmp_path / "bin")
    whole, split = (
        json.loads(ok("evaluate", folder / "ct2", "--json --data", tmp_path / "bin", flag).out)
        for flag in ("", "--no-verbatim")
    )
    assert whole["mean"]["bleu"] < 60 < 99 < split["mean"]["bleu"]
    command = "tradeoff", folder / "run", "--engines torch --json --data", tmp_path / "bin"
    whole, split = (ok(*command, flag).out for flag in ("", "--no-verbatim"))
    assert '"bleu": 100.0' in split
    assert '"bleu": 100.0' not in whole


def test_a_translation_that_stays_bad_says_so(model, caplog):
    _, (found,) = model.stream(["", "My aunt has a lamp."], max_len_b=2)
    assert found.faults == pickle.loads(pickle.dumps(found)).faults == ("cut off",)
    assert "line 2: its translation was cut off" in caplog.text
    assert found == tuple(found) == Translation(found.text, found.score)


def test_a_loop_is_decoded_again_without_repeats(model, monkeypatch):
    decode = model.engine.decode

    def looping(sentences, pair, search):
        found = decode(sentences, pair, search)
        return found if search.no_repeat_ngram_size else [[(h[0][0] * 3, -1.0)] for h in found]

    monkeypatch.setattr(model.engine, "decode", looping)
    ((bare,),), ((mended,),) = (
        model.stream("My aunt has a lamp.", verbatim=v) for v in (True, False)
    )
    assert bare.faults == ("loop",)
    assert (mended.text, mended.faults) == ("Mi tía tiene una lámpara.", ())


def test_a_glossary_is_a_file_or_a_dict(folder, tmp_path):
    line, expected = "My aunt has a dozen cups.", "Mi tía tiene doce tazas."
    (terms := tmp_path / "terms.tsv").write_text("a dozen\tdoce\n")
    command = "translate", folder / "ct2", "--glossary"
    assert ok(*command, terms, stdin=line).out == expected + "\n"
    model = fairseq_ext.load(folder / "ct2", glossary={"a dozen": "doce"})
    assert model.translate(line) == expected != model.translate(line, glossary=None)
    assert "no file" in ext(*command, tmp_path / "none").error
    assert "no --glossary" in ext(*command, terms, "--verbatim").error
    with pytest.raises(UserError, match="verbatim"):
        model.translate(line, verbatim=True)


def test_a_summariser_gets_its_input_whole(models):
    bart = fairseq_ext.load(models("bart")[1])
    line = "Red cat runs. Blue dog sings. 🙂"
    assert bart.translate(line, max_len_b=5) == bart.translate(line, max_len_b=5, verbatim=True)
    taught = replace(bart.engine.description, pairs=[pair := Pair("en", "de")])
    assert translates_sentences(taught, pair)
