"""What a killed command left is cleared, and a write that finds no room says so."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import save_file

from fairseq_ext import UserError
from fairseq_ext.formats.folders import replacing
from tests.test_folders import NEW, OLD, make, texts

WRITER = """
import pathlib, sys
from fairseq_ext.formats.folders import replacing
from fairseq_ext.formats.staging import scratch_for
with replacing(pathlib.Path(sys.argv[1]), "m.json", 1) as staging, scratch_for(staging) as scratch:
    pathlib.Path(scratch, "spool").write_text("another copy")
    (staging / "corpus").write_text("a copy")
    print(flush=True)
    input()
"""


def test_a_rerun_clears_the_folder_of_a_dead_command_and_not_of_a_live_one(tmp_path):
    out, pipes = tmp_path / "out [1]", dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WRITER, out], **pipes) as writer:
        writer.stdout.readline()
        make(out, OLD)
        assert [path.read_text() for path in tmp_path.glob(".*.new/corpus")] == ["a copy"]
        writer.kill()
    make(out, NEW)
    assert list(tmp_path.iterdir()) == [out]


def test_a_folder_without_a_lock_is_cleared_after_a_day_of_silence(tmp_path):
    names = ".out.0123abcd.new", ".out.4567abcd.new", ".out.mine.new", ".other.0123abcd.new"
    for name in names:
        (tmp_path / name).mkdir()
    (tmp_path / names[1] / "being written").touch()
    for name in names:
        os.utime(tmp_path / name, (0, 0))
    make(tmp_path / "out", OLD)
    assert {path.name for path in tmp_path.iterdir()} == {"out", *names[1:]}


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("save", [save_file, lambda _, path: path.write_bytes(bytes(9999))])
def test_a_write_that_finds_no_room_is_explained_and_loses_nothing(save, tmp_path):
    make(out := tmp_path / "out", OLD)
    with (
        pytest.raises(UserError, match=r"cannot write .*out: File too large\. Make room"),
        replacing(out, "m.json", 1) as staging,
        room_for(1000),
    ):
        save({"weights": torch.zeros(9999)}, staging / "model")
    assert texts(out) == OLD
    assert list(tmp_path.iterdir()) == [out]
