"""What protects a long run: checks at the start, resuming, and the earlier run in its folder."""

import copy
import gc
import multiprocessing
import shutil
from argparse import Namespace
from collections import namedtuple

import pytest
import torch
from fairseq.trainer import Trainer

from fairseq_ext import UserError
from fairseq_ext.analysis import lca
from fairseq_ext.callbacks import Origin
from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.checkpoints.matching import flag_conflicts
from fairseq_ext.models.transformer import flag_names
from tests import corpora, toy
from tests.commands import GATED, PLUGIN, logged, ok, train

STATIC = f"{PLUGIN} --arch deep_transformer"
RECORDED = f"{STATIC} --lca --lca-window 2 --lca-fixed-batches 1 --log-interval 1"
LOGITS = "decoder.gates.rows.en-es.scaled_logits"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def earlier(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    train(data, folder, RECORDED, "--max-update 4 --save-interval-updates 2 --log-gradient-stats")
    ok(
        "evaluate",
        folder,
        "--beam 1 --lang-pairs en-es --split valid --data",
        data,
        "--save",
        folder,
    )
    return folder


@pytest.mark.parametrize(
    "flags",
    ["--reset-optimizer", "--restore-file mistyped.pt", "--restore-file {}/checkpoint_1_2.pt"],
)
def test_a_new_start_sets_the_earlier_run_aside_whole(earlier, data, tmp_path, flags):
    folder = shutil.copytree(earlier, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    run = train(data, folder, RECORDED, "--max-update 3", flags.format(folder))
    assert contents(folder / "earlier-1") == contents(earlier)
    assert f"is kept in {folder / 'earlier-1'}" in run.log
    assert (folder / "notes.txt").read_text() == "mine"
    assert lca.view(folder).updates.tolist() == [2, 3]
    assert not [*folder.glob("valid.*"), *folder.glob("checkpoint_1_4.pt")]


def test_a_teacher_in_the_save_dir_stays_there(earlier, data, tmp_path):
    teacher = shutil.copy(earlier / "checkpoint_1_2.pt", tmp_path)
    flags = "--criterion distillation_cross_entropy --max-update 1 --teacher", teacher
    train(data, tmp_path, STATIC, *flags)
    assert (tmp_path / "checkpoint_1_2.pt").exists()


def test_a_run_of_the_first_release_without_gates_resumes(data, tmp_path):
    flags = f"{STATIC} --residual deepnorm --disable-validation"
    state = torch.load(last := train(data, tmp_path, flags, "--max-update 1").last)
    stored = vars(state["cfg"]["model"])
    stored.update(gate_init=0.0, gate_lr_scale=20.0)
    stored.update(encoder_deepnorm_alpha=None, decoder_deepnorm_alpha=None)
    for name in ("train_depths", "ranking", "post_norm_gate"):
        del stored[name]
    del state["task_state"]["fairseq_ext_run"]
    torch.save(state, last)
    assert "@ 1 updates" in train(data, tmp_path, flags, "--max-update 2").log


def test_fine_tuning_inherits_deepnorms_alpha_and_may_retune_adanorm(data, tmp_path):
    flags = f"{STATIC} --residual deepnorm --norm-type adanorm --max-update 1 --disable-validation"
    old = train(data, tmp_path / "a", flags, "--decoder-deepnorm-alpha 3").last
    run = train(data, tmp_path / "b", flags, "--adanorm-scale 2 --finetune-from-model", old)
    assert torch.load(run.last)["cfg"]["model"].decoder_deepnorm_alpha == 3
    assert "--adanorm-scale was 1.0 in" in run.log


def test_resuming_sets_nothing_aside(earlier, data, tmp_path):
    folder = shutil.copytree(earlier, tmp_path / "run")
    train(data, folder, RECORDED, "--max-update 6")
    assert not list(folder.glob("earlier*"))
    assert lca.view(folder).updates.tolist() == [2, 4, 6]


@pytest.fixture(scope="module")
def long_line(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long-line")
    for side in ("en", "es"):
        valid = [*toy.lines(raw / f"valid.{side}")[:2], f"{toy.WORDS[side][0]} " * 400]
        corpora.write(folder, {f"valid.{side}": corpora.text(valid)})
        shutil.copy(raw / f"train.{side}", folder)
    ok("prepare", folder, "--lang-pairs en-es --out", folder / "bin")
    return folder / "bin"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-source-positions 50", "first number 3 of en-es; pass --skip-invalid"),
        ("", "raise --max-tokens-valid"),
        ("--max-tokens-valid 900 --best-checkpoint-metric acc", "acc is not logged.* has loss"),
    ],
)
def test_what_would_fail_at_validation_fails_before_the_first_update(
    long_line, tmp_path, flags, message
):
    with pytest.raises(UserError, match=message):
        train(long_line, tmp_path, RECORDED, "--max-epoch 1", flags)
    assert not list(tmp_path.iterdir())


def test_a_pairs_own_loss_may_rank_the_checkpoints(data, tmp_path):
    run = train(data, tmp_path, STATIC, "--max-update 1 --best-checkpoint-metric nll_loss_en-de")
    assert run.best.exists()


def test_a_full_disk_and_a_missing_shard_are_named_at_the_start(data, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="no data-bin at gone, which a later epoch would read"):
        train(f"{data}:gone", tmp_path, STATIC, "--max-update 1")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**5))
    with pytest.raises(UserError, match="has 0 MB free"):
        train(data, tmp_path, STATIC, "--max-update 1")


