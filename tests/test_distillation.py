import math

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.methods.distillation import distillation_loss
from tests import toy
from tests.commands import PLUGIN, logged, ok, train

STUDENT = f"{PLUGIN} --criterion distillation_cross_entropy --dropout 0 --log-interval 1"


def test_the_loss_by_hand():
    teacher, student = torch.tensor([[36.0, 4, 1, 1]]).log(), torch.tensor([[1.0, 4, 9, 16]]).log()
    # At T = 2 the teacher's best two are 6 : 2, and the student gives them 1 and 2 tenths.
    expected = -4 * (0.75 * math.log(0.1) + 0.25 * math.log(0.2))
    assert distillation_loss(student, teacher, 2, 2.0).item() == pytest.approx(expected)


def test_the_weight_the_temperature_and_the_top_k_reach_the_loss(data, tmp_path):
    """The student starts as its teacher, who then has nothing to teach it over all words."""
    once = "--arch deep_transformer -s en -t es --optimizer sgd --max-update 1 --disable-validation"
    teacher = train(data, tmp_path, PLUGIN, once).last
    flags = f"--finetune-from-model {teacher} --teacher {teacher} --no-save --distill-topk 999"

    def first_update(weight):
        settings = f"--distill-weight {weight} --distill-temperature 100"
        run = train(data, tmp_path / "student", STUDENT, once, flags, settings)
        return {name: float(value) for name, value in logged(run, "train_inner")[0].items()}

    alone, helped = first_update(0), first_update(0.75)
    assert helped["gnorm"] == pytest.approx(0.25 * alone["gnorm"], rel=0.01)
    words = len(toy.weights(teacher)["decoder.output_projection.weight"])
    assert helped["distill_loss"] == pytest.approx(100**2 * math.log(words), rel=0.01)


def test_a_gated_student_learns_from_the_teacher_alone(data, learned, tmp_path):
    flags = (
        "--arch latent_transformer --target-layers 2 --distill-weight 1 --max-update 30 --teacher"
    )
    run = train(data, tmp_path, STUDENT, flags, learned.best)
    first, *_, last = logged(run, "train_inner")
    assert float(last["nll_loss"]) < 0.6 * float(first["nll_loss"])
    assert max(float(line.get("gate_loss", 0)) for line in logged(run, "train_inner")) > 0
    assert not any("teacher" in key for key in torch.load(run.last)["model"])


def test_each_pair_gets_its_own_teacher(data, learned, tmp_path):
    """The exports have no language tokens, yet must teach what their source does."""
    for pair in ("en-es", "en-de"):
        ok("export", learned.best, "--pair", pair, "--out", tmp_path / pair)
    teachers = ",".join(f"{pair}={tmp_path / pair}/model.pt" for pair in ("en-es", "en-de"))
    flags = STUDENT, "--arch deep_transformer --max-update 2 --no-save --teacher"
    apart, together = (
        [
            float(each["distill_loss"])
            for each in logged(train(data, tmp_path, *flags, t), "train_inner")
        ]
        for t in (teachers, learned.best)
    )
    assert apart == pytest.approx(together, abs=2e-4)
    with pytest.raises(UserError, match="does not know en-de"):
        train(data, tmp_path, *flags, tmp_path / "en-es/model.pt")


def test_a_teacher_needs_the_students_vocabulary(raw, learned, tmp_path):
    ok("prepare", raw, "--lang-pairs en-es --out", tmp_path / "bin")
    with pytest.raises(UserError, match="another vocabulary"):
        train(
            tmp_path / "bin", tmp_path, STUDENT, "--arch deep_transformer --teacher", learned.best
        )


@pytest.mark.parametrize("ties", ["", "--share-all-embeddings"])
def test_a_model_teaches_its_trimmed_self(ties, raw, data, tmp_path):
    """The student starts as its teacher, who then has nothing to teach it.

    One pair has no language tokens, to which a student would give some probability.
    """
    once = "-s en -t es --optimizer sgd --max-update 1 --disable-validation"
    teacher = train(data, tmp_path / "run", PLUGIN, "--arch deep_transformer", ties, once).last
    trimmed, trimming = tmp_path / "bin", "--lang-pairs en-es --trim-vocabulary --subword-model"
    ok("prepare", raw, trimming, teacher, "--out", trimmed)
    assert len(toy.lines(trimmed / "dict.es.txt")) < len(toy.lines(data / "dict.es.txt"))
    flags = f"--finetune-from-model {teacher} --teacher {teacher} --no-save --distill-topk 999"

    def gradient_norm(weight):
        run = train(
            trimmed, tmp_path / "student", STUDENT, once, flags, f"--distill-weight {weight}"
        )
        return float(logged(run, "train_inner")[0]["gnorm"])

    assert gradient_norm(1) < 1e-3 * gradient_norm(0)
