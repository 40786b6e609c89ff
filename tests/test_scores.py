"""evaluate's protocols and saved output, and fairseq-ext compare."""

import csv
import io
import json
import random
import shutil

import numpy as np
import pytest

from fairseq_ext.analysis.scoring.significance import bleu_lead_interval
from fairseq_ext.formats.scores import Evaluation, PairScores
from fairseq_ext.text.scoring import Scorer, make_metric
from tests import toy
from tests.commands import ROOT, ext, logged, ok, spawn

STORED = ROOT / "tests/stored/v1"


def write_punctuated(raw, data, folder, ending, *flags):
    """The toy test set, whose references the model gets only partly right."""
    (folder / "raw").mkdir()
    for path in raw.iterdir():
        lines = toy.lines(path)[:30]
        if path.suffix != ".en":
            lines = [line.capitalize() + ending if i % 2 else line for i, line in enumerate(lines)]
        (folder / "raw" / path.name).write_text("\n".join(lines), encoding="utf-8")
    ok(
        "prepare",
        folder / "raw",
        "--lang-pairs en-es --subword-model",
        data,
        "--out",
        folder / "bin",
        *flags,
    )
    return folder / "bin"


def test_evaluate_equals_the_sacrebleu_command_on_the_saved_output(learned, raw, data, tmp_path):
    bin_ = write_punctuated(raw, data, tmp_path, ", ¡sí!")
    run = ok("evaluate", learned.best, "--data", bin_, "--tokenised --lowercase --save", tmp_path)
    scores = json.loads((tmp_path / "test.json").read_text())["pairs"]["en-es"]

    def sacrebleu(stem, *flags):
        command = "sacrebleu", f"{stem}.ref", "-i", f"{stem}.txt", "-b", "-w", "6", *flags
        return json.loads(spawn(*command, cwd=tmp_path).stdout)

    assert sacrebleu("test.en-es", "-m", "bleu", "chrf") == pytest.approx(
        [scores["bleu"], scores["chrf"]]
    )
    assert sacrebleu("test.en-es.tok", "-tok", "none") == pytest.approx(scores["tokenised_bleu"])
    assert 10 < scores["bleu"] < scores["tokenised_bleu"] < 90
    assert toy.lines(tmp_path / "test.en-es.tok.ref")[1].endswith(" , ¡ sí !")
    assert "tokenised BLEU nrefs:1" in run.out
    assert scores["depths"] == {"encoder": 2, "decoder": 2}


def test_a_tokenised_corpus_is_detokenised_for_sacrebleu_alone(learned, raw, data, tmp_path):
    bin_ = write_punctuated(raw, data, tmp_path, " , &quot; sí &quot;", "--tokenised")
    ok("evaluate", learned.best, "--data", bin_, "--tokenised --save", tmp_path)
    assert toy.lines(tmp_path / "test.en-es.ref")[1].endswith(', "sí"')
    assert toy.lines(tmp_path / "test.en-es.tok.ref") == toy.lines(tmp_path / "raw/test.es")


def test_the_pairs_validation_losses_average_to_the_whole(learned):
    german, spanish, whole = (
        np.array([float(stats[f"valid_nll_loss{pair}"]) for stats in logged(learned, "valid")])
        for pair in ("_en-de", "_en-es", "")
    )
    assert abs(german - spanish).max() > 0.004
    assert (german + spanish) / 2 == pytest.approx(whole, abs=0.002)  # equally many tokens


def save_system(folder, error_rate, seed, pairs=("en-de", "en-es"), corpus=0):
    words, noise, results = random.Random(corpus), random.Random(seed), {}
    for pair in pairs:
        references = [" ".join(words.choices("abcdefgh", k=9)) for _ in range(60)]
        outputs = [
            " ".join("x" if noise.random() < error_rate else word for word in line.split())
            for line in references
        ]
        texts = {"sources": references, "hypotheses": outputs, "references": references}
        bleu = make_metric("bleu").corpus_score(outputs, [references]).score
        results[pair] = PairScores({"bleu": bleu}, texts, {"encoder": 2, "decoder": 4}, 1_500_000)
    evaluation = Evaluation("test", results, {"bleu": "tok:13a"})
    evaluation.save(folder / "scores")
    return evaluation.mean("bleu")


