"""fairseq-ext shrink from end to end, on tiny models and with timings that are made up."""

import json
import shutil
from itertools import count

import pytest
import yaml

import fairseq_ext
from fairseq_ext.analysis.scoring import significance
from fairseq_ext.formats.shrunk import Shape
from fairseq_ext.shrinking import (
    ShrinkOptions,
    TextOptions,
    course,
    planning,
    running,
    shrink,
    teacher,
    timing,
    verifying,
)
from fairseq_ext.shrinking.distilling import Distiller
from fairseq_ext.text.scoring import Scorer
from tests import toy
from tests.commands import ext, ok


@pytest.fixture(autouse=True)
def speeds(monkeypatch):
    """A beam costs its width and a decoder its depth. Set `shrunk` for the last timing."""
    last = {"original": 1.0, "original, greedy": 0.5, "shrunk": 0.1}

    def gain_of(meter, student):
        pair = student.engine.description.pairs[0]
        whole, cut = (
            m.engine.footprint(pair).depths["decoder"] for m in (meter._original, student)
        )
        return whole / cut

    def seconds_at(meter, beams):
        return {beam: (beam + 3) * 1e-4 for beam in beams}

    monkeypatch.setattr(timing.SpeedMeter, "seconds_at", seconds_at)
    monkeypatch.setattr(timing.SpeedMeter, "gain_of", gain_of)
    monkeypatch.setattr(verifying, "best_seconds", lambda works, _: {n: last[n] for n in works})
    monkeypatch.setattr(significance, "RESAMPLES", 20)
    monkeypatch.setattr(running, "write_report", lambda *_: None)
    return last


@pytest.fixture
def text(raw, tmp_path):
    """English alone for training, with references for the held-out text."""
    (folder := tmp_path / "text").mkdir()
    for name in ("train.en", "valid.en", "valid.es", "test.en", "test.es"):
        shutil.copy(raw / name, folder)
    return folder


def stored(out):
    return json.loads((out / "shrink.json").read_text(encoding="utf-8"))


def count_calls(monkeypatch, owner, name, fails_at=None):
    calls, real = [], getattr(owner, name)

    def counted(*arguments, **options):
        if len(calls) == fails_at:
            raise KeyboardInterrupt
        calls.append(arguments)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_a_missed_budget_keeps_the_model_and_more_training_meets_it(learned, text, tmp_path):
    out = tmp_path / "small"
    command = "shrink", learned.last, text, "--lang-pairs en-es --max-loss 15 --lr 0.1 --out", out
    missed = ext(*command, "--updates 1")
    first = stored(out)
    assert missed.error == 1 and not first["holds"]
    assert f"{first['tests'][0]['loss'] - 15:.2f} more than --max-loss 15" in missed.out
    assert "--updates 2" in missed.out and fairseq_ext.load(out / "model").translate("red cat")

    met = ok(*command, "--updates 250")
    result, small = stored(out), fairseq_ext.load(out / "model")
    assert "meets its targets" in met.out and "made for text like train.en" in met.out
    assert (result["training"]["updates"], result["training"]["references"]) == (250, 0)
    shape = {"encoder": 1, "decoder": 1, "beam": 1, "is_trimmed": True}
    assert result["systems"]["shrunk"]["shape"] == shape
    assert small.engine.description.search["beam"] == 1
    assert (
        len(small.engine.description.target_words) < result["systems"]["original"]["target_words"]
    )
    translations = small.translate(toy.lines(text / "test.en"))
    bleu, _ = Scorer("13a").score("bleu", translations, toy.lines(text / "test.es"))
    assert bleu == pytest.approx(result["tests"][0]["bleu"]["shrunk"]) and bleu > 70
    assert fairseq_ext.load(out / "checkpoint").translate("red cat runs") == "rojo gato corre"


def test_a_narrower_beam_needs_no_training_and_the_measured_speed_decides(
    learned, text, tmp_path, speeds, monkeypatch
):
    updates, out = count_calls(monkeypatch, Distiller, "update"), tmp_path / "small"
    command = "shrink", learned.last, text, "--lang-pairs en-es --speedup 1.4 --max-loss 20 --out"
    speeds["shrunk"] = 0.8
    run = ext(*command, out)
    assert run.error == 1 and "1.25 times as fast, 0.15 short of --speedup 1.4" in run.out
    assert not updates and "was not trained" in run.out
    assert fairseq_ext.load(out / "model").engine.description.search["beam"] == 2
    speeds["shrunk"] = 0.5
    assert json.loads(ok(*command, out, "--json").out)["speedup"] == 2


def test_a_trial_decides_between_shapes_that_are_fast_enough(learned, text, tmp_path, monkeypatch):
    """Both are estimated from the lower of the two timings of greedy search."""
    ladders, beam_costs = [[Shape(1, depth, 1)] for depth in (1, 2)], iter([9.0, 2.0])

    def seconds_at(meter, beams):
        cost = next(beam_costs)
        return {beam: 1 if beam == 1 else cost for beam in beams}

    monkeypatch.setattr(timing.SpeedMeter, "seconds_at", seconds_at)
    monkeypatch.setattr(planning, "ladders", lambda *_: ladders)
    flags = "--lang-pairs en-es --speedup 1.5 --depths 1 --updates 1 --minutes 999"
    ext("shrink", learned.last, text, flags, "--out", tmp_path / "small")
    result = stored(tmp_path / "small")
    assert [result["candidates"][str(shape)] for (shape,) in ladders] == [4, 2]
    assert result["systems"]["shrunk"]["shape"]["decoder"] == 2


