"""The Hydra configs, as flags and under fairseq-hydra-train."""

import gc
import shlex

import pytest
import torch
import yaml

from fairseq_ext import recipes
from fairseq_ext_repairs import SWITCH
from tests import toy
from tests.commands import ext, fairseq, logged, ok, spawn

TINY = (
    "size=small model.encoder_embed_dim=16 optimization.max_update=3 task.eval_bleu=false".split()
)


def flags(config, *overrides):
    return shlex.join(ok("flags", config, *overrides).out.splitlines())


@pytest.mark.parametrize(
    ("config", "overrides", "is_gated"),
    [
        ("ted", "system=latent_decoder", True),
        ("ted", "system=wide norm=simple", False),
        ("ted", "system=dlcl norm=detach_mean", False),
        ("ted", "system=static depth=e36_d12 norm=detach_variance", False),
        ("ted", "system=layerdrop depth=e12_d36 norm=detach", False),
        ("ted", "system=latent_both depth=e24_d24", True),
        ("ted", "depth=e12_d100", True),
        ("ted", "system=published size=small", True),
        ("iwslt14", "", False),
        ("iwslt15", "", False),
        ("multi30k", "norm=none", False),
        ("multi30k", "size=tiny schedule=published", False),
    ],
)
def test_a_paper_size_config_takes_an_update(config, overrides, is_gated, data, tmp_path):
    commit = 2 if "published" in overrides else 1  # its pull starts after the first update
    once = f"--max-update 1 --commit-update {commit} " if is_gated else "--max-update 1 "
    once += "--update-freq 1 --max-tokens 20 --no-save --disable-validation --num-workers 0"
    given = flags(config, overrides, "task.eval_bleu=false")
    run = fairseq("train", data, given, once, "--log-format json --save-dir", tmp_path)
    (stats,) = logged(run, "train")
    assert stats["train_num_updates"] == "1"
    assert 0 < float(stats["train_gnorm"]) < float("inf")
    assert ("train_decoder_depth" in stats) == is_gated
    gc.collect()  # a trainer is held by cycles, and these take gigabytes


@pytest.mark.parametrize("config", ["ted", "iwslt14", "multi30k"])
def test_an_update_keeps_its_tokens_on_any_number_of_gpus(config):
    def sizes(*options):
        given = ok("flags", config, *options).out.split()
        names = "--max-tokens", "--update-freq"
        return [int(given[given.index(name) + 1]) for name in names], given

    (tokens, batches), _ = sizes()
    for gpus in (2, 3, 16):
        (each, turns), given = sizes(f"--gpus {gpus} --precision bf16")
        assert each * turns * gpus == pytest.approx(tokens * batches, rel=1e-3)
        assert tokens / gpus - 1 < each <= tokens
        assert given[given.index("--distributed-world-size") + 1] == str(gpus)
        assert {"--bf16", "--fp16", "--amp"} & {*given} == {"--bf16"}


def test_mistakes_in_overrides_are_named():
    assert "latent_both" in ext("flags ted system=latent").error
    assert "model.layers" in ext("flags ted model.layers=3").error
    assert "there are awd_lstm, demo, iwslt14" in ext("flags wmt").error
    assert "fp32, fp16, bf16, amp" in ext("flags ted --precision half").error
    assert "at least 1" in ext("flags ted --gpus 0").error
    assert "cannot be split over 2" in ext("flags muir_domains --gpus 2").error


def hydra_train(data, folder, *overrides, off=""):
    config = "--config-dir", recipes.config_folder(), "--config-name", "ted"
    command = "fairseq-hydra-train", *config, f"task.data={data}", *TINY, *overrides
    return spawn(*command, cwd=folder, env={SWITCH: off})


def test_a_multirun_over_seeds_trains_what_the_flags_train(data, tmp_path, quick_starts):
    """In this order of seeds, some run is worse than one before it."""
    for name, off in (("repaired", ""), ("stock", "fresh_run_state")):
        sweep = "common.seed=1,2,1", f"hydra.sweep.dir={name}", "--multirun"
        run = hydra_train(data, tmp_path, *sweep, off=off)
        assert run.returncode == 0, run.stderr
    assert len(list(tmp_path.glob("repaired/*/checkpoints/checkpoint_best.pt"))) == 3
    assert len(list(tmp_path.glob("stock/*/checkpoints/checkpoint_best.pt"))) < 3
    fairseq("train", data, flags("ted", *TINY, "common.seed=2"), "--save-dir", tmp_path)
    toy.assert_same_weights(
        tmp_path / "checkpoint_last.pt", tmp_path / "repaired/1/checkpoints/checkpoint_last.pt"
    )


@pytest.mark.parametrize(("schedule", "optimizer"), [("muon", "muon"), ("published", "adam")])
def test_hydra_takes_each_schedule(schedule, optimizer, data, tmp_path, quick_starts):
    config = "--config-dir", recipes.config_folder(), "--config-name", "multi30k"
    chosen = "size=tiny", f"schedule={schedule}", "optimization.max_update=1", "hydra.run.dir=."
    run = spawn("fairseq-hydra-train", *config, f"task.data={data}", *chosen, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    saved = torch.load(tmp_path / "checkpoints/checkpoint_last.pt")
    assert saved["cfg"]["optimizer"]["_name"] == optimizer


def test_hydra_names_a_misspelt_key(data, tmp_path, quick_starts):
    run = hydra_train(data, tmp_path, "+model.target_layer=2")
    assert "did you mean target_layers?" in run.stderr
    assert "Traceback" not in run.stderr


def test_no_recipe_sets_a_key_that_the_base_would_override():
    folder = recipes.config_folder()
    base = yaml.safe_load((folder / "base.yaml").read_text())
    for path in folder.glob("*.yaml"):
        own = yaml.safe_load(path.read_text())
        for section in base if "base" in own.get("defaults", ()) else ():
            assert not base[section].keys() & own.get(section, {}).keys(), path
