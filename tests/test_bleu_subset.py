"""--eval-bleu-sentences translates the same few lines, however validation is batched."""

import pytest
from sacrebleu import corpus_bleu

import fairseq_ext
from fairseq_ext import UserError
from tests import toy
from tests.commands import GATED, logged, ok, train

FLAGS = f"{GATED} --target-layers 2 --share-all-embeddings --max-update 1 --lr 1e-9"


def test_bleu_is_that_of_evenly_spaced_lines_at_any_batch_size(raw, data, learned, tmp_path):
    texts = toy.write_corpus(tmp_path / "raw")
    references = toy.lines(raw / "valid.es")
    references = [line + " gato" * (number % 7) for number, line in enumerate(references)]
    (texts / "valid.es").write_text("\n".join(references), encoding="utf-8")
    changed = tmp_path / "bin"
    ok("prepare", texts, "--lang-pairs en-es,en-de --subword-model", data, "--out", changed)
    subset = """--eval-bleu --eval-bleu-args '{"beam": 1}' --eval-bleu-sentences 4"""
    for size in (3, 50):
        start = f"--batch-size-valid {size} --finetune-from-model", learned.best
        run = train(changed, tmp_path / str(size), FLAGS, subset, *start)
        sources = toy.lines(raw / "valid.en")
        found = fairseq_ext.load(run.last).translate(sources, "en", "es", beam=1)
        expected = corpus_bleu(found[::5], [references[::5]]).score
        assert abs(expected - corpus_bleu(found, [references]).score) > 0.1
        logs = logged(run, "valid")[-1]
        assert float(logs["valid_bleu_en-es"]) == pytest.approx(expected, abs=0.01)


def test_a_subset_needs_bleu_and_a_sentence(data, tmp_path):
    with pytest.raises(UserError, match=r"(?s)must be at least 1.*needs --eval-bleu"):
        train(data, tmp_path, FLAGS, "--eval-bleu-sentences 0")
