"""Using a trained model: fairseq's commands, ours, and Python."""

import json
import shutil

import pytest
import sacrebleu
import torch

import fairseq_ext
from fairseq_ext import UserError
from tests import toy
from tests.commands import GATED, PLUGIN, ext, fairseq, hypotheses, logged, ok, train

GENERATE = "-s en -t es --post-process sentencepiece --scoring sacrebleu"


@pytest.fixture(scope="module")
def unsure(data, tmp_path_factory):
    """Half trained and not yet committed, so that any noise or leak would change its output."""
    flags = "--target-layers 2 --max-update 40 --commit-update 99 --max-source-positions 20"
    return train(data, tmp_path_factory.mktemp("unsure"), GATED, flags).last


def test_every_way_of_translating_agrees_under_any_seed_and_batch_size(raw, data, unsure):
    source = raw / "test.en"
    expected = fairseq_ext.load(unsure).translate(toy.lines(source), source="en", target="es")
    assert len(set(expected)) > 3
    common = data, PLUGIN, "--path", unsure
    for flags in ("--seed 1", "--seed 2 --batch-size 1"):
        assert hypotheses(fairseq("generate", *common, GENERATE, flags)) == expected
    for flags in ("--seed 3", "--post-process sentencepiece --buffer-size 9 --batch-size 4"):
        typed = fairseq("interactive", *common, "-s en -t es --input", source, flags)
        assert hypotheses(typed) == expected
    ours = ok("translate", unsure, "-s en -t es --batch-size 7 --buffer-size 11 --input", source)
    assert ours.out.splitlines() == expected


def test_evaluate_equals_sacrebleu_and_fairseq_generate(raw, data, unsure, tmp_path):
    result = json.loads(ok("evaluate", unsure, "--data", data, "--json --save", tmp_path).out)
    output, references = toy.lines(tmp_path / "test.en-es.txt"), [toy.lines(raw / "test.es")]
    scores = result["pairs"]["en-es"]
    assert 0 < scores["bleu"] == sacrebleu.corpus_bleu(output, references).score < 100
    assert scores["chrf"] == sacrebleu.corpus_chrf(output, references).score
    assert result["mean"]["bleu"] == (scores["bleu"] + result["pairs"]["en-de"]["bleu"]) / 2
    assert "tok:13a" in result["signatures"]["bleu"]
    generated = fairseq("generate", data, PLUGIN, "--path", unsure, GENERATE)
    assert f"BLEU = {scores['bleu']:.2f}" in generated.out


def test_fairseq_validate_repeats_the_training_runs_scores(data, learned):
    flags = "--max-tokens 300 --log-format json --path"
    run = fairseq("validate", data, PLUGIN, flags, learned.last)
    again = logged(run, "valid")[-1]
    final = logged(learned, "valid")[-1]
    for key in ("valid_loss", "valid_bleu_en-de", "valid_bleu"):
        assert again[key] == final[key]


def test_scoring_references_alignments_and_ensembles(data, learned):
    common = data, PLUGIN, "-s en -t de --path"
    assert len(hypotheses(fairseq("generate", *common, learned.last, "--score-reference"))) == 30
    aligned = fairseq("generate", *common, f"{learned.last}:{learned.best}", "--print-alignment")
    for text, links in zip(hypotheses(aligned), hypotheses(aligned, "A"), strict=True):
        assert len(links.split()) == len(text.split())


def test_a_checkpoint_needs_nothing_else(raw, tmp_path):
    ok("prepare", raw, "--lang-pairs en-es --out", tmp_path / "bin")
    run = train(tmp_path / "bin", tmp_path / "run", GATED, "--max-update 1")
    before = fairseq_ext.load(run.last).translate("red cat", beam=1)
    shutil.rmtree(tmp_path / "bin")
    assert fairseq_ext.load(tmp_path / "run").translate("red cat", beam=1) == before


