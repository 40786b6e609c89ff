"""The shell recipes, from a download to the report."""

import json
import shlex

import pytest

import fairseq_ext
from fairseq_ext.corpus.vocabulary.given import read_given
from fairseq_ext.text.languages import Pair
from tests import corpora, toy
from tests.commands import ROOT, spawn
from tests.pretrained import QUIET

TINY = (
    "optimization.max_update=4 lr_scheduler.warmup_updates=1 bpe.vocab_size=100 generation.beam=1 "
    "model.encoder_layers=1 model.decoder_layers=2 model.encoder_embed_dim=16"
).split()


def recipe(name, folder, *arguments):
    run = spawn(ROOT / f"scripts/{name}.sh", *arguments, cwd=folder, env={"TARGETS": "es"})
    assert run.returncode == 0, run.stderr
    return run


def commands_of(run):
    lines = (line.split() for line in run.stderr.splitlines() if line[:2] == "$ ")
    return [words[2] if words[1] == "fairseq-ext" else "train" for words in lines]


@pytest.mark.parametrize(
    ("name", "options", "pairs"),
    [
        ("tatoeba", [], ["en-es"]),
        ("ted", ["--many-to-one"], ["az-en", "pt-en"]),
        ("iwslt14", [], ["de-en"]),
        ("iwslt15", [], ["en-vi"]),
        ("multi30k", [], ["de-en"]),
    ],
)
def test_a_recipe_runs_from_its_download_to_its_report(
    name, options, pairs, raw, site, tmp_path, request
):
    if name != "tatoeba":  # in which each command starts from nothing
        request.getfixturevalue("quick_starts")
    corpora.write(site.folder, getattr(corpora, name)(raw))
    out = tmp_path / "a user's folder"
    settings = "--small", "--mirror", site.url, "--no-checksum", "--out", out, "--name", "run"
    run = recipe(
        name,
        tmp_path,
        *options,
        *TINY,
        *settings,
        "--save-interval-updates",
        "3",
        "--max-tokens",
        "150",
    )
    assert list(json.loads((out / "run/scores/test.json").read_text())["pairs"]) == pairs
    origin = json.loads((out / "run/model/export.json").read_text())["origin"]
    assert [each["updates"] for each in origin] == [3, 4]
    assert "tok:13a" in run.stdout
    assert ("The cheapest depths" in run.stdout) == (name == "tatoeba")
    assert "Sample translations" in (out / "run/report.html").read_text()


def test_the_tiny_recipe_follows_its_papers_protocol(raw, tmp_path, quick_starts):
    source = corpora.write(tmp_path / "local", corpora.multi30k(raw))
    shorter = "checkpoint.keep_last_epochs=2", "--name", "run", "--num-workers", "0"
    recipe("multi30k", tmp_path, source, "size=tiny", *TINY, *shorter, "--max-tokens", "9000")
    out = tmp_path / "runs/multi30k-tiny"
    assert json.loads((out / "data-bin/data-bin.json").read_text())["options"]["tokenised"]
    assert list(json.loads((out / "run/scores/test.json").read_text())["pairs"]) == ["en-de"]
    origin = json.loads((out / "run/model/export.json").read_text())["origin"]
    assert [each["updates"] for each in origin] == [3, 4]


def test_a_recipe_goes_on_from_where_it_stopped(raw, tmp_path, quick_starts):
    (archive,) = corpora.write(tmp_path / "local", corpora.ted_pairs(raw)).iterdir()
    command = "ted", tmp_path, archive, "--small", *TINY, "--name", "run"
    folder = tmp_path / "runs/ted-related-one-to-many-small/run"
    folder.mkdir(parents=True)
    (folder / "model").write_text("in the way")
    stopped = spawn(ROOT / "scripts/ted.sh", *command[2:], cwd=tmp_path)
    assert "has no en-tr, en-be" in stopped.stderr
    assert "choose another --out" in stopped.stderr
    (folder / "model").unlink()
    assert commands_of(recipe(*command)) == ["train", "export", "evaluate", "report"]


def test_the_script_shrinks_by_its_variables_and_keeps_a_model_that_misses(
    models, tmp_path, quick_starts
):
    original, converted = models("nllb", QUIET)
    text = toy.write_corpus(tmp_path / "text", [("test", 2), ("valid", 2), ("train", 40)])
    settings = {"PAIRS": "eng_Latn-spa_Latn", "DEPTHS": "1,4", "DEPTH": "1", "UPDATES": "2"}
    command = ROOT / "scripts/shrink.sh", original, text, "--out", tmp_path / "out"
    run = spawn(*command, env=settings | {"SPEEDUP": "9999", "MINUTES": "1"})
    assert run.returncode == 1 and "short of --speedup 9999" in run.stdout, run.stderr
    small = fairseq_ext.load(tmp_path / "out/run/small")
    pair, words = Pair("eng_Latn", "spa_Latn"), small.engine.description.target_words
    assert small.engine.manifest["origin"][0]["updates"] == 2
    assert small.engine.footprint(pair).depths["decoder"] == 1
    assert "deu_Latn" not in words and len(words) < len(read_given(converted).target_words) / 2
    assert small.translate("red cat")


def test_a_dry_run_prints_the_commands_and_writes_nothing(tmp_path):
    arguments = (
        "--diverse",
        "system=latent_both",
        "common.seed=2",
        *"--gpus 4 --precision bf16".split(),
        "--lca",
        "--dry-run",
        "--x",
        "it's",
    )
    commands = list(map(shlex.split, recipe("ted", tmp_path, *arguments).stdout.splitlines()))
    steps = [command[1] if command[0] == "fairseq-ext" else command[0] for command in commands]
    assert steps == "download extract prepare fairseq-train export evaluate report".split()
    assert "en-bs,en-mr,en-hi,en-mk,en-el,en-bg,en-fr,en-ko" in commands[1]
    assert commands[3][-3:] == ["--lca", "--x", "it's"]
    assert {"--encoder-latent-layer", "runs/ted-diverse-one-to-many/latent_both-seed2-bf16"} < {
        *commands[3]
    }
    for part in ("--bf16", "--update-freq 2", "world-size 4", "--eval-bleu-sentences 500"):
        assert part in shlex.join(commands[3])
    assert not {"--bf16", "--eval-bleu-sentences"} & {*commands[5]}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("updates", "is_stretched"), [("3000000", True), ("9", False)])
def test_a_longer_run_does_not_end_at_a_rate_of_zero(updates, is_stretched, tmp_path):
    printed = recipe("tatoeba", tmp_path, "--dry-run", f"--max-update={updates}").stdout
    end = printed.rpartition("--total-num-update ")[2].split()[0]
    assert (end == updates) == is_stretched
