"""Kills, full disks and Ctrl-C."""

import errno
from pathlib import Path
from unittest.mock import patch

import pytest

from benchmarks import crashes
from tests.commands import GATED, ext, ok, train


@pytest.fixture(scope="module")
def uninterrupted(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    crashes.finish(data, folder)
    return folder


@pytest.mark.parametrize(
    "moment", [crashes.Moment(19, 0.01), crashes.Moment(10, during="checkpoint_[0-9]*.tmp")]
)
def test_a_killed_run_resumes_to_the_same_end(data, uninterrupted, tmp_path, moment):
    crashes.kill(data, tmp_path, moment)
    crashes.finish(data, tmp_path)
    assert "Loaded checkpoint" in (tmp_path / "train.log").read_text()
    assert crashes.differences(tmp_path, uninterrupted) == []


def test_a_finished_run_takes_no_further_update(data, tmp_path):
    before = train(data, tmp_path, GATED, "--max-update 3").last.read_bytes()
    assert train(data, tmp_path, GATED, "--max-update 3").last.read_bytes() == before


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "accident", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
@pytest.mark.parametrize(
    ("command", "file"), [("prepare", "test.en-es.es"), ("export", "export.json")]
)
def test_an_accident_leaves_the_earlier_output_whole(
    raw, learned, tmp_path, command, file, accident
):
    source = (raw, "--lang-pairs en-es") if command == "prepare" else (learned.best,)
    ok(command, *source, "--out", tmp_path / "out")
    before, real_open = contents(tmp_path), Path.open

    def failing_open(path, mode="r", *rest, **named):
        if path.name == file and "w" in mode:
            raise accident
        return real_open(path, mode, *rest, **named)

    change = "--vocab-size 50" if command == "prepare" else "--pair en-es"
    with patch.object(Path, "open", failing_open):
        error = ext(command, *source, change, "--out", tmp_path / "out").error
    full = f"error: cannot write {tmp_path / 'out'}: No space left on device. Make room, or write"
    assert error == (130 if isinstance(accident, KeyboardInterrupt) else f"{full} to another disk")
    assert contents(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
