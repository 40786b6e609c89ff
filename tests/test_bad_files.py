"""Files that are damaged, foreign, too new or too large."""

import gzip
import os
import shutil

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.text.lines import MAX_LINE
from tests import corpora
from tests.commands import GATED, PLUGIN, ext, ok, spawn, train, words


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def spoil(kind, whole, path):
    state = torch.load(whole)
    if kind == "cut":
        path.write_bytes(whole.read_bytes()[:50_000])
    elif kind == "text":
        path.write_text("version https://git-lfs.github.com/spec/v1\n")
    else:
        state["task_state"]["fairseq_ext"]["format_version"] += 98 * (kind == "newer")
        contents = {
            "foreign": state["model"],
            "newer": state,
            "code": {**state, "x": MakesAFolder(path.parent / "ran")},
        }
        torch.save(contents[kind], path)


CHECKPOINTS = {
    "cut": "is cut off",
    "text": "is not a checkpoint",
    "foreign": "not a fairseq checkpoint",
    "newer": "format version 99",
    "code": "could run code",
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_bad_checkpoint_is_named_by_our_commands_and_on_resuming(kind, learned, data, tmp_path):
    spoil(kind, learned.last, path := tmp_path / "checkpoint_last.pt")
    assert CHECKPOINTS[kind] in ext("translate", path).error
    with pytest.raises(UserError, match=CHECKPOINTS[kind]):
        train(data, tmp_path, GATED, "--max-update 1")
    assert not (tmp_path / "ran").exists()


def test_fairseq_generate_names_a_checkpoint_that_carries_code(learned, data, tmp_path):
    spoil("code", learned.last, path := tmp_path / "model.pt")
    run = spawn("fairseq-generate", *words(data, PLUGIN, "-s en -t es --path", path))
    assert "mkdir, which could run code" in run.stderr
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "ran").exists()


def test_a_dictionary_that_does_not_fit_the_text_is_named(data, tmp_path):
    wrong = shutil.copytree(data, tmp_path / "bin")
    for path in wrong.glob("dict.*.txt"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:20]))
    with pytest.raises(UserError, match=r"dict\.\w+\.txt"):
        train(wrong, tmp_path, GATED, "--max-update 1")


def test_an_endless_line_is_refused_unless_it_may_be_cut(learned, tmp_path):
    endless = b"red cat\n" + b"a" * (3 * MAX_LINE) + b"\nblue dog runs\n"
    corpora.write(
        tmp_path / "raw", {f"train.{side}.gz": gzip.compress(endless) for side in ("en", "es")}
    )
    error = ext("prepare", tmp_path / "raw", "--lang-pairs en-es --out", tmp_path / "bin").error
    assert "line 2, is longer than the limit of 1,000,000 characters" in error
    command = "translate", learned.best, "-t es --beam 1"
    assert "line 2, is longer than the limit" in ext(*command, stdin=endless).error
    lines = ok(*command, "--verbatim", stdin=endless).out.splitlines()
    assert (len(lines), lines[2]) == (3, "azul perro corre")
