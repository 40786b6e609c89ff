"""--train-depths: one run that trains several nested depths."""

import json
import re

import pytest
import torch
from torch.testing import assert_close

from fairseq_ext import UserError
from fairseq_ext.analysis import lca
from fairseq_ext.criterions.config import LatentDepthCriterionConfig
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion
from fairseq_ext.methods.depth.nesting import NestedGates, evenly_spaced
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.selection import rank_layers, select_layers
from tests import toy
from tests.commands import GATED, PLUGIN, fairseq, hypotheses, logged, ok, train

NESTED = f"{GATED} --train-depths 1,2,4"
PHASES = "--soft-update 2 --commit-update 5"
MODELS = {
    "decoder": {},
    "encoder": {"arch": "deep_transformer", "encoder_latent_layer": True},
    "both": {"encoder_latent_layer": True},
    "post-norm": {"post_norm": True, "post_norm_gate": "layer"},
    "causal": {"task": "ext_language_modeling"},
    "masked": {"task": "ext_masked_lm"},
}


def criterion(trained, **flags):
    return LatentDepthCriterion(
        LatentDepthCriterionConfig(sentence_avg=False, **flags), trained.task
    )


def gradients(loss, model):
    weights = [each for name, each in model.named_parameters() if ".gates." not in name]
    return torch.autograd.grad(loss, weights, materialize_grads=True)


def test_the_spaced_ranking_halves_the_widest_gap():
    assert evenly_spaced(8) == [0, 4, 2, 6, 1, 3, 5, 7]
    assert evenly_spaced(6) == [0, 3, 1, 4, 2, 5]


def test_each_row_learns_to_put_its_most_useful_layers_first():
    torch.manual_seed(0)
    gates = NestedGates("ab", 4, Schedule(), [1, 2, 4], lr_scale=1).train()
    worth = torch.tensor([[1.0, 0, 3, 2], [0, 3, 1, 2]]).repeat(16, 1)
    optimizer = torch.optim.Adam(gates.parameters(), lr=0.1)
    for update in range(60):
        gates.set_num_updates(update)
        greatest, gates.asked_depth = gates.depths_to_train()
        values = gates(list("ab") * 16).values
        assert greatest == 4 and (values.sum(1) == gates.asked_depth).all()
        optimizer.zero_grad()
        (-worth * values).sum().backward()
        optimizer.step()
    assert rank_layers(gates.logits())[:, :2].tolist() == [[2, 3], [1, 3]]


