"""fairseq-ext teach."""

import pytest

from fairseq_ext.data.held_out import read_references, read_sources
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.shrinking import data_bin, teach, teacher
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import ext, ok

PAIR = Pair("en", "es")


def training_pairs(folder):
    data = DataBin(folder)
    sides = read_sources(data, "train", PAIR, True), read_references(data, "train", PAIR)
    return dict(zip(*sides, strict=True))


@pytest.fixture
def text(raw, tmp_path):
    (folder := tmp_path / "text").mkdir()
    (folder / "more.en").write_text("\n".join(toy.lines(raw / "train.en")[:60]))
    return folder


def test_the_teacher_translates_what_has_no_reference(learned, raw, text, tmp_path):
    (text / "train.en-es.tsv").write_text("red red cat\tgato azul\n" * 2, encoding="utf-8")
    held_out = "--valid", raw / "valid.en", "--test", raw / "test.en"
    command = "teach", learned.last, text, "--lang-pairs en-es --keep-references", *held_out
    run = ok(*command, "--out", tmp_path / "bin")
    assert "CTranslate2 int8" in run.out and "Dropped 1: a repeat" in run.out
    taught = training_pairs(tmp_path / "bin")
    right = dict(zip(toy.lines(raw / "train.en"), toy.lines(raw / "train.es"), strict=True))
    assert taught.pop("red red cat") == "gato azul"
    assert sum(right[source] == target for source, target in taught.items()) >= 55
    assert DataBin(tmp_path / "bin").raw_text("test", PAIR, "es") == toy.lines(raw / "test.es")
    assert not list(tmp_path.glob(".*"))
    assert "was not made by this command" in ext(*command, "--out", text).error


def test_a_killed_ensemble_goes_on_and_its_bad_output_is_counted(
    learned, text, tmp_path, monkeypatch
):
    asked, real, most = [], teacher.translate_lines, 20

    def translate(translator, lines, pair, **options):
        if len(asked) >= most:
            raise KeyboardInterrupt
        answers = real(translator, lines, pair, **options)
        answers[0] = "" if not asked else answers[0]
        asked.extend(lines)
        return answers

    monkeypatch.setattr(teacher, "translate_lines", translate)
    monkeypatch.setattr(teacher, "CHUNK", 10)
    monkeypatch.setattr(data_bin, "CHUNK", 2)
    arguments = f"{learned.last}:{learned.best}", text, "en-es", tmp_path / "bin"
    with pytest.raises(KeyboardInterrupt):
        teach(*arguments)
    most = 99
    taught = teach(*arguments)
    assert sorted(asked) == sorted(toy.lines(text / "more.en"))
    assert taught.kept["en-es"] == {"train": 47, "valid": 6, "test": 6}
    assert taught.dropped[teacher.ODD_LENGTH] == 1
    assert (taught.engine, taught.without_references) == ("torch", ["valid en-es", "test en-es"])


@pytest.mark.parametrize(
    ("source", "target", "fault"),
    [
        ("a dog runs in the park", "ein Hund läuft im Park", None),
        ("a dog runs in the park", "A dog runs in the park", teacher.COPY),
        ("New York", "New York", None),
        ("a dog runs in the park", "ein Hund " + "im Park " * 5, teacher.LOOP),
        ("no " * 9, "nein " * 9, None),
        (" ".join("abcdefghijklmnopqrst"), "ein Hund", teacher.ODD_LENGTH),
    ],
)
def test_loops_copies_and_odd_lengths_are_faults(source, target, fault):
    assert teacher.fault_of(source, target, (source.split(), target.split())) == fault
