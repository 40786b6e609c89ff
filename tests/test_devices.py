"""Training, resuming, export and decoding on the stand-in device, which needs its own process.

A tensor on the wrong device makes its case fail.
"""

import json
import sys

import pytest

from benchmarks import stand_in
from benchmarks.gpu.checks import DTYPES, METHODS, TOLERANCES
from tests import on_stand_in, toy
from tests.commands import ROOT, spawn

pytestmark = pytest.mark.skipif(
    not stand_in.is_supported(), reason="the stand-in device does not work with this torch"
)

# The other updates start, resume or end the run, start a search of MUiR, or commit the gates.
ORDINARY_UPDATES = (3, 6, 7)


@pytest.fixture(scope="module")
def folder(data, learned, raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    run = spawn(
        sys.executable, "-m", on_stand_in.__name__, folder, data, learned.best, raw, cwd=ROOT
    )
    assert run.returncode == 0, run.stderr
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture
def result(results):
    def of(case):
        assert "error" not in results[case], results[case]["error"]
        return results[case]["value"]

    return of


@pytest.mark.parametrize("name", on_stand_in.MISTAKES)
def test_the_stand_in_refuses_what_a_gpu_does(results, name):
    symptom = "Use Tensor.cpu()" if name == "numpy" else "on the same device"
    assert symptom in results[f"mistake/{name}"]["error"]


@pytest.mark.parametrize("name", on_stand_in.READS)
def test_the_stand_in_counts_each_read_once(result, name):
    assert result(f"reads/{name}") == (name != "none")


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_as_on_the_cpu_with_two_waits_an_update(result, method, precision):
    run = result(f"{method}/{precision}")
    assert run["loss"] == pytest.approx(run["on_cpu"], abs=TOLERANCES[precision])
    assert run["loss"] < 7, "the loss of an untrained model is about 8 bits"
    for update in ORDINARY_UPDATES:
        ours, lines = run["waits"][update - 1]
        assert 1 <= ours <= 2, f"update {update}:\n{lines}"


@pytest.mark.parametrize("precision", TOLERANCES)
def test_lca_allocates_as_on_the_cpu(result, precision):
    assert result(f"allocation/{precision}") <= TOLERANCES[precision]


def test_probes_have_their_own_random_numbers_and_leave_the_devices_alone(result):
    drawn = result("random state")
    assert drawn["after"] == drawn["expected"]
    assert len({drawn["expected"], *drawn["probes"]}) == 3


@pytest.mark.parametrize("task", on_stand_in.OTHER_TASKS)
def test_other_tasks_train_in_fp16_as_on_the_cpu(result, task):
    on_cpu, on_device = result(task)
    assert on_device == pytest.approx(on_cpu, abs=TOLERANCES["fp16"])


def test_pruning_in_fp16_trains_as_on_the_cpu_and_waits_only_at_a_cut(result):
    run = result("pruning")
    assert run["loss"] == pytest.approx(run["on_cpu"], abs=TOLERANCES["fp16"])
    assert all(1 <= run["waits"][update - 1] <= 2 for update in (3, 5))


def test_several_domains_train_under_amp(result):
    assert 0 < result("domains") < 10


def test_neither_a_resume_nor_lca_changes_a_run_with_dropout_and_noise(result, folder):
    result("resumed")
    toy.assert_same_weights(*(folder / run / "checkpoint_last.pt" for run in ("whole", "resumed")))


@pytest.mark.parametrize("precision", DTYPES)
def test_an_export_scores_and_a_checkpoint_translates_as_on_the_cpu(result, precision):
    assert result(f"export/{precision}") <= TOLERANCES[precision]
    assert result(f"translate/{precision}") == result("translate/cpu")


def test_fairseq_generate_in_fp16_gives_the_cpus_translations(result):
    on_cpu, on_device = result("generate")
    assert len(on_cpu) == 30
    assert on_device == on_cpu


def test_a_step_of_decoding_waits_once(result):
    assert result("decoding waits") == [[1, 1], [1, 1]]
