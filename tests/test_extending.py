"""The examples of docs/extending.md, from a package of the user's own."""

import json
import sys

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.callbacks import Callback, register_callback
from fairseq_ext.callbacks.base import CALLBACKS
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.methods.depth.gate_types import GATE_TYPES
from fairseq_ext.methods.depth.priors import PRIORS
from fairseq_ext.methods.norms import NORMS, register_norm
from tests import toy
from tests.commands import GATED, PLUGIN, documented, ext, logged, ok, spawn, train

MARKS = ("register_norm", "register_gate", "register_prior", "clamp_weights", "loss_terms")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("own") / "my_package").mkdir()
    examples = [documented("extending.md", mark) for mark in MARKS]
    assert max(example.count("\n") for example in examples) < 30
    (folder / "__init__.py").write_text("\n".join(examples))
    yield folder
    for registry in (NORMS, GATE_TYPES, PRIORS, CALLBACKS):
        for name in ("rms", "hard_concrete", "top_heavy", "clamp", "centring"):
            registry.pop(name, None)
    sys.modules.pop(folder.name, None)


def test_a_norm_trains_exports_and_translates(package, data, tmp_path):
    flags = "--arch deep_transformer --norm-type rms --max-update 2 --log-gradient-stats --user-dir"
    run = train(data, tmp_path, PLUGIN, flags, package)
    stored = toy.weights(run.last)
    assert "decoder.layer_norm.weight" in stored and "decoder.layer_norm.bias" not in stored
    assert "decoder.layer_norm" in (tmp_path / "gradient_stats.jsonl").read_text()
    assert "needs the plugin" in ok("export", run.last, "--pair en-es --out", tmp_path / "out").log
    translate = "translate", tmp_path / "out", "--beam", "1"
    anew = spawn("fairseq-ext", "--user-dir", package, *translate, input="cat\n")
    assert (anew.returncode, anew.stdout.count("\n")) == (0, 1), anew.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(NORMS, "rms")
        assert "needs --user-dir with that package" in ext(*translate).error
    with pytest.raises(ValueError, match="already a norm called rms"):
        register_norm("rms")(None)


@pytest.mark.parametrize(
    "mode",
    [
        "--commit-update 9",
        "--soft-select",
        "--commit-update 9 --train-depths 1,4",
        "--commit-update 9 --gates-from input",
        "--gate-objective published",
    ],
)
def test_a_gate_is_used_in_every_mode(package, data, tmp_path, mode):
    flags = (
        f"{mode} --sampling-tau 0.3 --soft-update 0 --max-update 1 --disable-validation "
        "--optimizer sgd --sparsity-weight 0 --user-dir"
    )

    def logits(gate):
        stored = toy.weights(
            train(data, tmp_path / gate, GATED, flags, package, f"--gate-type {gate}").last
        )
        return torch.cat([value for name, value in stored.items() if "scaled_logits" in name])

    assert not torch.equal(logits("hard_concrete"), logits("logistic"))


def test_soft_gates_decode_through_the_gate_of_their_run(package, data, tmp_path, monkeypatch):
    flags = "--soft-select --gate-init 3 --gate-type hard_concrete --max-update 1 --user-dir"
    run = train(data, tmp_path, GATED, flags, package, "--disable-validation")
    (gates,) = TrainedModel.from_checkpoint(Checkpoint(run.last)).gates.values()
    assert gates.inference_values().min() == 1 > gates.logits().sigmoid().max()
    monkeypatch.delitem(GATE_TYPES, "hard_concrete")
    assert "needs it as --user-dir" in ext("translate", run.last, "-s en -t es").error


@pytest.mark.parametrize(
    "task",
    [f"{PLUGIN} --arch deep_transformer", "--task translation --arch transformer -s en -t es"],
)
def test_a_callback_adds_its_term_to_the_loss_of_each_token(package, data, tmp_path, task):
    flags = task, "--optimizer sgd --lr 0.1 --max-update 1 --update-freq 2 --disable-validation"

    def run_with(name, *own):
        run = train(data, tmp_path / name, *flags, "--user-dir", package, *own)
        return toy.weights(run.last)["decoder.embed_tokens.weight"], logged(run, "train")[0]

    start, _ = run_with("start", "--lr 0")
    (plain, plain_log), (pulled, log) = run_with("a"), run_with("b", "--centre-embeddings 500")
    gradient = 500 * 2 * start.mean(0) / len(start)
    assert torch.allclose(plain - pulled, 0.1 * gradient.expand_as(start), atol=1e-6)
    term = 500 * start.mean(0).square().sum().item()
    assert float(log["train_term_centring"]) == pytest.approx(term, abs=1e-3)
    assert log["train_loss"] == plain_log["train_loss"]


def test_a_prior_pulls_the_gates(package, data, tmp_path):
    flags = (
        "--prior top_heavy --prior-a 3 --prior-b 3 --sparsity-weight 100 --gate-init 0 "
        "--soft-update 0 --anneal-updates 0 --commit-update 9 --max-update 3 --user-dir"
    )
    stored = toy.weights(train(data, tmp_path, GATED, flags, package).last)
    assert stored["decoder.gates.rows.en-es.scaled_logits"].sign().tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize(
    "task",
    [f"{PLUGIN} --arch deep_transformer", "--task translation --arch transformer -s en -t es"],
)
def test_a_callback_takes_its_flag_under_any_task(package, data, tmp_path, task):
    flags = task, "--max-update 2 --log-interval 1 --user-dir", package, "--clamp-weights"
    stored = toy.weights(train(data, tmp_path, *flags, "0.25").last)
    assert stored["decoder.embed_tokens.weight"].abs().max() == 0.25
    assert json.loads(toy.lines(tmp_path / "history.jsonl")[0])["largest_weight"] == 0.25
    with pytest.raises(UserError, match="--clamp-weights must be at least 0"):
        train(data, tmp_path, *flags, "-1")


def test_a_callback_gets_its_state_back_on_resuming(data, tmp_path, monkeypatch):
    class Counting(Callback):
        batches = 0

        def is_on(self):
            return True

        def before_batch(self, update):
            self.batches += 1

        def state_dict(self):
            return {"batches": self.batches}

        def load_state_dict(self, state):
            self.batches = state["batches"]

    register_callback("counting")(Counting)
    try:
        for updates in (2, 3):
            run = train(data, tmp_path, PLUGIN, f"--arch deep_transformer --max-update {updates}")
    finally:
        del CALLBACKS["counting"]
    stored = torch.load(run.last)["task_state"]["fairseq_ext_run"]
    assert stored["callbacks"] == {"counting": {"batches": 3}}