def test_a_resumed_run_keeps_the_flags_that_define_its_model(data, tmp_path):
    flags = f"{GATED} --target-layers 2 --norm-type adanorm --disable-validation"
    train(data, tmp_path, flags, "--max-update 2")
    changes = "--adanorm-scale 2 --target-layers 3 --no-decoder-final-norm --encoder-langtok tgt"
    with pytest.raises(UserError) as refusal:
        train(data, tmp_path, flags, "--max-update 3", changes)
    for changed in changes.split():
        assert changed in str(refusal.value) or not changed.startswith("--")
    run = train(data, tmp_path, flags, "--max-update 3 --dropout 0.3 --checkpoint-activations")
    assert "@ 2 updates" in run.log


def test_every_flag_of_the_model_is_compared_unless_it_is_known_to_be_free(tmp_path):
    old = {**dict.fromkeys(flag_names("deep_transformer")), **vars(toy.build().args)}
    origin = Origin(
        path=tmp_path,
        resuming=True,
        updates=1,
        model_flags=old,
        description=None,
        has_scaled_moments=False,
    )

    def is_refused(name):
        changed = not old[name] if isinstance(old[name], bool) else "another"
        return any(flag_conflicts(origin, Blueprint(Namespace(**{**old, name: changed}))))

    free = {name for name in flag_names("deep_transformer") if not is_refused(name)}
    harmless = "drop update quant_noise activations positions path keep xformers".split()
    assert {name for name in free if not any(part in name for part in harmless)} == {
        "post_norm",
        "min_params_to_wrap",
        "export",
        "gates_only",
        "ranking_tokens",
    }


def test_patience_goes_on_counting_and_a_stopped_run_stays_stopped(data, tmp_path):
    def last_update(updates, patience=3):
        flags = "--lr 1e-30 --validate-interval-updates 1 --max-valid-steps 0"
        run = train(data, tmp_path, STATIC, flags, f"--patience {patience} --max-update {updates}")
        return torch.load(run.last)["optimizer_history"][-1]["num_updates"]

    assert [last_update(2), last_update(20), last_update(20)] == [2, 4, 4]
    assert last_update(20, patience=5) == 6


def test_with_only_max_epoch_the_updates_are_counted(data, tmp_path):
    flags = f"{GATED} --target-layers 2 --muir --update-freq 3 --max-tokens 600"
    counted = torch.load(train(data, tmp_path / "a", flags, "--max-epoch 2").last)
    updates = counted["optimizer_history"][-1]["num_updates"]
    told = torch.load(train(data, tmp_path / "b", flags, f"--max-update {updates}").last)
    assert counted["model"]["decoder.gates.committed"]
    torch.testing.assert_close(counted["model"], told["model"], rtol=0, atol=0)


@pytest.mark.parametrize("optimiser", ["sgd", "nag", "adam --adam-eps 1e-12", "adagrad"])
def test_the_gates_rate_is_linear_in_its_scale_and_clipping_ignores_it(data, tmp_path, optimiser):
    def first_update(scale):
        flags = "--max-update 1 --commit-update 9 --gate-init 0 --clip-norm 0.1 --log-interval 1"
        given = f"--disable-validation --gate-lr-scale {scale} --optimizer {optimiser}"
        run = train(data, tmp_path / str(scale), GATED, flags, given)
        return toy.weights(run.last)[LOGITS] * scale, logged(run, "train_inner")[0]["gnorm"]

    (slow, slow_norm), (fast, fast_norm) = first_update(1), first_update(100)
    assert slow.abs().min() > 0
    torch.testing.assert_close(fast, 100 * slow, rtol=1e-3, atol=0)
    assert fast_norm == slow_norm


