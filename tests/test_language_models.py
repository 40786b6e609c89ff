import json
import math
import random
import re

import pytest
import torch
from torch.testing import assert_close

from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.methods.norms import NORM_TYPES
from tests import toy
from tests.commands import ext, fairseq, hypotheses, logged, ok, train

CAUSAL = "--user-dir fairseq_ext --task ext_language_modeling --tokens-per-sample 24"
MASKED = "--user-dir fairseq_ext --task ext_masked_lm --tokens-per-sample 24"
GATES = "--arch latent_transformer --criterion latent_depth_cross_entropy --target-layers 2"
FAST = "--dropout 0 --lr 0.01 --validate-interval 99 --save-interval 99"


def sizes(stack):
    flags = "layers 3", "embed-dim 32", "ffn-embed-dim 64", "attention-heads 2"
    return " ".join(f"--{stack}-{flag}" for flag in flags)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Each line repeats one word, so context tells all but a line's first token."""
    folder, rng = tmp_path_factory.mktemp("text"), random.Random(0)
    for language in ("en", "de"):
        for split, count in (("train", 300), ("valid", 30), ("test", 30)):
            lines = (f"{rng.choice(toy.WORDS[language])} " * 7 for _ in range(count))
            (folder / f"{split}.{language}").write_text("\n".join(lines), encoding="utf-8")
    ok("prepare", folder, "--langs en,de --out", folder / "bin")
    return folder / "bin"


@pytest.fixture(scope="module")
def causal(text, tmp_path_factory):
    flags = CAUSAL, GATES, FAST, "--sample-break-mode eos --max-update 120"
    return train(text, tmp_path_factory.mktemp("lm"), *flags, sizes=sizes("decoder"))


def perplexity(run):
    return float(re.search(r"Perplexity: ([\d.]+)", run.log)[1])


def test_eval_lm_runs_a_nested_model_at_the_depth_that_is_asked(text, tmp_path):
    nested = "--arch deep_transformer --criterion latent_depth_cross_entropy --train-depths 1,3"
    flags = CAUSAL, nested, FAST, "--max-update 10"
    run = train(text, tmp_path, *flags, sizes=sizes("decoder"))
    stats = logged(run, "valid")[-1]
    shallow, deep = (2 ** float(stats[f"valid_loss_depth_{depth}"]) for depth in (1, 3))
    scoring = "--gen-subset valid --max-tokens 300 --depth 1 --path"
    found = perplexity(fairseq("eval_lm", text, CAUSAL, scoring, run.last))
    assert found == pytest.approx(shallow, rel=0.005) != deep


@pytest.mark.parametrize(("task", "stack"), [(CAUSAL, "decoder"), (MASKED, "encoder")])
def test_export_removes_the_harmful_layer_of_a_model_without_gates(task, stack, text, tmp_path):
    flags = task, "--arch deep_transformer --criterion cross_entropy", FAST, "--max-update 20"
    run = train(text, tmp_path / "run", *flags, sizes=sizes(stack))
    state = torch.load(run.last, weights_only=False)
    state["model"][f"{stack}.layers.1.fc2.bias"] += 100 * torch.linspace(-1, 1, 32)
    torch.save(state, tmp_path / "harmed.pt")
    ok("export", tmp_path / "harmed.pt", "--depth 2 --out", tmp_path / "out")
    kept = getattr(open_model(tmp_path / "out").model, stack).layers
    for layer, index in zip(kept, (0, 2), strict=True):
        assert_close(layer.fc1.weight, state["model"][f"{stack}.layers.{index}.fc1.weight"])


def test_a_gated_language_model_learns_and_eval_lm_agrees(text, causal):
    validated = float(logged(causal, "valid")[-1]["valid_ppl"])
    assert validated < 2
    flags = text, CAUSAL, "--sample-break-mode eos --gen-subset valid --path", causal.best
    assert perplexity(fairseq("eval_lm", *flags)) == pytest.approx(validated, abs=0.011)
    assert perplexity(fairseq("eval_lm", *flags, "--langs de")) < 2
    assert perplexity(fairseq("eval_lm", *flags, "--langs de --context-window 4")) > 1
    rows = json.loads(ok("layers", causal.best, "--json").out)["decoder"]["rows"]
    assert {name: row["depth"] for name, row in rows.items()} == {"de": 2, "en": 2}


