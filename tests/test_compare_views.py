"""fairseq-ext compare, by sentence length and over training."""

import csv
import io
import json
import math
import random

import pytest
import sacrebleu

from fairseq_ext.formats.journal import HISTORY, Journal
from fairseq_ext.formats.scores import Evaluation, PairScores
from tests.commands import ROOT, ext, ok

LENGTHS = [5, 6, 7, 8, 9, 10, 11, 12, 13, 14] * 4


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_system(folder, fails_above, pair="en-de", source=lambda length: "word " * length):
    """Its sentences are right, but for every third word of those whose source is too long."""
    words = random.Random(0)
    references = [words.choices("abcdefgh", k=length) for length in LENGTHS]
    outputs = [
        [word if len(line) <= fails_above or place % 3 else "x" for place, word in enumerate(line)]
        for line in references
    ]
    texts = {
        "sources": list(map(source, LENGTHS)),
        "hypotheses": list(map(" ".join, outputs)),
        "references": list(map(" ".join, references)),
    }
    scores = PairScores({}, texts, {"decoder": 2}, 1000).with_score("bleu", "13a")
    Evaluation.of("test", {pair: scores}).save(folder)
    return texts


def test_each_length_gets_sacrebleus_score_of_its_own_sentences(tmp_path):
    save_system(tmp_path / "good", 99)
    seeds = [save_system(tmp_path / f"short-{limit}", limit) for limit in (9, 11)]
    result = json.loads(ok("compare good 'short=short-*' --lengths 9,2,50 --json").out)
    assert result["sentences"] == {"5-9": 20, "10-14": 20}
    long = [line for line, length in enumerate(LENGTHS) if length > 9]
    first, second = (
        sacrebleu.corpus_bleu(
            [texts["hypotheses"][i] for i in long], [[texts["references"][i] for i in long]]
        ).score
        for texts in seeds
    )
    alike, worse = result["systems"]["short"].values()
    assert alike == pytest.approx({"mean": 100, "standard_error": 0, "p_value": 1})
    assert worse["mean"] == pytest.approx((first + second) / 2)
    assert worse["standard_error"] == pytest.approx(abs(first - second) / 2)
    assert worse["p_value"] < 0.01


def test_the_default_groups_are_even_and_count_characters_where_there_are_no_spaces(tmp_path):
    save_system(tmp_path / "zh", 9, "zh-en", lambda length: "字" * length)
    rows = list(csv.DictReader(io.StringIO(ok("compare zh --by-length --csv").out)))
    assert [row["length"] for row in rows] == ["5-6", "7-8", "9-10", "11-12", "13-14"]
    assert {row["sentences"] for row in rows} == {"8"}


def test_the_first_releases_scores_give_every_table_and_chart(tmp_path):
    run = ROOT / "tests/stored/v1/run"
    views = {
        "": "parameters",
        "--by-length": "source length",
        "--curves train-loss": "bits a token",
    }
    for flags, axis in views.items():
        assert "old" in ok("compare", f"old={run}", flags, "--format latex --chart c.svg").out
        assert f"{axis}</text>" in (tmp_path / "c.svg").read_text()


def write_history(folder, losses, key="nll_loss"):
    folder.mkdir()
    for update, loss in losses.items():
        Journal(folder / HISTORY).append(update, loss=loss * math.log(2))
        Journal(folder / HISTORY).append(
            update, valid={key: loss, "ppl": 1} if key != "loss" else {key: loss}
        )


@pytest.mark.parametrize("curve", ["valid-loss", "train-loss"])
def test_a_curve_is_the_mean_of_its_seeds_as_far_as_all_go(tmp_path, curve):
    write_history(tmp_path / "a1", {10: 6, 30: 2, 40: 1})
    write_history(tmp_path / "a2", {10: 8, 20: 2, 30: 6, 40: math.nan})
    write_history(tmp_path / "b", {10: 5})
    run = ok("compare a=a1,a2 b --json --curves", curve)
    points = json.loads(run.out)["systems"]["a"]
    figures = [value for point in points for value in point.values()]
    assert figures == pytest.approx([10, 7, 1, 20, 3, 1, 30, 4, 2])
    assert "the curve of a ends at update 30" in run.log
    table = " ".join(ok("compare a=a1,a2 b --curves", curve).out.split())
    assert "a 2 3.00 ± 1.00 20 4.00 ± 2.00 30 b 1 5.00 10" in table


def test_mistakes_are_named(tmp_path):
    write_history(tmp_path / "a", {10: 6})
    write_history(tmp_path / "other", {10: 6}, key="loss")
    for flags, message in {
        "--curves valid-bleu": "train with --eval-bleu",
        "other --curves valid-loss": "other has the loss, as the criterion logs it",
        "--curves loss": "is one of valid-loss",
        "--curves valid-loss --by-length --metric chrf": "- --metric\n  - --by-length",
        "--lengths 0,5": "at least 1",
        "--lengths ten": "takes numbers",
        "--chart a.eps": ".pdf",
    }.items():
        assert message in ext("compare a", flags).error
