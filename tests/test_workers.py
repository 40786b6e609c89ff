"""Two gloo workers under torchrun, with gates, LCA and MUiR."""

import json
import sys

import numpy as np
import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.analysis import lca
from fairseq_ext.formats.lca_store import Store
from fairseq_ext_repairs import SWITCH
from tests import toy
from tests.commands import GATED, OPTIMISER, ROOT, SIZES, logged, ok, spawn, train, words
from tests.worker import train_watched

BACK_ENDS = ("legacy_ddp", "pytorch_ddp")
WORKERS = "--distributed-backend gloo --distributed-world-size 2"
# Five batches an epoch, so that its last update is uneven, and of one sentence each, so that it
# leaves out the other pair's layers. A large epsilon keeps Adam from magnifying rounding errors.
TRAINING = (
    f"{GATED} {SIZES} {OPTIMISER} --cpu --log-format json --dropout 0 --adam-eps 1e-3 "
    "--batch-size 1 --target-layers 1 --soft-update 2 --anneal-updates 2 --commit-update 6 "
    "--save-interval-updates 4 --save-interval 9 --validate-interval 9 --batch-size-valid 64 "
    "--muir --muir-warmup 1 --muir-generation 3 --muir-stop-update 10 "
    "--lca --lca-window 2 --lca-fixed-batches 2"
)
# Only the first worker saves, and here it does so inside a window, with no validation before.
PROBED = (
    f"{TRAINING} --max-update 5 --save-interval-updates 3 --disable-validation --lca-by-pair "
    "--lca-probe-batches 4 --lca-fixed-batches 3"
)
NESTED = f"{TRAINING} --train-depths 1,2,3 --share-weight 1 --max-update 8 --no-save"
BARE = f"{TRAINING.partition('--muir')[0]} --disable-validation --no-save --max-update 2"
PRUNED = (
    f"{TRAINING.partition('--muir')[0]} --disable-validation --prune-by-lca --prune-heads 0.25 "
    "--prune-ffn 0.5 --prune-layout global --prune-start-update 1 --prune-end-update 3"
)


