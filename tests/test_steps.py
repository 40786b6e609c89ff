"""A step is redone when the content of its inputs changes, and only then."""

import os
import shutil

import huggingface_hub.constants
import pytest
import torch

from fairseq_ext.formats.ownership import is_ours
from fairseq_ext.steps import Step
from tests.test_folders import put


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path, {"raw/train.en": "a", "raw/sub/train.de": "b"})


def perform(folder, command="make", **inputs):
    """Return why the step was run, or None."""
    step = Step(folder / "raw/out/result", [command])
    if (cause := step.begin(**inputs or {"reads": [folder / "raw"]})) is not None:
        put(step.result, {"made": "1"})
        step.finish()
    return cause


@pytest.mark.parametrize(
    "change",
    [
        lambda raw: (raw / "sub/train.de").write_text("c"),
        lambda raw: (raw / "valid.en").write_text("a"),
        lambda raw: (raw / "train.en").rename(raw / "test.en"),
        lambda raw: (raw / "train.en").unlink(),
        lambda raw: (raw / "out/result/made").write_text("by another command"),
    ],
)
def test_a_change_of_content_redoes_the_step_once(change, tmp_path):
    perform(tmp_path)
    change(tmp_path / "raw")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    assert perform(tmp_path).endswith(" changed")
    assert perform(tmp_path) is None


def test_times_hidden_files_and_the_jobs_own_results_are_no_change(tmp_path):
    (tmp_path / "raw/sub/loop").symlink_to(tmp_path / "raw")
    perform(tmp_path)
    added = {".git/index": "", "out/later": "", "out/result/notes": ""}
    put(tmp_path / "raw", {"train.en": "a", **added})
    assert perform(tmp_path) is None
    assert perform(tmp_path, "make otherwise") == "its command changed"


def test_an_input_is_read_behind_a_link(tmp_path):
    put(tmp_path, {"elsewhere/text": "a"})
    (tmp_path / "raw/linked").symlink_to(tmp_path / "elsewhere")
    perform(tmp_path)
    put(tmp_path, {"elsewhere/text": "b"})
    assert perform(tmp_path) is not None


def test_a_step_that_was_cut_short_or_whose_input_changed_meanwhile_is_redone(tmp_path):
    perform(tmp_path)
    step = Step(tmp_path / "raw/out/result", ["other"])
    step.begin([tmp_path / "raw"])
    assert "no record" in perform(tmp_path)
    step.begin([tmp_path / "raw"])
    put(tmp_path, {"raw/train.en": "changed while it ran"})
    step.finish()
    assert perform(tmp_path, "other") == f"{tmp_path / 'raw'} changed"


def test_a_name_on_the_hub_stands_for_its_revision(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    causes = []
    for commit in ("a" * 40, "a" * 40, "b" * 40):
        files = {"refs/main": commit, f"snapshots/{commit}/config.json": "{}"}
        put(tmp_path / "hub/models--some--model", files)
        causes.append(perform(tmp_path, model="some/model"))
    assert causes[1:] == [None, "some/model changed"]
    shutil.rmtree(tmp_path / "hub")
    assert all(perform(tmp_path, model="some/model") for _ in range(2))


def test_a_stock_checkpoint_counts_with_its_dictionaries(tmp_path):
    torch.save({"model": {}, "cfg": {"task": {"data": "bin"}}}, tmp_path / "model.pt")
    causes = []
    for words in ("a 1", "a 1", "b 1"):
        put(tmp_path, {"bin/dict.en.txt": words})
        causes.append(perform(tmp_path, model="model.pt"))
    assert causes[1:] == [None, "bin/dict.en.txt changed"]


@pytest.mark.parametrize("input_is_newer", [False, True])
def test_the_stamp_of_an_earlier_release_holds_until_an_input_is_newer(input_is_newer, tmp_path):
    put(tmp_path, {"run/report.html": "a page", "run/.report.html.done": "report run\n"})
    os.utime(tmp_path / "raw/train.en", (2**32 * input_is_newer,) * 2)
    step = Step(tmp_path / "run/report.html", ["report", "run"])
    for _ in range(2):
        assert (step.begin([tmp_path / "raw"]) is not None) == input_is_newer
    assert is_ours(step.result)
