"""The demo, the Tatoeba recipe and set-up, as a user runs them."""

import functools
import http.server
import threading
import zipfile
from pathlib import Path

import pytest

from fairseq_ext.corpus import cldr
from tests import toy
from tests.commands import SIZES, ext, ok, spawn, words

ROOT = Path(__file__).parent.parent


@pytest.fixture
def archives(raw, tmp_path):
    """In the layout of manythings.org."""
    folder = tmp_path / "site"
    folder.mkdir()
    for language, code in (("es", "spa"), ("de", "deu")):
        rows = zip(
            *(toy.lines(raw / f"train.{side}")[:100] for side in ("en", language)), strict=True
        )
        with zipfile.ZipFile(folder / f"{code}-eng.zip", "w") as archive:
            archive.writestr(f"{code}.txt", "".join(f"{a}\t{b}\tCC-BY\n" for a, b in rows))
    return folder


@pytest.fixture
def site(archives):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archives)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_keeps_only_whole_archives(site, archives, tmp_path):
    (archives / "fra-eng.zip").write_text("<html>Moved</html>")
    command = "download tatoeba --mirror", site, "--out", tmp_path / "raw", "--lang-pairs"
    ok(*command, "en-es,de-en")
    assert "did not send a zip archive" in ext(*command, "en-fr").error
    assert "404" in ext(*command, "en-sv").error
    assert sorted(p.name for p in (tmp_path / "raw").iterdir()) == ["deu-eng.zip", "spa-eng.zip"]


def test_the_tatoeba_recipe_runs_on_manythings_archives(archives, tmp_path):
    settings = {"OUT": str(tmp_path / "a folder"), "TARGETS": "es", "UPDATES": "20"}
    run = spawn(ROOT / "scripts/tatoeba.sh", archives, *words(SIZES), env=settings)
    assert run.returncode == 0, run.stderr
    assert "decoder: committed" in run.stdout
    assert "tok:13a" in run.stdout


def test_the_demo_corpus_repeats_no_phrase_in_any_language(tmp_path):
    cldr.write_corpus(tmp_path, {"test": 100, "train": 400})
    for language in (cldr.SOURCE, *cldr.TARGETS):
        phrases = toy.lines(tmp_path / f"test.{language}") + toy.lines(
            tmp_path / f"train.{language}"
        )
        assert len(set(phrases)) == len(phrases) == 500


def test_the_demo_shows_its_commands_and_results(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("fairseq_ext.cli.demo._SIZES", {"test": 2, "valid": 2, "train": 100})
    run = ok("demo --updates 20 --out", tmp_path / "demo")
    printed = capfd.readouterr()
    assert "$ fairseq-train" in printed.err
    for part in ("BLEU", "en-az", "decoder: committed"):
        assert part in printed.out
    assert "not a benchmark" in run.out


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