def test_the_modules_rate_is_linear_in_its_scale_too():
    from fairseq_ext.methods.muir import Sharing, reparameterise

    def first_update(scale):
        torch.manual_seed(0)
        layer = torch.nn.Linear(16, 16).double()
        pool = reparameterise(layer, Sharing(lr_scale=scale))
        before = layer.weight.detach()
        layer(torch.ones(16).double()).square().sum().backward()
        torch.optim.SGD([pool.scaled_modules], 0.1).step()
        return layer.weight.detach() - before, pool.scaled_modules.grad.norm()

    (slow, slow_norm), (fast, fast_norm) = first_update(1), first_update(5)
    torch.testing.assert_close((fast, fast_norm), (5 * slow, slow_norm))


def test_a_run_of_the_first_release_resumes_with_its_moments_converted(data, tmp_path):
    flags = f"{GATED} --gate-lr-scale 16 --commit-update 9 --disable-validation --muir"
    flags += " --muir-context 4 --muir-warmup 9 --muir-stop-update 9"
    new = train(data, tmp_path / "new", flags, "--max-update 2").last
    state = copy.deepcopy(torch.load(new))
    del state["task_state"]["fairseq_ext_run"]
    scales = {(4,): 16, tuple(state["model"]["muir.scaled_modules"].shape): 4}
    for moments in state["last_optimizer_state"]["state"].values():
        scale = scales.get(tuple(moments["exp_avg"].shape), 1)
        moments["exp_avg"] *= scale
        moments["exp_avg_sq"] *= scale**2
    (tmp_path / "old").mkdir()
    torch.save(state, tmp_path / "old/checkpoint_last.pt")
    toy.assert_same_weights(
        *(train(data, tmp_path / name, flags, "--max-update 4").last for name in ("old", "new"))
    )


def test_an_average_of_the_weights_keeps_the_masks_and_the_alignment(learned, data, tmp_path):
    flags = f"{GATED} --target-layers 2 --store-ema --ema-decay 0.5 --disable-validation"
    search = "--muir --muir-generation 1 --commit-update 3"
    train(data, tmp_path, flags, search, "--max-update 2")
    state = torch.load(train(data, tmp_path, flags, search, "--max-update 4").last)
    average, model = state["extra_state"]["ema"], state["model"]
    for name in ("decoder.gates.rows.en-es.mask", "muir.search.candidates", "muir.search.updates"):
        assert torch.equal(average[name], model[name])
    assert not torch.equal(average["muir.contexts"], model["muir.contexts"])
    start = "--share-all-embeddings --max-update 1 --finetune-from-model", learned.last
    assert "ema" in torch.load(train(data, tmp_path / "b", flags, *start).last)["extra_state"]


def test_the_log_can_be_read(learned):
    assert max(map(len, learned.log.splitlines())) < 1000
    assert "(layers): ModuleList" not in learned.log
    assert learned.log.count("sampling shares of an epoch: en-de 50.0% (of the text: 50.0%)") == 1
    lines = logged(learned, "train_inner")
    assert "gate_kl" in lines[0]
    assert [key for key in [*lines[-1], *logged(learned, "train")[-1]] if "gate_" in key] == []
    assert float(lines[-1]["decoder_depth"]) == 2


@pytest.mark.parametrize("flags", [RECORDED, f"{STATIC} --max-valid-steps 1 --data-buffer-size 0"])
def test_the_processes_that_load_data_do_not_pile_up(data, tmp_path, monkeypatch, flags):
    counts, begin = [], Trainer.begin_epoch

    def counting(*args):
        counts.append(len(multiprocessing.active_children()))
        begin(*args)

    monkeypatch.setattr(Trainer, "begin_epoch", counting)
    gc.disable()  # in a real run, a full collection is many epochs away
    try:
        train(data, tmp_path, flags, "--train-subset valid --num-workers 1 --max-epoch 4")
    finally:
        gc.enable()
    assert counts[1:] == [counts[0] + 1] * 3  # the last validation's