def test_one_line_comes_out_for_each_that_goes_in(unsure):
    text = "\ufeffred cat\r\n\r\n  \n" + "dog " * 50 + "\nred\u2028cat\nred\rcat\n☃"
    assert ok("translate", unsure, "-t es", stdin=text).out.count("\n") == 7
    run = ok("translate", unsure, "-t es --verbatim", stdin=text)
    out = run.out.split("\n")
    assert [bool(line) for line in out[:6]] == [True, False, False, True, True, True]
    assert len(out) == 8
    assert out[0] == out[4] == out[5]
    assert "line 4 is too long" in run.log


def test_fairseq_interactive_leaves_a_blank_line_blank(data, learned, tmp_path):
    (tmp_path / "in").write_text("\nred cat runs\n")
    run = fairseq(
        "interactive", data, PLUGIN, "-t es --input", tmp_path / "in", "--path", learned.best
    )
    assert hypotheses(run) == ["", "rojo gato corre"]


def test_nbest_lists_are_ranked_and_scored(learned):
    run = ok("translate", learned.best, "-t de --nbest 3", stdin="red cat runs\n\n")
    rows = [line.split("\t") for line in run.out.splitlines()]
    assert [row[0] for row in rows] == ["1", "1", "1", "2"]
    assert rows[0][2] == "rot Katze läuft"
    assert 0 >= float(rows[0][1]) > float(rows[1][1]) >= float(rows[2][1])
    assert "--beam" in ext("translate", learned.best, "-t de --nbest 3 --beam 2").error


def test_the_length_penalty_divides_the_score(learned):
    translator = fairseq_ext.load(learned.best)
    total, mean = (
        next(translator.stream(["red cat runs"], target="es", length_penalty=penalty))[0].score
        for penalty in (0, 1)
    )
    assert total == pytest.approx(4 * mean)


def test_a_stream_reads_no_further_than_its_buffer(learned):
    sentences = iter(["red cat runs"] * 100)
    next(fairseq_ext.load(learned.best).stream(sentences, target="es", buffer_size=10))
    assert len(list(sentences)) == 90


def test_an_unknown_or_missing_pair_lists_the_known_ones(data, learned):
    for flags in ("-s en -t fr", "-s es -t en", ""):
        assert "en-es, en-de" in ext("translate", learned.best, flags).error
        with pytest.raises(UserError, match="en-es, en-de"):
            fairseq("generate", data, PLUGIN, "--path", learned.best, flags)


def test_another_dictionary_is_refused(raw, learned, tmp_path):
    ok("prepare", raw, "--lang-pairs en-es,en-nl --out", tmp_path / "bin")
    with pytest.raises(UserError, match="is not the dictionary that this model was trained with"):
        fairseq("generate", tmp_path / "bin", PLUGIN, "--path", learned.best, GENERATE)


def test_layers_shows_the_stored_masks_and_their_distances(learned, tmp_path):
    state = torch.load(learned.best)
    for name, mask in (("en-de", [1.0, 0, 0, 1]), ("en-es", [0.0, 1, 0, 1])):
        state["model"][f"decoder.gates.rows.{name}.mask"] = torch.tensor(mask)
    torch.save(state, tmp_path / "model.pt")
    row = json.loads(ok("layers", tmp_path, "--json").out)["decoder"]["rows"]["en-de"]
    assert (row["mask"], row["depth"], row["hamming"]["en-es"]) == ([1, 0, 0, 1], 2, 2)
    assert "en-es · ■ · ■ 2" in " ".join(ok("layers", tmp_path).out.split())


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.rmtree, (str(self.path),)


def test_a_wrong_file_gets_its_own_message(learned, tmp_path):
    (tmp_path / "precious").mkdir()
    (tmp_path / "cut.pt").write_bytes(learned.best.read_bytes()[:5000])
    torch.save({"model": Payload(tmp_path / "precious")}, tmp_path / "code.pt")
    torch.save([1], tmp_path / "list.pt")
    newer = torch.load(learned.best)
    newer["task_state"]["fairseq_ext"]["format_version"] = 99
    torch.save(newer, tmp_path / "newer.pt")
    for name, message in {
        "none.pt": "no checkpoint at",
        "cut.pt": "cut off",
        "code.pt": "could run code",
        "list.pt": "not a fairseq checkpoint",
        "newer.pt": "upgrade fairseq-ext",
        "precious": "holds no model",
    }.items():
        assert message in ext("layers", tmp_path / name).error
