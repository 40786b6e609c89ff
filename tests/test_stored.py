"""What earlier releases stored opens, and gives the same output."""

import json
import shutil

import pytest

from fairseq_ext.analysis import lca
from fairseq_ext.checkpoints.reading import Checkpoint
from tests.commands import ROOT, ok, train
from tests.stored import make, make_converted, make_methods


@pytest.fixture
def stored(request, tmp_path):
    version = getattr(request, "param", "v1")
    return shutil.copytree(ROOT / "tests/stored" / version, tmp_path / "stored")


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


@pytest.mark.parametrize("stored", ["v1", "v2", "v2/methods"], indirect=True)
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


@pytest.mark.parametrize("stored", ["v2"], indirect=True)
def test_the_run_of_a_converted_model_resumes(stored):
    updates = make_converted.UPDATES + 2
    flags = make_converted.TRAINING, f"--max-update {updates}"
    run = train(stored / "data-bin", stored / "run", *flags, sizes="")
    assert Checkpoint(run.last).updates == updates


@pytest.mark.parametrize("stored", ["v2/methods"], indirect=True)
@pytest.mark.parametrize("name", make_methods.RUNS)
def test_the_run_of_each_later_method_resumes(stored, name):
    updates = make_methods.UPDATES + 2
    flags = make_methods.COMMON, make_methods.RUNS[name], f"--max-update {updates}"
    run = train(stored / "data-bin", stored / name, *flags, sizes=make_methods.SIZES)
    assert Checkpoint(run.last).updates == updates


@pytest.mark.parametrize("stored", ["v2/methods"], indirect=True)
def test_a_stored_tradeoff_chooses_the_depths_that_it_did(stored):
    ok("export", stored / "nested", "--depths-from", stored / "nested", "--out", stored / "again")
    then = expected(stored, "translations")["chosen-depths"]
    assert make.translations(stored / "again") == pytest.approx(then, abs=1e-4)