def test_it_continues_a_prompt(text, causal, tmp_path):
    (tmp_path / "in").write_text("Hund Hund\n")
    flags = "--langs de --beam 1 --max-len-b 5 --input", tmp_path / "in", "--path", causal.best
    assert hypotheses(fairseq("interactive", text, CAUSAL, *flags)) == ["Hund " * 4 + "Hund"]


def test_step_by_step_equals_one_pass(causal):
    model, tokens = open_model(causal.best).model, torch.randint(4, 40, (2, 5))
    pairs, state = ["en-en", "de-de"], {}
    steps = [model.decoder(tokens[:, :end], {"pairs": pairs}, state)[0] for end in range(1, 6)]
    assert_close(torch.cat(steps, 1), model(tokens, pairs=pairs)[0], rtol=1e-4, atol=1e-4)


def test_a_gated_masked_model_learns_from_context(text, tmp_path):
    flags = MASKED, GATES, FAST, "--sample-break-mode eos --max-update 150 --lr 0.005"
    run = train(text, tmp_path, *flags, sizes=sizes("encoder"))
    final = logged(run, "valid")[-1]
    assert float(final["valid_nll_loss"]) < 0.5 * math.log2(20)
    assert float(final["valid_wpb"]) < 0.25 * 300, "only hidden tokens count"
    assert open_model(run.best).model.encoder.gates.mask().sum(1).tolist() == [2, 2]
    validated = fairseq("validate", text, MASKED, "--max-tokens 300 --path", run.best)
    assert final["valid_nll_loss"] in validated.out + validated.log
    with pytest.raises(UserError, match="use fairseq-validate"):
        fairseq("eval_lm", text, MASKED, "--path", run.best)


@pytest.mark.parametrize("task", ["ext_language_modeling", "ext_masked_lm"])
@pytest.mark.parametrize(
    "flags",
    [{"norm_type": kind} for kind in NORM_TYPES]
    + [{"residual": r} for r in ("dlcl", "fixup", "deepnorm")],
)
def test_every_norm_and_scheme_builds_and_only_a_masked_model_sees_ahead(task, flags):
    model = toy.build("deep_transformer", "en-en", task=task, **flags).model
    tokens = torch.randint(4, 20, (2, 6))
    changed = torch.cat([tokens[:, :-1], tokens[:, -1:] + 1], 1)
    first, second = (model(each)[0] for each in (tokens, changed))
    assert torch.equal(first[:, 0], second[:, 0]) == (task == "ext_language_modeling")
    first.square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_one_language_in_fairseqs_own_layout_and_with_its_own_pieces(raw, tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/toy.train.txt").write_bytes((raw / "train.en").read_bytes())
    ok("prepare", tmp_path / "raw", "--langs en --out", tmp_path / "bin")
    lstm = "--arch lstm_lm --decoder-embed-dim 8 --decoder-hidden-size 8 --decoder-out-embed-dim 8"
    for flags in (
        f"--task language_modeling --tokens-per-sample 24 --arch transformer_lm {sizes('decoder')}",
        f"{CAUSAL} {lstm} --adaptive-softmax-cutoff 20 --criterion adaptive_loss "
        "--ddp-backend legacy_ddp",
        f"{MASKED} --arch adanorm_transformer --criterion masked_lm {sizes('encoder')}",
    ):
        run = train(tmp_path / "bin", tmp_path, flags, "--max-update 2 --no-save", sizes="")
        assert float(logged(run, "valid")[-1]["valid_loss"]) > 0


def test_mistakes_are_named(text, data, causal, tmp_path):
    with pytest.raises(UserError, match="write --encoder-layers for --decoder-layers"):
        train(text, tmp_path, MASKED, GATES, "--max-update 1", sizes="--decoder-layers 96")
    with pytest.raises(UserError, match="has no fr; its languages are en, de"):
        train(text, tmp_path, CAUSAL, GATES, "--langs fr", sizes="")
    with pytest.raises(UserError, match="prepare --langs"):
        train(data, tmp_path, CAUSAL, GATES, sizes="")
    assert "needs a translation model" in ext("translate", causal.best).error
