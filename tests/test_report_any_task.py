"""The report of a run whose checkpoint has no description of ours."""

import re
import shutil

import pytest
import torch

from fairseq_ext.checkpoints.finding import open_model
from tests.commands import ROOT, ok, train

RECORDS = ("history.jsonl", "lca.sqlite", "gradient_stats.jsonl")


@pytest.fixture(scope="module")
def stock(data, tmp_path_factory):
    flags = "--task translation -s en -t es --arch transformer --share-all-embeddings"
    return train(data, tmp_path_factory.mktemp("stock"), flags, "--max-update 1")


def report_of(state, folder):
    torch.save(state, folder / "checkpoint_last.pt")
    for name in RECORDS:
        shutil.copy(ROOT / "tests/stored/v1/run" / name, folder)
    # The charts have tests of their own, and take seconds.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairseq_ext.analysis.charts.drawing.render", lambda *_: b"<svg/>")
        log = ok("report", folder).log
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Training loss", "LCA by layer", "Gradient by layer"))
    return dict(re.findall("<tr><th>([^<]*)</th><td>([^<]*)</td></tr>", page)), log


@pytest.mark.parametrize(
    ("task", "arch"), [("translation", "transformer"), ("translation", "mine"), ("mine", "mine")]
)
def test_the_summary_needs_neither_the_task_nor_the_architecture(stock, tmp_path, task, arch):
    state = torch.load(stock.last, weights_only=True)
    state["cfg"]["task"]["_name"] = task
    vars(state["cfg"]["model"]).update(arch=arch, _name=arch)
    facts, _ = report_of(state, tmp_path)
    counted = f"{sum(each.numel() for each in open_model(stock.last).model.parameters()):,}"
    assert [facts[key] for key in ("Task", "Architecture", "Parameters")] == [task, arch, counted]


def test_a_checkpoint_that_holds_a_users_own_object_is_left_out(tmp_path):
    facts, log = report_of({"model": {}, "task_state": ROOT}, tmp_path)
    assert "does without the checkpoint" in log
    assert "Best validation loss" in facts
