"""The demo and set-up, as a user runs them."""

from fairseq_ext.corpus.public import cldr
from tests import toy
from tests.commands import ROOT, ext, ok, spawn


def test_the_demo_corpus_repeats_no_phrase_in_any_language(tmp_path):
    cldr.write_corpus(tmp_path, {"test": 100, "train": 400})
    for language in (cldr.SOURCE, *cldr.TARGETS):
        phrases = toy.lines(tmp_path / f"test.{language}") + toy.lines(
            tmp_path / f"train.{language}"
        )
        assert len(set(phrases)) == len(phrases) == 500


def test_the_demo_shows_its_commands_and_results(tmp_path, monkeypatch, capfd, quick_starts):
    monkeypatch.setattr("fairseq_ext.cli.demo._SIZES", {"valid": 2, "train": 100})
    run = ok("demo --updates 20 --test-phrases 2 --out", tmp_path / "demo")
    printed = capfd.readouterr()
    assert "$ fairseq-train" in printed.err
    assert "update 20 of 20, loss" in printed.err
    for part in ("BLEU", "en-az", "decoder: committed", "sentences/s", "cheapest depths"):
        assert part in printed.out
    assert "not a benchmark" in run.out
    assert (tmp_path / "demo/en-pt/model.pt").exists()
    for chart in ("LCA by layer", "BLEU against speed"):
        assert chart in (tmp_path / "demo/report.html").read_text()


def test_the_demo_leaves_a_users_folder_alone(tmp_path):
    (tmp_path / "run").mkdir()
    assert "choose another --out" in ext("demo --out", tmp_path).error
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_setup_names_a_missing_compiler_and_an_unsupported_python(tmp_path):
    def failure(**settings):
        return spawn(ROOT / "scripts/setup.sh", tmp_path / "venv", env=settings).stderr

    old = tmp_path / "python"
    old.write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.8.1 || exit 1\n')
    old.chmod(0o755)
    assert "is Python 3.8.1, and fairseq-ext needs 3.10 to 3.13" in failure(PYTHON=str(old))
    assert "there is no C++ compiler" in failure(CXX="no-such-compiler")
    assert not (tmp_path / "venv").exists()
