"""The parts of shrink that need no training: the text, the plan, the rate and the verdict."""

import math
from dataclasses import replace
from itertools import islice, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ext import UserError
from fairseq_ext.formats.shrunk import MeasuredModel, Shape, Shrunk, Targets, TrainingRecord
from fairseq_ext.serving.loading import load_translator
from fairseq_ext.shrinking import TextOptions, distilling, planning, timing
from fairseq_ext.shrinking.card import card
from fairseq_ext.shrinking.report import write_report
from fairseq_ext.shrinking.student import spaced_layers
from fairseq_ext.shrinking.text import HeldOut, read_text
from fairseq_ext.shrinking.verifying import score_set
from fairseq_ext.text.languages import Pair, parse_pairs

PAIR = Pair("en", "de")


def numbered(word, count=20):
    return "".join(f"{word} number {n}\n" for n in range(count))


def read(tmp_path, files, pairs="en-de", raw="", **options):
    for name, content in files.items():
        (tmp_path / "raw" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "raw" / name).write_text(content, encoding="utf-8")
    (scratch := tmp_path / "scratch").mkdir()
    given = TextOptions(**options)
    return read_text(
        tmp_path / "raw" / raw, parse_pairs(pairs), given, scratch, tmp_path / "raw/out"
    )


def test_parallel_and_source_text_mix_and_each_test_set_stands_alone(tmp_path):
    files = {
        "train.en": numbered("one"),
        "train.de": numbered("eins"),
        "more.en": numbered("two") + "\ntwo number 0\nheld\n",
        "news.de": numbered("zwei"),
        "notes.txt": "not a corpus\n",
        "out/old.en": "of an earlier run\n",
        "test_a.en-de.tsv": "held\tgehalten\n",
        "test_b.en": "apart\n",
        "test_b.de": "getrennt\n",
        "test_c.en": "alone\n",
    }
    text = read(tmp_path, files)
    assert {(each.name, len(each.references)) for each in text.tests} == {
        ("test_a.en-de.tsv", 1),
        ("test_b.en", 1),
        ("test_c.en", 0),
    }
    (valid,), rows = text.valid, list(text.rows(PAIR))
    assert valid.references and not {"held", *valid.sources} & {row.source for row in rows}
    assert sum(not row.target for row in rows) == 20
    assert len(rows) + text.dropped.total() == 43 and text.unused == ["news.de", "notes.txt"]


@pytest.mark.parametrize(
    ("name", "raw"),
    [("train.txt", ""), ("train.txt", "train.txt"), ("a/b.eng.txt", ""), ("en.txt", "")],
)
def test_source_text_alone_gives_three_sets_that_share_no_sentence(tmp_path, name, raw):
    text = read(tmp_path, {name: numbered("one, two", 40) * 2}, raw=raw)
    sets = [row.source for row in text.rows(PAIR)], text.valid[0].sources, text.tests[0].sources
    assert list(map(len, sets)) == [32, 4, 4] and len(set().union(*sets)) == 40


def test_flags_name_files_and_general_text_never_outweighs_the_own(tmp_path):
    files = {"a.en": numbered("own"), "b.en": numbered("web", 99), "x": "one\n", "y": "eins\n"}
    text = read(tmp_path, files, general=("b.en",), also_test=("x,y",))
    rows = text.shuffled(1000)
    assert [sum(word in row.source for row in rows) for word in ("own", "web")] == [16, 16]
    assert [(each.is_judged, each.references) for each in text.tests] == [
        (False, [["eins"]]),
        (True, []),
    ]


def test_a_stray_text_file_is_no_corpus_and_two_named_sides_are_one_set(tmp_path):
    files = {
        "train.de-en.tsv": "".join(f"Satz Nummer {n}\tsentence number {n}\n" for n in range(20)),
        "credits.txt": "By us.\n",
    }
    files |= {"talks.de-en.en": "talk\n", "talks.de-en.de": "Rede\n"}
    text = read(tmp_path, files, test=("talks.de-en.en,talks.de-en.de",))
    assert (text.files, text.unused) == (["train.de-en.tsv"], ["credits.txt"])
    assert [(each.name, each.sources) for each in text.tests] == [("talks.de-en.en", ["talk"])]


def test_a_source_has_references_in_one_pair_and_none_in_another(tmp_path):
    text = read(
        tmp_path, {"train.en": numbered("one"), "train.de": numbered("eins")}, "en-de,en-fr"
    )
    assert [{bool(row.target) for row in text.rows(p)} for p in text.spools] == [{True}, {False}]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.de": numbered("eins")}, "no training text for en-de"),
        ({"train.en": numbered("one"), "train.de": "eins\n"}, "must match line for line"),
        ({"train.en-de.en": numbered("one")}, "has no partner"),
        ({"train.en": "one\n"}, "too few sentences"),
    ],
)
def test_text_that_cannot_serve_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, files)


