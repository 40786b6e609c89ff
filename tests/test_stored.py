"""What earlier releases stored opens, and gives the same output."""

import json
import shutil

import pytest

from fairseq_ext.analysis import lca
from tests.commands import ROOT, ok, train
from tests.stored import make


@pytest.fixture(params=sorted((ROOT / "tests/stored").glob("v*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def test_checkpoints_and_exports_translate_as_they_did(stored):
    for model, translations in expected(stored, "translations").items():
        assert make.translations(stored / model) == pytest.approx(translations, abs=1e-4), model


def test_the_data_bin_and_the_saved_scores_give_the_same_figures(stored):
    now = ok("evaluate", stored / "run", "--data", stored / "data-bin", "--beam 1 --json")
    then = ok("compare", stored / "run", "--metric chrf --json")
    mean = json.loads(then.out)["systems"][0]["scores"]["mean"]["mean"]
    assert json.loads(now.out)["mean"]["chrf"] == pytest.approx(mean)
    ok("prepare", stored / "raw", "--subword-model", stored / "data-bin", "--out", stored / "again")
    assert (
        len({(stored / name / "train.en-de.de.bin").read_bytes() for name in ("data-bin", "again")})
        == 1
    )


def test_the_run_keeps_its_records_and_resumes(stored):
    assert make.allocation(stored / "run") == pytest.approx(expected(stored, "allocation"))
    further = f"--max-update {make.UPDATES + 2}"
    train(stored / "data-bin", stored / "run", make.TRAINING, further, sizes=make.SIZES)
    assert lca.view(stored / "run").updates[[0, -1]].tolist() == [100, make.UPDATES + 2]