def test_compare_gives_means_standard_errors_and_significance(tmp_path):
    base = [save_system(tmp_path / f"base-{seed}", 0.3, seed) for seed in (1, 2)]
    (tmp_path / "base-1.log").touch()  # the pattern's final slash passes it over
    save_system(tmp_path / "better", 0.1, 3)
    save_system(tmp_path / "alike", 0.3, 4)
    systems = f"better={tmp_path}/better alike={tmp_path}/alike 'base={tmp_path}/base-*/'"
    twin = f"twin={tmp_path}/base-1,{tmp_path}/base-2"
    result = json.loads(ok("compare", systems, twin, "--baseline base --json").out)
    means = {system["name"]: system["scores"]["mean"] for system in result["systems"]}
    assert means["base"] == pytest.approx(
        {"mean": sum(base) / 2, "standard_error": abs(base[0] - base[1]) / 2, "p_value": None}
    )
    assert means["better"]["standard_error"] is None
    assert means["better"]["p_value"] < 0.01 < 0.05 < means["alike"]["p_value"]
    assert means["twin"]["p_value"] == 1
    table = ok("compare", systems, "--baseline base").out.splitlines()
    assert [row.count("†") for row in table[2:5]] == [3, 0, 0]
    assert table[2].split()[-2:] == ["2/4", "1.50M"]


def test_a_systems_name_stays_text_in_every_format(tmp_path):
    save_system(tmp_path, 0.3, 1)
    names = f"'=SUM(A1)={tmp_path}' '<script>|a_b & 5%\\x={tmp_path}'"
    rows = list(csv.reader(io.StringIO(ok("compare", names, "--csv").out)))
    assert [row[0] for row in rows] == ["system", "'=SUM(A1)", "<script>|a_b & 5%\\x"]
    assert r"| \<script\>\|a\_b \& 5%\\x |" in ok("compare", names, "--format markdown").out
    latex = ok("compare", names, "--format latex").out
    assert r"\textless{}script\textgreater{}\textbar{}a\_b \& 5\%\textbackslash{}x &" in latex


def test_what_cannot_be_compared_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_system(tmp_path / "a", 0.3, 1)
    save_system(tmp_path / "b", 0.3, 1, corpus=1)
    save_system(tmp_path / "c", 0.3, 1, pairs=["en-de"])
    assert (
        "b was scored on other references\n  - c has the pairs en-de" in ext("compare a b c").error
    )
    assert "names a run twice" in ext("compare x=a,a").error
    assert "'d*' matches nothing" in ext("compare x=d*").error
    assert "evaluate --save" in ext("compare a --split valid").error
    assert "evaluate --tokenised" in ext("compare a --metric tokenised_bleu").error
    (tmp_path / "a/scores/test.en-de.txt").write_text("cut\n")
    assert "has 1 lines, but 60 were scored" in ext("compare a").error


def test_compare_scores_models_itself_when_given_data(learned, data):
    result = json.loads(ok("compare", f"gated={learned.best}", "--data", data, "--json").out)
    assert result["systems"][0]["scores"]["mean"]["mean"] > 80


@pytest.mark.parametrize("name", ["test.json", "test.en-de.txt", "test.de-en.ref"])
def test_save_never_writes_over_a_users_file(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    run = ext("evaluate", STORED / "run", "--data", STORED / "data-bin", "--save", tmp_path)
    assert f"{name} exists and was not made by this command" in run.error
    assert "translating" not in run.log
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


def test_save_replaces_its_own_files_and_refuses_those_without_a_checksum(tmp_path):
    folder = shutil.copytree(STORED / "run/scores", tmp_path / "scores")
    (tmp_path / "test.json").write_text("[]")  # the user's, which does not hide the scores
    command = "evaluate", STORED / "run", "--data", STORED / "data-bin", "--beam 1 --save", folder
    assert "or is from an earlier release; move or delete it" in ext(*command).error
    shutil.rmtree(folder)
    for flags in ("--lang-pairs en-de", "--lang-pairs de-en", "--tokenised"):
        ok(*command, flags)
    assert "chrf++" in Evaluation.find(tmp_path).signatures


def test_an_interval_pairs_the_sentences_and_averages_the_seeds():
    draw, scorer = random.Random(0), Scorer("none")
    references = [" ".join(draw.choices("abcdefgh", k=12)) for _ in range(60)]
    poor = [line[: -2 * draw.randrange(1, 6)] for line in references]
    good, bad = [references, references], [poor, references]
    assert bleu_lead_interval(scorer, [bad], [bad]) == [0, 0]
    low, high = bleu_lead_interval(scorer, [good], [bad])
    assert 0 < low < 100 - scorer.score("bleu", *bad)[0] < high < low + 15
    halved = bleu_lead_interval(scorer, [good, bad], [bad])
    assert halved == pytest.approx([low / 2, high / 2])