@given(st.integers(1, 24), st.integers(1, 24), st.floats(1, 12))
def test_the_plan_is_the_gentlest_shape_that_is_fast_enough(encoder, decoder, wanted):
    def speedup(shape):
        return (encoder + 3 * decoder) / (shape.encoder + 3 * shape.decoder)

    for shapes in planning.ladders(Shape(encoder, decoder, 4), trims=True):
        assert (shapes[0].encoder, shapes[0].decoder) == (encoder, decoder)
        steps = {(a.encoder - b.encoder, a.decoder - b.decoder) for a, b in pairwise(shapes)}
        assert steps <= {(1, 0), (0, 1)}
        enough = [each for each in shapes if speedup(each) >= wanted * planning.MARGIN]
        assert planning.gentlest(shapes, speedup, wanted) == (enough or [Shape(1, 1, 1, True)])[0]


def test_a_deeper_cut_that_measures_slower_is_not_taken():
    (shapes,) = planning.ladders(Shape(6, 6, 4), False, planning.read_depths(["50%", "1"], 6))
    assert planning.gentlest(shapes, lambda shape: {3: 2.0, 1: 0.1}[shape.decoder], 5).decoder == 3


def test_the_layers_that_stay_are_evenly_spaced_from_the_first_to_the_last():
    assert [spaced_layers(6, k) for k in (1, 2, 3)] == [[0], [0, 5], [0, 2, 5]]


@pytest.mark.parametrize("steps", [-2, -1, 0, 1, 2])
def test_trials_find_the_best_rate_and_pass_over_one_that_diverges(steps):
    best = distilling.USUAL_RATE * 3.0**steps

    def loss(rate):
        return math.nan if rate > 2 * best and steps >= -1 else abs(math.log(rate / best))

    assert distilling.search_rate(loss) == pytest.approx(best)


@given(st.integers(1, 9), st.integers(0, 30))
def test_batches_go_on_where_they_stopped(count, done):
    whole = list(islice(distilling.in_passes(list(range(count)), 1), 40))
    assert (
        list(islice(distilling.in_passes(list(range(count)), 1, done), 40 - done)) == whole[done:]
    )
    assert sorted(whole[count : 2 * count]) == list(range(count))


def test_an_untrained_student_is_timed_on_outputs_as_long_as_the_originals(learned, monkeypatch):
    model, lengths = load_translator(learned.last), []
    meter = timing.SpeedMeter(model, [HeldOut("v", Pair("en", "es"), ["red cat runs"], [])], 0)
    real = timing.translate_lines

    def translate(translator, lines, pair, **options):
        if translator is model:
            return real(translator, lines, pair, **options)
        lengths.append((options["min_len"], options["max_len_b"]))

    monkeypatch.setattr(timing, "translate_lines", translate)
    assert meter.gain_of("a student") > 1 and meter.seconds_at([1])[1] > 0
    count = len(model.score("red cat runs", "rojo gato corre", target="es").tokens) - 1
    assert set(lengths) == {(count, count)}


@pytest.fixture
def result():
    references = ["ein Hund läuft im Park", "eine Katze schläft im Haus"]
    text = HeldOut("<b>|.en", PAIR, ["a dog", "<script>a cat"], [references])
    scores = score_set(text, {"original": references, "shrunk": [references[0], "ein Ding"]})
    speeds = {"original": 10, "shrunk": 30}
    systems = {
        name: MeasuredModel(Shape(6, 6, 1), "torch", 9, 1, each) for name, each in speeds.items()
    }
    training = TrainingRecord(["train.en"], [], [], 9, 9, 0, {}, 5, 1.0, 0.01, {}, "float32")
    targets = Targets(3, 100, 80)
    return Shrunk(
        "a/model", ["en-de"], targets, systems, 1, 2, [scores], {"x": 3}, training, 1, 1, "0"
    )


def test_both_targets_must_hold_on_every_file_that_is_judged(result):
    (scores,) = result.tests
    assert result.holds and scores.loss_interval[0] <= scores.loss <= scores.loss_interval[1]
    assert not replace(result, targets=Targets(3.01, 100, 80)).holds
    strict = replace(result, targets=Targets(3, scores.loss - 0.01, 0))
    assert not strict.holds and replace(strict, tests=[replace(scores, is_judged=False)]).holds
    assert Shrunk.from_json(result.to_json()) == result


def test_the_report_and_the_card_show_users_text_as_text(result, tmp_path):
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;a cat" in page and "<script>" not in page and "a dog" not in page
    assert "data:image/svg+xml" in page
    text = card(result, {})
    assert "base_model: a/model" in text and r"\<b\>\|.en" in text
