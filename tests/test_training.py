"""fairseq-train with the plugin."""

import json

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.data.sampling import epoch_sample, quotas
from fairseq_ext.methods.depth.schedule import Schedule
from tests import toy
from tests.commands import GATED, PLUGIN, fairseq, hypotheses, logged, ok, train

TERMS = {"gate_loss", "gate_kl", "gate_depth", "gate_share", "gate_entropy", "decoder_depth"}
LOGITS = "decoder.gates.rows.en-es.scaled_logits"


def test_a_small_run_learns_its_task_and_separates_its_gates(learned):
    final = logged(learned, "valid")[-1]
    scores = [float(final[f"valid_bleu_{pair}"]) for pair in ("en-es", "en-de")]
    assert min(scores) > 90
    assert float(final["valid_bleu"]) == pytest.approx(sum(scores) / 2, abs=0.01)
    assert json.loads(ok("layers", learned.best, "--json").out)["decoder"]["entropy"] < 0.2
    assert open_model(learned.best).model.decoder.gates.mask().sum(1).tolist() == [2, 2]


def test_each_term_is_in_the_log_and_in_tensorboard(learned):
    assert set(logged(learned, "train_inner")[0]) >= TERMS
    events = EventAccumulator(str(learned.last.parent / "tensorboard/train_inner")).Reload()
    assert set(events.Tags()["scalars"]) >= TERMS


def test_the_best_checkpoint_and_patience_count_from_the_commit(data, tmp_path):
    # With no learning, no validation improves on the first one that counts.
    gates = f"{GATED} --soft-update 0 --commit-update 8"
    flags = gates, "--lr 1e-30 --validate-interval-updates 2 --patience 1"
    early = train(data, tmp_path, *flags, "--max-update 6")
    assert not early.best.exists()
    assert [float(each["valid_loss"]) > 0 for each in logged(early, "valid")] == [True] * 3
    late = train(data, tmp_path, *flags, "--max-update 30")
    assert [each["valid_num_updates"] for each in logged(late, "valid")] == ["8", "10"]
    assert toy.weights(late.best)["decoder.gates.committed"]


@pytest.mark.parametrize("stop", [3, 8])
def test_a_resumed_run_equals_an_uninterrupted_one(data, tmp_path, stop):
    flags = GATED, "--soft-update 2 --anneal-updates 2 --commit-update 6 --sampling-temperature 2"
    whole = train(data, tmp_path / "a", *flags, "--max-update 10 --lang-pairs en-es,en-de")
    train(data, tmp_path / "b", *flags, f"--max-update {stop} --lang-pairs en-es,en-de")
    # The order of the pairs must not matter either.
    resumed = train(data, tmp_path / "b", *flags, "--max-update 10 --lang-pairs en-de,en-es")
    toy.assert_same_weights(whole.last, resumed.last)


def test_the_phases_stay_as_the_first_start_fixed_them(data, tmp_path):
    train(data, tmp_path, GATED, "--max-update 10")
    longer = train(data, tmp_path, GATED, "--max-update 20")
    phases = tuple(toy.weights(longer.last)["decoder.gates.phases"].tolist())
    assert phases == Schedule.for_run(10) != Schedule.for_run(20)


@pytest.mark.parametrize("precision", ["", "--fp16 --fp16-init-scale 4", "--bf16"])
def test_logits_move_only_on_their_interval_and_never_after_the_commit(data, tmp_path, precision):
    phases = "--soft-update 0 --anneal-updates 1 --commit-update 4"
    flags = f"--gate-update-interval 2 {phases} --max-update 6 --weight-decay 0.1"
    train(data, tmp_path, GATED, flags, precision, "--save-interval-updates 1 --disable-validation")
    logits = [toy.weights(tmp_path / f"checkpoint_1_{u}.pt")[LOGITS] for u in range(1, 7)]
    before = [torch.zeros_like(logits[0]), *logits]
    moved = [not torch.equal(a, b) for a, b in zip(before, logits, strict=False)]
    assert moved == [False, True, False, True, False, False]


@pytest.mark.parametrize("pairs", ["es-en,de-en", "en-es,en-de", "en-es,es-en,en-de"])
def test_gates_on_both_stacks_in_every_direction(data, tmp_path, pairs):
    flags = "--encoder-latent-layer --encoder-target-layers 1 --decoder-target-layers 3"
    run = train(
        data, tmp_path, GATED, flags, "--max-update 5 --anneal-updates 0 --lang-pairs", pairs
    )
    model = open_model(run.best).model
    for gates, depth in ((model.encoder.gates, 1), (model.decoder.gates, 3)):
        assert gates.names == sorted(pairs.split(","))
        assert (gates.mask().sum(1) == depth).all()
        assert gates.logits().abs().min() > 0