@pytest.mark.parametrize("stock_loss", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_an_update_is_the_blend_of_two_models_that_each_keep_one_depth(kind, stock_loss):
    sample, flags = toy.batch(), MODELS[kind]
    if "task" in flags:
        tokens = sample["net_input"]["prev_output_tokens"]
        sample["net_input"] = {"src_tokens": tokens, "pairs": sample["pairs"]}
    nested = toy.build(train_depths="1,2,3", **flags)
    assert nested.gates
    for gates in nested.gates.values():
        gates.commit()
    nested.model.train().set_num_updates(1)
    loss, _, log = criterion(nested, shallow_weight=0.25, report_accuracy=stock_loss)(
        nested.model, sample
    )
    expected = []
    for depth in (3, 2):
        single = toy.build(target_layers=depth, **flags)
        for gates in single.gates.values():
            gates.commit()
        own = criterion(single)(single.model, sample)[0]
        expected.append((own, *gradients(own, single.model)))
    assert log["loss"] == pytest.approx(expected[0][0].item())
    blend = [0.75 * deep + 0.25 * shallow for deep, shallow in zip(*expected, strict=True)]
    assert_close([loss, *gradients(loss, nested.model)], blend, rtol=1e-4, atol=1e-4)


def test_the_whole_stack_trains_first_and_then_closed_layers_are_skipped():
    trained = toy.build(noise=0, train_depths="1,2", ranking="spaced", soft_update=2)
    model, calls = trained.model.train(), []
    for name, module in {"encoder": model.encoder, **dict(enumerate(model.decoder.layers))}.items():
        module.register_forward_hook(lambda *_, name=name: calls.append(name))
    for update, expected in ((1, ["encoder", 0, 1, 2, 3]), (2, ["encoder", 0, 2, 0])):
        calls.clear()
        model.set_num_updates(update)
        criterion(trained)(model, toy.batch())
        assert calls == expected


@pytest.fixture(scope="module")
def nested(data, tmp_path_factory):
    flags = "--target-layers 2 --share-all-embeddings --dropout 0 --max-update 150 --lr 0.01"
    rarely = "--validate-interval 99 --save-interval 99 --clip-norm 1 --adam-betas 0.9,0.98"
    return train(data, tmp_path_factory.mktemp("nested"), NESTED, flags, rarely)


def test_every_depth_learns_and_the_target_is_the_one_that_runs(nested):
    stats = logged(nested, "valid")[-1]
    assert all(float(stats[f"valid_loss_depth_{depth}"]) < 2.5 for depth in (1, 2, 4))
    assert stats["valid_loss"] == stats["valid_loss_depth_2"] != stats["valid_loss_depth_4"]
    weights = toy.weights(nested.last)
    logits = weights["decoder.gates.rows.en-es.scaled_logits"]
    assert len(logits.unique()) == 4
    assert_close(weights["decoder.gates.rows.en-es.mask"].bool(), select_layers(logits, 2))
    assert f"en-es takes decoder layers in the order {rank_layers(logits).tolist()}" in nested.log


def test_layers_shows_each_layers_place_in_the_ranking(nested):
    row = json.loads(ok("layers", nested.last, "--json").out)["decoder"]["rows"]["en-es"]
    assert [row["probabilities"][layer] * 3 for layer in row["ranking"]] == pytest.approx(
        [3, 2, 1, 1]
    )
    places = " ".join(str(row["ranking"].index(layer) + 1) for layer in range(4))
    assert re.search(f"en-es +{places} +2", ok("layers", nested.last).out)


def test_a_run_that_stops_in_each_phase_equals_an_uninterrupted_one(data, tmp_path):
    flags = NESTED, PHASES, "--disable-validation"
    whole = train(data, tmp_path / "a", *flags, "--max-update 8")
    for stop in (1, 3, 6, 8):
        resumed = train(data, tmp_path / "b", *flags, f"--max-update {stop}")
    toy.assert_same_weights(whole.last, resumed.last)


@pytest.mark.parametrize(("ranking", "order"), [("lowest", [0, 1, 2, 3]), ("spaced", [0, 2, 1, 3])])
def test_a_fixed_ranking_overrides_a_learned_one_and_stays(data, nested, tmp_path, ranking, order):
    flags = f"--ranking {ranking} --share-all-embeddings --max-update 4 --finetune-from-model"
    weights = toy.weights(train(data, tmp_path, NESTED, flags, nested.last).last)
    assert rank_layers(weights["decoder.gates.rows.en-de.scaled_logits"]).tolist() == order


def test_it_combines_with_adanorm_lca_muir_and_a_teacher(data, nested, tmp_path):
    flags = (
        f"{PLUGIN} --arch adanorm_transformer --train-depths 25%,75% {PHASES} --max-update 6 "
        "--lca --lca-window 2 --lca-fixed-batches 1 --lr 0.0005 "
        "--muir --muir-warmup 1 --muir-generation 3 --checkpoint-activations "
        f"--criterion distillation_cross_entropy --teacher {nested.last}"
    )
    run = train(data, tmp_path, flags)
    assert float(logged(run, "train")[-1]["train_distill_loss"]) > 0
    stats = logged(run, "valid")[-1]
    assert stats["valid_loss"] == stats["valid_loss_depth_3"] != stats["valid_loss_depth_1"]
    assert lca.view(tmp_path).updates[-1] == 6


def test_it_trains_in_half_precision(data, tmp_path):
    run = train(data, tmp_path, NESTED, PHASES, "--max-update 6 --bf16 --post-norm")
    assert len(toy.weights(run.last)["decoder.gates.rows.en-es.scaled_logits"].unique()) > 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train-depths 1-4", "takes a list such as 1,2,4"),
        ("--train-depths 0,4", "must be from 1 to --decoder-layers, 4"),
        ("--train-depths 2,4 --encoder-latent-layer", "must be from 1 to --encoder-layers, 2"),
        ("--train-depths 2,4 --target-layers 3", "add 3 to --train-depths"),
        ("--train-depths 2,4 --soft-select", "--soft-select skips no layer"),
        ("--train-depths 2,4 --shallow-weight 1", "--shallow-weight must be below 1"),
        ("--ranking lowest", "--ranking needs --train-depths"),
        ("--depth 2", "--depth is for decoding"),
    ],
)
def test_mistakes_are_named_before_training(data, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        train(data, tmp_path, GATED, "--max-update 5", flags)


def test_fairseqs_commands_run_at_any_depth(data, nested, tmp_path):
    def generate(*flags):
        common = f"{PLUGIN} -s en -t es --gen-subset valid --beam 1 --max-len-b 6 --path"
        return fairseq("generate", data, common, *flags)

    ok("export", nested.last, "--depth 1 --out", tmp_path)
    shallow = generate(nested.last, "--depth 1")
    assert hypotheses(shallow, "P") == hypotheses(generate(tmp_path / "model.pt"), "P")
    assert hypotheses(shallow, "P") != hypotheses(generate(nested.last), "P")
    assert "never trained" not in shallow.log
    assert "never trained" in generate(nested.last, "--depth 3").log
    with pytest.raises(UserError, match="the decoder has 4 layers"):
        generate(nested.last, "--depth 5")
    run = fairseq(
        "validate", data, PLUGIN, "--max-tokens 300 --depth 1 --log-format json --path", nested.last
    )
    expected = logged(nested, "valid")[-1]["valid_loss_depth_1"]
    assert logged(run, "valid")[-1]["valid_loss"] == expected
