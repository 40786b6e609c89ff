"""The shell recipes, from a download to the report."""

import json
import shlex
import shutil

import pytest
from safetensors.torch import load_file, save_file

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


def test_a_model_is_shrunk_again_only_from_the_same_start_and_text(models, tmp_path, quick_starts):
    original, converted = models("nllb", QUIET)
    model, out = shutil.copytree(original, tmp_path / "model"), tmp_path / "out"
    text = toy.write_corpus(tmp_path / "text", [("test", 2), ("valid", 2), ("train", 40)])

    def shrink(updates):
        settings = {"PAIRS": "eng_Latn-spa_Latn", "DEPTHS": "1,4", "DEPTH": "1"}
        command = ROOT / "scripts/shrink.sh", model, text, "--out", out, "--num-workers", "0"
        return spawn(*command, env=settings | {"UPDATES": str(updates)})

    for updates, steps in (
        (2, "convert prepare train tradeoff export"),
        (10, "train tradeoff export"),
        (10, "train"),
    ):
        run = shrink(updates)
        assert (run.returncode, commands_of(run)) == (0, steps.split()), run.stderr
    assert json.loads((out / "run/small/export.json").read_text())["origin"][0]["updates"] > 2
    small = fairseq_ext.load(out / "run/small")
    pair, words = Pair("eng_Latn", "spa_Latn"), small.engine.description.source_words
    assert small.engine.footprint(pair).depths["decoder"] == 1
    assert "deu_Latn" not in words and len(words) < len(read_given(converted).source_words) / 2
    assert small.translate("red cat", beam=1)

    trained = (out / "run/checkpoint_last.pt").read_bytes()
    weights = load_file(model / "model.safetensors")
    halved = {name: tensor / 2 for name, tensor in weights.items()}
    save_file(halved, model / "model.safetensors", {"format": "pt"})
    for path in text.glob("train.*"):
        path.write_bytes(corpora.text(toy.lines(path)[::-1]))
    run = shrink(10)
    assert (run.returncode, commands_of(run)) == (1, ["convert", "prepare", "train"])
    assert "other weights than those in" in run.stderr
    assert "the split 'train' of the data changed" in run.stderr
    assert (out / "run/checkpoint_last.pt").read_bytes() == trained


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


@pytest.mark.parametrize(
    ("flag", "end"), [("--max-update=3000", "3000"), ("--max-update=9", "2000")]
)
def test_a_longer_run_does_not_end_at_a_rate_of_zero(flag, end, tmp_path):
    command = ROOT / "scripts/shrink.sh", "a/model", tmp_path, "--dry-run", flag
    training = spawn(*command, env={"PAIRS": "en-es"}).stdout.splitlines()[2]
    assert training.rpartition("--total-num-update ")[2].split()[0] == end