def test_a_killed_job_goes_on_to_the_same_model_and_another_job_is_refused(
    learned, text, tmp_path, monkeypatch
):
    def run(out, **more):
        options = ShrinkOptions(updates=12, lr=0.03, depths=("1",), **more)
        return shrink(learned.last, text, "en-es", tmp_path / out, options)

    def weights(out):
        return (tmp_path / out / "model/model.bin").read_bytes()

    monkeypatch.setattr(course, "SAVE_SECONDS", 0)
    monkeypatch.setattr(course, "_WORK_PER_SAVE", 0)
    run("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        count_calls(patch, Distiller, "update", fails_at=7)
        run("killed")
    assert not (tmp_path / "killed/model").exists()
    updates = count_calls(monkeypatch, Distiller, "update")
    lessons = count_calls(monkeypatch, teacher, "translate_lines")
    assert run("killed").training.updates == 12
    assert len(updates) == 5 and weights("killed") == weights("whole")
    assert {line for _, lines, _ in lessons for line in lines} <= set(toy.lines(text / "test.en"))
    (tmp_path / "new.en").write_text(f"red red red\n{toy.lines(text / 'train.en')[0]}\n")
    again = run("killed", max_loss=100, text=TextOptions(also_test=(str(tmp_path / "new.en"),)))
    assert again.holds and len(updates) == 5 and again.tests[-1].sentences == 1

    (text / "train.en").write_text("\n".join(toy.lines(text / "train.en")[:300]))
    with pytest.raises(fairseq_ext.UserError, match=r"differed: training text.*--restart"):
        run("killed")
    assert weights("killed") == weights("whole")
    lessons.clear()
    assert run("killed", restart=True).training.available == 300
    assert weights("killed") != weights("whole") and not lessons
    shutil.rmtree(tmp_path / "killed/.shrinking")
    with pytest.raises(fairseq_ext.UserError, match=r"cannot go on.*--restart"):
        run("killed")


def test_training_ends_by_the_clock_and_more_minutes_go_on(learned, text, tmp_path, monkeypatch):
    updates = count_calls(monkeypatch, Distiller, "update")
    monkeypatch.setattr(running.Clock, "now", lambda _: len(updates) / 2)

    def run(minutes):
        options = ShrinkOptions(minutes=minutes, depths=("1",))
        return shrink(learned.last, text, "en-es", tmp_path / "out", options)

    first, second = run(0.5), run(1)
    assert 0.4 < first.minutes <= 0.5 and 0.9 < second.minutes <= 1
    assert first.training.updates + 50 < second.training.updates <= len(updates)


def test_the_teacher_gets_time_where_scoring_needs_it_all(learned, text, tmp_path, monkeypatch):
    monkeypatch.setattr(timing.SpeedMeter, "seconds_at", lambda _, beams: dict.fromkeys(beams, 2))
    ticks = count()
    monkeypatch.setattr(running.Clock, "now", lambda _: next(ticks) / 100)
    result = shrink(
        learned.last, text, "en-es", tmp_path / "out", ShrinkOptions(minutes=1, updates=1)
    )
    assert result.training.taught > 64  # which are translated at a time


def test_without_references_it_claims_no_bleu_and_all_pairs_of_gates_stay(learned, raw, tmp_path):
    shutil.copy(raw / "train.en", tmp_path / "notes.txt")
    out, flags = tmp_path / "out", "--lang-pairs en-es,en-de --updates 2 --depths 1 --held-out 9"
    run = ext("shrink", learned.last, tmp_path / "notes.txt", flags, "--out", out)
    assert run.error == 1 and "below --min-agreement 80" in run.out
    assert "BLEU" not in run.out + (out / "model/README.md").read_text(encoding="utf-8")
    assert [(each["pair"], each["bleu"]) for each in stored(out)["tests"]] == [
        ("en-es", {}),
        ("en-de", {}),
    ]
    assert fairseq_ext.load(out / "model").pairs == ["en-es", "en-de"]


@pytest.mark.parametrize(("family", "pair"), [("madlad", "en-es"), ("mbart50", "en_XX-es_XX")])
def test_a_hugging_face_model_gets_a_card_with_its_licence(models, tmp_path, family, pair):
    model = shutil.copytree(models(family)[0], tmp_path / "base")
    (model / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    text = toy.write_corpus(tmp_path / "text", (("test", 2), ("valid", 2), ("train", 30)))
    (tmp_path / "other.en").write_text("blue bird here\n")
    flags = f"--lang-pairs {pair} --updates 2 --depths 50% --max-loss 100 --also-test"
    ok("shrink", model, text, flags, tmp_path / "other.en", "--out", tmp_path / "out")
    result, card = stored(tmp_path / "out"), (tmp_path / "out/model/README.md").read_text()
    assert (result["training"]["references"], result["training"]["taught"]) == (30, 0)
    assert [(t["name"], t["is_judged"]) for t in result["tests"]] == [
        ("test.en", True),
        ("other.en", False),
    ]
    metadata = yaml.safe_load(card.split("---\n")[1])
    assert (metadata["license"], metadata["language"]) == ("cc-by-nc-4.0", ["en", "es"])
    assert metadata["model-index"][0]["results"][0]["dataset"]["name"] == "test.en"
    assert "fairseq-ext translate ." in card and str(tmp_path) not in card


def test_mistakes_are_named_and_a_users_folder_is_left_alone(learned, text, tmp_path):
    def error(flags, out=tmp_path / "out"):
        return ext("shrink", learned.last, text, "--lang-pairs", flags, "--out", out).error

    both = error("en-es --speedup 0.5 --minutes nan")
    assert "--speedup must be at least 1" in both and "--minutes must be above 0" in both
    assert "was not made by this command" in error("en-es", out=text)
    assert not (text / ".shrinking").exists()
    assert "does not know en-fr" in error("en-fr")
    assert "the decoder has 2 layers" in error("en-es --depths 3")
