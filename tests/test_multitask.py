"""Task ext_multitask."""

import json
import shutil

import numpy as np
import pytest

from fairseq_ext import UserError
from fairseq_ext.analysis import lca
from fairseq_ext.domains import DOMAINS
from tests import toy
from tests.commands import MULTITASK, ROOT, documented, fairseq, logged, ok, spawn


@pytest.fixture(scope="module")
def folders(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("domains")
    ok("prepare", raw, "--langs en --out", folder / "text")
    return dict(
        zip(("image", "dna", "text"), (*toy.write_domains(folder), folder / "text"), strict=True)
    )


def train(folders, names, save_dir, *flags):
    domains = ",".join(f"{name}={folders[name]}" for name in names.split())
    sizes = ",".join(f"{name}=4" for name in names.split())
    options = f"--domains {domains} --domain-batch-sizes {sizes} --save-dir {save_dir}"
    return fairseq("train", MULTITASK, options, *flags)


def test_three_domains_share_one_pool_and_each_has_its_metric(folders, tmp_path):
    flags = "--muir --muir-context 1 --muir-generation 1 --max-update 4 --lca --lca-fixed-batches 1"
    run = train(folders, "image text dna", tmp_path, flags, "--no-save-optimizer-state")
    stats = {name: float(value) for name, value in logged(run, "valid")[-1].items()}
    assert {"valid_image_error", "valid_text_perplexity", "valid_dna_squared_error"} <= set(stats)
    assert stats["valid_loss"] == pytest.approx(
        sum(stats[f"valid_{n}_loss"] for n in folders), abs=1e-3
    )
    assert {"image.conv2", "text.lstm", "dna.conv"} <= set(lca.view(tmp_path).groups)
    pool = json.loads(ok("sharing", tmp_path, "--by task --json").out)
    assert pool["locations"] == 361 + 4096 + 6400
    assert pool["groups"]["image"]["shares"]["dna"] > 0
    ok("export", tmp_path, "--out", tmp_path / "plain")
    flags = "--user-dir fairseq_ext --task ext_multitask --batch-size 1 --log-format json --path"
    again = fairseq("validate", flags, tmp_path / "plain/model.pt")
    assert float(logged(again, "valid")[-1]["valid_loss"]) == pytest.approx(
        stats["valid_loss"], abs=1e-3
    )


def test_one_domain_learns_and_resumes(folders, tmp_path):
    flags = "--max-update 40 --save-interval-updates 20 --validate-interval 99 --save-interval 99"
    whole = train(folders, "image", tmp_path / "a", flags)
    assert float(logged(whole, "valid")[-1]["valid_image_error"]) == 0
    (tmp_path / "b").mkdir()
    shutil.copy(tmp_path / "a/checkpoint_2_20.pt", tmp_path / "b/checkpoint_last.pt")
    train(folders, "image", tmp_path / "b", flags)
    toy.assert_same_weights(*(tmp_path / name / "checkpoint_last.pt" for name in "ab"))


def test_unbound_sequences_are_shuffles_and_held_out_ones_stay_out(folders):
    domain = DOMAINS["dna"](folders["dna"])
    (train_x, bound), (valid_x, _) = domain.examples("train"), domain.examples("valid")
    positives, negatives = train_x[bound == 1], train_x[bound == 0]
    assert (positives.sort().values == negatives.sort().values).all()
    pairs, shuffled = (5 * each[:, :-1] + each[:, 1:] for each in (positives, negatives))
    assert (pairs.sort().values == shuffled.sort().values).all()
    assert (positives != negatives).any(1).all()
    assert not (train_x[:, None] == valid_x).all(-1).any()


def test_mistakes_are_named(folders, tmp_path):
    broken = dict(zip(("image", "dna"), toy.write_domains(tmp_path), strict=True), video=tmp_path)
    (broken["image"] / "data_batch_1.bin").write_bytes(bytes(100))
    (broken["dna"] / "x.train.seq").write_text("seq\tBound\nACGT\t1\nAC?T\t1\n")
    for name, message in (
        ("image", "data_batch_1.bin is cut off"),
        ("dna", "line 3"),
        ("video", "there are"),
    ):
        with pytest.raises(UserError, match=message):
            train(broken, name, tmp_path, "--max-update 1")
    with pytest.raises(UserError, match=r"(?s)--criterion multitask.*--batch-size 1"):
        train(folders, "image", tmp_path, "--criterion cross_entropy --batch-size 8")


def test_the_domain_in_the_docs_trains(folders, tmp_path):
    exec(documented("muir.md", "class Digits"), {})
    rng = np.random.default_rng(0)
    for split in ("train", "valid"):
        labels = rng.integers(10, size=200)
        np.savez(tmp_path / split, inputs=np.eye(64)[labels], labels=labels)
    flags = "--muir --muir-generation 9 --max-update 150 --lr 0.005 --validate-interval 9 --no-save"
    run = train({"digits": tmp_path}, "digits", tmp_path, flags)
    assert float(logged(run, "valid")[-1]["valid_digits_error"]) < 20


def test_the_recipe_takes_the_domains_that_it_finds(tmp_path, quick_starts):
    toy.write_domains(tmp_path)[0].rename(tmp_path / "cifar10")
    settings = "sharing=hierarchical", "optimization.max_update=2", "--out", tmp_path / "out"
    run = spawn(ROOT / "scripts/muir_domains.sh", tmp_path, *settings)
    assert run.returncode == 0, run.stderr
    assert "test_image_error" in run.stdout
