"""fairseq-train resumes only the run that its command describes."""

import os
import shutil
import time

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.checkpoints.reading import Checkpoint
from tests import toy
from tests.commands import PLUGIN, ROOT, ok, train
from tests.stored import make_converted


def schedule(updates):
    lengths = f"--total-num-update {updates} --warmup-updates {updates // 2}"
    return f"--lr-scheduler polynomial_decay {lengths} --max-update {updates}"


FLAGS = f"{PLUGIN} --arch deep_transformer --disable-validation --lang-pairs en-es {schedule(2)}"


@pytest.fixture(scope="module")
def starts(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("starts")
    return [train(data, folder / seed, FLAGS, "--seed", seed).last for seed in "12"]


@pytest.fixture(scope="module")
def tuned(data, starts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return train(data, folder, FLAGS, "--finetune-from-model", starts[0]).last.parent


@pytest.fixture
def run(tuned, tmp_path):
    return shutil.copytree(tuned, tmp_path / "run")


def refusal(data, run, *flags, **options):
    """Return the causes for which the command is refused. It must leave the run as it was."""
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(UserError, match="holds another run") as error:
        train(data, run, *flags, **options)
    assert {path: path.read_bytes() for path in run.iterdir()} == before
    return str(error.value).split("\n  - ")[1:]


@pytest.mark.parametrize("updates", [2, 4])
def test_other_settings_are_refused_together(data, run, updates):
    changes = "--lr 0.1 --seed 99 --weight-decay 0.5 --update-freq 2 --sampling-temperature 5"
    causes = refusal(data, run, FLAGS, schedule(updates), changes)
    assert len(causes) == 5
    assert "--lr was 0.005, and is now 0.1" in causes
    assert causes[-1].startswith("an update had 300 tokens, and now has 600")


def test_a_finished_run_takes_no_change_that_could_have_no_effect(data, run):
    causes = refusal(data, run, FLAGS, "--dropout 0.4 --accept-changes")
    assert causes == ["--dropout was 0.1, and is now 0.4"]
    pruning = "--prune-by magnitude --prune-ffn 0.5 --prune-start-update 1 --prune-end-update 2"
    assert "--prune-ffn was not set, and is now 0.5" in refusal(data, run, FLAGS, pruning)
    assert refusal(data, run, FLAGS, "--max-update 1") == ["it is past --max-update 1"]


def test_another_start_is_refused_also_after_a_resume_that_named_none(data, run, starts):
    train(data, run, FLAGS, schedule(4))
    causes = refusal(data, run, FLAGS, schedule(6), "--finetune-from-model", starts[1])
    assert causes == [f"it started from other weights than those in {starts[1]}"]
    (cause,) = refusal(data, starts[0].parent, FLAGS, "--seed 1 --finetune-from-model", run)
    assert "started from random weights" in cause


def test_other_text_in_the_same_vocabulary_is_refused_unless_it_is_accepted(data, run, tmp_path):
    raw = toy.write_corpus(tmp_path / "raw", (("valid", 4), ("train", 30)))
    ok("prepare", raw, "--lang-pairs en-es --subword-model", data, "--out", other := raw / "bin")
    assert "the split 'train' of the data changed" in refusal(other, run, FLAGS, schedule(4))
    log = train(other, run, FLAGS, schedule(4), "--accept-changes").log
    assert "goes on, although the split 'train' of the data changed" in log
    assert Checkpoint(train(other, run, FLAGS, schedule(6)).last).updates == 6


def test_what_leaves_the_result_alone_resumes(data, run, starts, tmp_path):
    moved = shutil.copytree(data, tmp_path / "moved")
    for unread in (*moved.glob("test.*"), *moved.glob("train.en-de.*")):
        unread.unlink()
    torch.save(torch.load(starts[0]) | {"note": "saved again"}, start := tmp_path / "start.pt")
    flags = (
        f"--finetune-from-model {start} --log-interval 7 --log-gradient-stats --patience 9 "
        "--data-buffer-size 3 --save-interval-updates 5 --adam-betas (0.9,0.999) "
        "--max-tokens 100 --update-freq 3"
    )
    before = (last := run / "checkpoint_last.pt").read_bytes()
    train(moved, run, FLAGS, flags)
    assert last.read_bytes() == before
    train(moved, run, FLAGS, flags, schedule(3))
    state = torch.load(last)
    assert state["optimizer_history"][-1]["num_updates"] == 3
    assert state["extra_state"]["train_iterator"]["iterations_in_epoch"] == 3 * 3


def test_a_run_of_an_earlier_release_is_held_to_what_it_recorded(tmp_path):
    for name in ("converted", "data-bin", "run"):
        shutil.copytree(ROOT / "tests/stored/v2" / name, tmp_path / name, copy_function=shutil.copy)
    command = tmp_path / "data-bin", tmp_path / "run", make_converted.TRAINING
    same = f"--max-update {make_converted.UPDATES} --finetune-from-model", tmp_path / "converted"
    os.utime(tmp_path / "run/checkpoint_last.pt")
    assert refusal(*command, *same, "--lr 1", sizes="") == ["--lr was 0.02, and is now 1.0"]
    for name in ("converted/model.pt", "data-bin/train.en-de.de.bin"):
        os.utime(tmp_path / name, (time.time() + 60,) * 2)
    assert ["was written after" in c for c in refusal(*command, *same, sizes="")] == [True, True]
    train(*command, *same, "--accept-changes", sizes="")


def test_a_log_or_a_backup_beside_the_data_is_no_change_of_data(data, run, tmp_path):
    copy = shutil.copytree(data, tmp_path / "copy")
    shutil.copytree(data, copy / "backup")
    (copy / "train.log").write_text("epoch 1")
    assert Checkpoint(train(copy, run, FLAGS, schedule(4)).last).updates == 4


def test_a_run_of_an_earlier_release_knows_its_start_once_it_has_gone_on(tmp_path):
    for name in ("converted", "data-bin", "run"):
        shutil.copytree(ROOT / "tests/stored/v2" / name, tmp_path / name, copy_function=shutil.copy)
    start = "--finetune-from-model", tmp_path / "converted"
    command = tmp_path / "data-bin", tmp_path / "run", make_converted.TRAINING, *start
    train(*command, f"--max-update {make_converted.UPDATES + 1} --accept-changes", sizes="")
    os.utime(tmp_path / "converted/model.pt", (time.time() + 60,) * 2)  # as when a job copies it
    run = train(*command, f"--max-update {make_converted.UPDATES + 2}", sizes="")
    assert Checkpoint(run.last).updates == make_converted.UPDATES + 2


def test_a_moved_run_resumes_under_an_optimiser_of_fairseqs_older_kind(data, tmp_path):
    flags = FLAGS, "--optimizer sgd"
    train(data, tmp_path / "here", *flags, "--momentum 0.5")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    with pytest.raises(UserError, match=r"--momentum was 0\.5, and is now 0\.9"):
        train(data, moved, *flags, "--momentum 0.9", schedule(4))
    run = train(data, moved, *flags, "--momentum 0.5 --keep-last-epochs 3", schedule(4))
    assert Checkpoint(run.last).updates == 4