@pytest.fixture(scope="module")
def few(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for language, size in (("es", 3), ("de", 2)):
        for split in ("train", "valid", "test"):
            rows = zip(
                *(toy.lines(raw / f"{split}.{s}")[:size] for s in ("en", language)), strict=True
            )
            text = "".join(f"{a}\t{b}\n" for a, b in rows)
            (folder / f"{split}.en-{language}.tsv").write_text(text, encoding="utf-8")
    ok("prepare", folder, "--lang-pairs en-es,en-de --out", folder / "bin")
    return folder / "bin"


def launch(folder, commands, off=""):
    (folder / "commands.json").write_text(json.dumps(commands))
    options = (
        "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    )
    command = words("-m torch.distributed.run --nnodes 1", options, "-m tests.worker")
    return spawn(sys.executable, *command, folder / "commands.json", cwd=ROOT, env={SWITCH: off})


@pytest.fixture(scope="module")
def together(few, tmp_path_factory):
    folder, commands = tmp_path_factory.mktemp("workers"), {}
    for back_end in BACK_ENDS:
        for name, run, updates in (
            ("whole", "whole", 12),
            ("early", "resumed", 4),  # while the gates still draw noise
            ("late", "resumed", 8),  # after the commit
            ("resumed", "resumed", 12),
            ("quiet", "quiet", 12),
        ):
            commands[f"{back_end}-{name}"] = (
                f"{few} {TRAINING} {WORKERS} --ddp-backend {back_end} --max-update {updates} "
                f"--save-dir {folder}/{back_end}-{run}"
            )
        commands[f"{back_end}-nested-quiet"] = (
            f"{few} {NESTED} {WORKERS} --ddp-backend {back_end} --save-dir {folder}/{back_end}-n"
        )
        commands[f"{back_end}-fused"] = (
            f"{few} {BARE} {WORKERS} --ddp-backend {back_end} --save-dir {folder}/{back_end}-f "
            f"--heartbeat-timeout {600 if back_end == 'legacy_ddp' else -1}"  # a further wrapper
        )
    for name, run, flags in (
        ("legacy", "legacy", "4 --ddp-backend legacy_ddp"),
        ("early", "resumed", "2"),
        ("resumed", "resumed", "4"),
    ):
        commands[f"pruned-{name}-quiet"] = (
            f"{few} {PRUNED} {WORKERS} --max-update {flags} --save-dir {folder}/pruned-{run}"
        )
    for rule in ("gauss", "exact"):
        commands[f"{rule}-quiet"] = (
            f"{few} {PROBED} {WORKERS} --lca-rule {rule} --save-dir {folder}/{rule}"
        )
    commands["unwatched-quiet"] = (
        f"{few} {TRAINING.partition('--lca')[0]} {WORKERS} --max-update 5 --save-dir {folder}/plain"
    )
    run = launch(folder, commands)
    assert run.returncode == 0, run.stderr
    return folder


@pytest.fixture(scope="module")
def alone(few, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    flags = "--update-freq 2 --max-update 12 --save-dir"
    run, weights, _ = train_watched(few, TRAINING, flags, folder, noisy=False)
    assert logged(run, "train")[0]["train_num_updates"] == "3"
    masks = [mask for name, mask in weights.items() if name.endswith(".mask")]
    assert not torch.equal(*masks), "the pairs must keep different layers"
    return folder, weights


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_both_workers_hold_the_same_weights_and_a_resume_changes_nothing(together, back_end):
    first, *others = (
        torch.load(path)["weights"]
        for run in ("whole", "resumed")
        for path in together.glob(f"{back_end}-{run}.?.pt")
    )
    assert len(others) == 3
    for weights in others:
        torch.testing.assert_close(weights, first, rtol=0, atol=0)
    assert toy.lca_records(together / f"{back_end}-resumed") == toy.lca_records(
        together / f"{back_end}-whole"
    )


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("rank", [0, 1])
def test_a_worker_draws_fresh_noise_until_the_commit_also_across_a_resume(together, back_end, rank):
    whole, early, late, resumed, quiet = (
        torch.load(together / f"{back_end}-{name}.{rank}.pt")
        for name in ("whole", "early", "late", "resumed", "quiet")
    )
    # Of each batch's first sentence: fairseq gives an idle worker a stand-in batch of any size.
    noise = torch.stack([each[0] for each in whole["draws"]])
    in_parts = [each[0] for run in (early, late, resumed) for each in run["draws"]]
    assert noise.shape == (6, 4), "six updates before the commit, and four layers"
    assert len(noise.unique()) == noise.numel()
    assert torch.equal(torch.stack(in_parts), noise)
    logits = "decoder.gates.rows.en-es.scaled_logits"
    assert not torch.equal(whole["weights"][logits], quiet["weights"][logits])


def test_two_workers_prune_as_one_does_also_across_a_resume(together, few, tmp_path):
    flags = "--update-freq 2 --batch-size 1 --max-update 4 --save-dir"
    _, alone, _ = train_watched(few, PRUNED, flags, tmp_path, noisy=False)
    assert sum(len(t) for name, t in alone.items() if name.endswith("fc1.bias")) == 6 * 32
    for name in ("legacy", "resumed"):
        first, second = (torch.load(together / f"pruned-{name}-quiet.{r}.pt") for r in (0, 1))
        torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
        torch.testing.assert_close(first["weights"], alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_each_worker_takes_the_fused_loss(together, back_end):
    runs = (torch.load(together / f"{back_end}-fused.{rank}.pt") for rank in (0, 1))
    assert [run["fused_losses"] for run in runs] == [2, 2]


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_each_worker_draws_its_own_noise(together, back_end):
    runs = (torch.load(together / f"{back_end}-whole.{rank}.pt") for rank in (0, 1))
    noise = torch.stack([each[0] for run in runs for each in run["draws"]])
    assert len(noise.unique()) == noise.numel() == 2 * 6 * 4


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_two_workers_equal_one_with_two_batches_an_update(together, alone, back_end):
    folder, weights = alone
    run = together / f"{back_end}-quiet"
    torch.testing.assert_close(
        toy.weights(run / "checkpoint_last.pt"), weights, rtol=1e-3, atol=1e-4
    )
    np.testing.assert_allclose(lca.view(run).by_window, lca.view(folder).by_window, atol=1e-4)


@pytest.mark.parametrize("rule", ["gauss", "exact"])
def test_two_workers_share_the_probes_of_one_and_train_as_without(few, together, tmp_path, rule):
    train_watched(
        few, PROBED, "--update-freq 2 --lca-rule", rule, "--save-dir", tmp_path, noisy=False
    )
    for loss in ("train", "train/en-de"):
        shared, whole = (Store(run).history(loss) for run in (together / rule, tmp_path))
        assert shared.stops.tolist() == whole.stops.tolist() == [2, 3, 4, 5]
        np.testing.assert_allclose(shared.sums, whole.sums, atol=1e-4)
        np.testing.assert_allclose(shared.helped.sum(1), whole.helped.sum(1), rtol=0.02)
        for ours, theirs in zip(shared.checks, whole.checks, strict=True):
            assert ours.leaving == pytest.approx(theirs.leaving, abs=1e-4)
        assert shared.residuals == pytest.approx(whole.residuals, abs=1e-4)
    toy.assert_same_weights(*(together / run / "checkpoint_last.pt" for run in (rule, "plain")))


def test_two_workers_train_nested_depths_as_one_does(few, together, tmp_path):
    _, weights, _ = train_watched(few, NESTED, "--update-freq 2 --save-dir", tmp_path, noisy=False)
    paths = list(together.glob("*-nested-quiet.?.pt"))
    assert len(paths) == 4
    for path in paths:
        torch.testing.assert_close(torch.load(path)["weights"], weights, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("repair", "symptom"), [("ddp_on_cpu", "device_ids"), ("load_on_every_rank", "DictConfig")]
)
def test_workers_fail_without_their_repair(together, few, tmp_path, repair, symptom):
    restore = (
        f"--restore-file {together}/pytorch_ddp-whole/checkpoint_last.pt --save-dir {tmp_path}"
    )
    flags = f"{few} {TRAINING} {WORKERS} --max-update 13 {restore}"
    assert symptom in launch(tmp_path, {"run": flags}, off=repair).stderr


@pytest.mark.parametrize("flag", ["--ddp-backend slowmo", "--use-bmuf", "--zero-sharding os"])
def test_a_back_end_that_cannot_work_is_refused_at_the_start(few, tmp_path, flag):
    with pytest.raises(UserError, match=f"{flag.split()[0]}.* cannot work with gates"):
        train(few, tmp_path, GATED, "--max-update 5", flag)