def test_rows_by_language_decode_a_pair_that_was_never_trained(data, tmp_path, caplog):
    flags = "--lang-pairs en-de,es-en --max-update 2 --target-layers 2 --gates-by"
    by_target, by_pair = (train(data, tmp_path / by, GATED, flags, by) for by in ("target", "pair"))
    assert len(fairseq_ext.load(by_target.last).translate(["gato"], "es", "de", beam=1)) == 1
    assert "es-de was never trained" in caplog.text
    with pytest.raises(UserError, match="its pairs are en-de, es-en"):
        fairseq_ext.load(by_pair.last).translate(["gato"], "es", "de")


def test_all_conflicts_are_reported_together(data, tmp_path):
    flags = (
        "--target-layers 9 --decoder-layerdrop 0.1 --best-checkpoint-metric bleu --base-layers 1"
    )
    with pytest.raises(UserError) as refusal:
        train(data, tmp_path, PLUGIN, "--arch latent_transformer", flags)
    for part in (
        "--target-layers 9",
        "--decoder-layerdrop",
        "--eval-bleu",
        "--maximize-best-checkpoint-metric",
        "--base-layers",
        "without their regularisers",
        "--max-update",
    ):
        assert part in str(refusal.value)


def test_gates_refuse_a_stock_task(data, tmp_path):
    with pytest.raises(UserError, match="--task ext_translation"):
        train(data, tmp_path, "--user-dir fairseq_ext --arch latent_transformer -s en -t es")


def test_an_unknown_pair_lists_the_known_ones(data, tmp_path):
    with pytest.raises(UserError, match="no en-fr; its pairs are en-es, en-de"):
        train(data, tmp_path, GATED, "--max-update 1 --lang-pairs en-fr")


def test_fairseqs_own_architectures_train_on_many_pairs(data, tmp_path):
    sizes = "--encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16"
    run = train(data, tmp_path, PLUGIN, "--arch lstm --max-update 2", sizes=sizes)
    assert len(fairseq_ext.load(run.last).translate(["cat", "dog"], target="de", beam=2)) == 2


@pytest.mark.parametrize("joined", ["", "--joined-dictionary"])
def test_a_data_bin_of_fairseq_preprocess(tmp_path, joined):
    """Its sentences are single words, which a model learns without fail."""
    data, prefixes = tmp_path / "bin", []
    for split, repeats in (("train", 40), ("valid", 1), ("test", 1)):
        prefixes.append(f"--{split}pref {tmp_path / split}")
        for language, lexicon in toy.WORDS.items():
            text = "\n".join(lexicon * repeats) + "\n"
            (tmp_path / f"{split}.{language}").write_text(text, encoding="utf-8")
    fairseq("preprocess", "-s en -t es --destdir", data, joined, *prefixes)
    fairseq(
        "preprocess", "-s en -t de --destdir", data, "--srcdict", data / "dict.en.txt", *prefixes
    )
    flags = "--arch deep_transformer --decoder-layers 1 --dropout 0 --max-update 60 --lr 0.01"
    run = train(data, tmp_path / "run", PLUGIN, flags, "--validate-interval 99 --save-interval 99")
    assert float(logged(run, "valid")[-1]["valid_loss"]) < 0.1
    for target in ("es", "de"):
        generated = fairseq("generate", data, PLUGIN, "--path", run.last, "--beam 1 -t", target)
        assert hypotheses(generated) == hypotheses(generated, "T") == toy.WORDS[target]
    assert "rebuilt from tokens" in ok("evaluate", run.last, "--beam 1 --data", data).log


def test_temperature_evens_out_the_pairs():
    assert quotas([900, 100], 1, 1000) == [900, 100]
    assert quotas([900, 100], 2, 1000) == [750, 250]
    assert quotas([900, 100], 1e9, 1000) == [500, 500]


def test_successive_epochs_reach_every_sentence_of_a_thinned_pair():
    seen = [epoch_sample(10, 4, epoch, (1,)) for epoch in range(1, 6)]
    assert np.bincount(np.concatenate(seen)).tolist() == [2] * 10


def test_temperature_shapes_the_training_batches(raw, tmp_path):
    small = toy.write_corpus(tmp_path / "raw")
    for code in ("en", "de"):
        (small / f"train.en-de.{code}").write_text(
            "\n".join(toy.lines(raw / f"train.{code}")[:100])
        )
    ok("prepare", small, "--lang-pairs en-es,en-de --out", tmp_path / "bin")
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        from fairseq_ext.tasks.translation import ExtTranslationTask as Task

        step = Task.train_step

        def watched(self, sample, **rest):
            seen.append(sample["pairs"])
            return step(self, sample, **rest)

        patch.setattr(Task, "train_step", watched)
        flags = "--arch deep_transformer --max-epoch 1 --sampling-temperature 2 --no-save"
        train(tmp_path / "bin", tmp_path / "run", PLUGIN, flags)
    assert sum(batch.count("en-de") for batch in seen) == 250
    assert sum(len(set(batch)) == 2 for batch in seen) > len(seen) / 2
