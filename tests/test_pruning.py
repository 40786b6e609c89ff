"""Pruning of heads and feed-forward units: the cut itself, in training, and afterwards."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from fairseq.checkpoint_utils import load_model_ensemble_and_task
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.analysis import lca
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.lca_store import Store
from fairseq_ext.serving.engine import SearchSettings
from fairseq_ext.surgery.selection import plan_cuts, plan_quotas, survivors
from fairseq_ext.surgery.units import blocks_of, keep_units, sizes_of
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import GATED, PLUGIN, ext, fairseq, hypotheses, logged, ok, train
from tests.test_export import saved, stock_model

SIZES = (
    "--encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 "
    "--encoder-attention-heads 4 --decoder-attention-heads 4"
)
PLAIN = f"{PLUGIN} --arch deep_transformer --disable-validation --max-tokens 100"
HALF = "--prune-heads 0.5 --prune-ffn 0.5"
UNEVEN = {
    "encoder.layers.1.self_attn": [1],
    "decoder.layers.1.encoder_attn": [0],
    "decoder.layers.3.self_attn": [1],
    "decoder.layers.3.ffn": [0, 5, 31],
}


def run(data, folder, *flags):
    return train(data, folder, *flags, sizes=SIZES)


def cut(trained, kept):
    keep_units(trained.model, {name: torch.tensor(units) for name, units in kept.items()})
    trained.description.layer_sizes = sizes_of(trained.model)
    return trained


def evenly(trained, **kept):
    return cut(trained, {b.name: kept[b.kind] for b in blocks_of(trained.model) if b.kind in kept})


def load(path):
    return TrainedModel.from_checkpoint(Checkpoint(path))


@torch.no_grad()
def test_a_pruned_model_equals_the_whole_one_with_those_units_silenced(tmp_path):
    trained, inputs = toy.build("deep_transformer"), toy.batch()["net_input"]
    masked = deepcopy(trained.model)
    for name, kept in UNEVEN.items():
        output = masked.get_submodule(name[:-3] + "fc2" if "ffn" in name else f"{name}.out_proj")
        by_unit = output.weight.view(16, 32 if "ffn" in name else 2, -1)
        by_unit[:, [unit for unit in range(by_unit.size(1)) if unit not in kept]] = 0
    assert not torch.allclose(trained.model(**inputs)[0], masked(**inputs)[0], atol=1e-3)
    path = saved(cut(trained, UNEVEN), tmp_path / "pruned.pt")
    assert_close(load(path).model(**inputs)[0], masked(**inputs)[0], rtol=0, atol=1e-5)
    assert Checkpoint(path).state["task_state"]["fairseq_ext"]["format_version"] == 2


def test_the_least_worth_goes_and_every_block_keeps_its_best():
    worth = {"a": torch.tensor([-1.0, -3, -2, -4]), "b": torch.tensor([4.0, 1, 3, 2])}

    def kept(bundles, bundle):
        return {name: each.tolist() for name, each in survivors(worth, bundles, bundle).items()}

    assert kept(2, 1) == {"a": [0, 2], "b": [0, 1, 2, 3]}
    assert kept(4, 1) == {"a": [0], "b": [0, 2, 3]}
    assert kept(2, 2) == {"a": [0, 2], "b": [0, 2]}


def test_the_cuts_add_up_to_the_fractions():
    assert plan_cuts(100, 300, 3) == [100, 200, 300]
    assert plan_cuts(100, 300, 1) == plan_cuts(300, 300, 4) == [300]
    blocks = blocks_of(toy.build("deep_transformer", encoder_ffn_embed_dim=256).model)
    heads, ffn = plan_quotas(blocks, {"heads": 0.9, "ffn": 0.3}, even=False)
    assert (heads.bundle, heads.bundles) == (1, 11), "each of 11 attentions keeps one of two heads"
    assert (ffn.bundle, ffn.bundles) == (8, round(0.3 * 7 * 256 / 8))
    assert [heads.at_cut(number, 4) for number in range(4)] == [2, 3, 3, 3]


@pytest.mark.parametrize(
    "flags", ["--store-ema --ema-fp32", "--fp16 --fp16-init-scale 4 --optimizer adafactor"]
)
def test_a_cut_leaves_the_weights_moments_and_averages_of_the_largest_units(flags, data, tmp_path):
    common = f"{PLAIN} {flags} --max-update 2"
    by_size = f"--prune-by magnitude {HALF} --prune-end-update 2 --prune-cuts 1 --prune-layout even"
    whole = run(data, tmp_path / "whole", common).last
    pruned = Checkpoint(run(data, tmp_path / "pruned", common, by_size).last).state
    model, whole = load(whole).model, Checkpoint(whole).state
    names, cuts = [name for name, _ in model.named_parameters()], {}
    for block in blocks_of(model):
        slices = [whole["model"][n].float().movedim(dim, 0) for n, dim in block.dims.items()]
        sizes = torch.cat([each.reshape(block.units, -1) for each in slices], 1).norm(dim=1)
        cuts |= block.cuts(sizes.topk(block.units // 2).indices.sort().values)

    def sliced(tensors):
        return {name: cuts[name].of(t) if name in cuts else t for name, t in tensors.items()}

    assert_close(pruned["model"], sliced(whole["model"]), rtol=0, atol=0)
    for key in ("ema", "ema_fp32_params") if "ema" in flags else ():
        assert_close(pruned["extra_state"][key], sliced(whole["extra_state"][key]), rtol=0, atol=0)
    along = {"exp_avg_sq_row": 0, "exp_avg_sq_col": 1}
    for index, moments in whole["last_optimizer_state"]["state"].items():
        for key, moment in moments.items() if names[index] in cuts else ():
            own = cuts[names[index]]
            if key in along:
                moment = moment[own.kept] if along[key] == own.dim else moment
            elif key.startswith("exp_avg"):
                moment = own.of(moment)
            assert_close(pruned["last_optimizer_state"]["state"][index][key], moment)


def test_a_heads_score_is_its_allocation_of_the_validation_loss(data, tmp_path):
    """With such large batches, every probe is the whole validation set."""
    flags = f"{PLAIN} --max-tokens 1000 --lr 0.001 --lca --lca-loss valid --lca-window 1"
    pruning = "--prune-by-lca --prune-heads 0.5 --prune-layout even --prune-window 1"
    cuts = "--prune-start-update 2 --prune-end-update 4 --prune-cuts 2"
    last = run(data, tmp_path, flags, pruning, cuts, "--lca-fixed-batches 1 --max-update 3").last
    state = Checkpoint(last).state["task_state"]["fairseq_ext_run"]["callbacks"]["pruning"]
    view, model = lca.view(tmp_path, "head"), load(last).model
    by_window = dict(zip(view.groups, view.by_window.T, strict=True))
    assert len(state["score"]["helped"]) == 5
    for name, helped in state["score"]["helped"].items():
        kept = model.get_submodule(name).head_numbers
        at_the_cut = [by_window[f"{name}.{head}"][:2].sum() for head in range(4)]
        (gone,) = set(range(4)) - set(kept)
        assert at_the_cut[gone] == max(at_the_cut)
        assert by_window[f"{name}.{gone}"][2] == 0
        expected = [-by_window[f"{name}.{head}"].sum() for head in kept]
        assert helped.tolist() == pytest.approx(expected, rel=0.01, abs=1e-6)
    assert abs(view.errors.total) < 0.01 * abs(view.errors.change)


def test_gradient_times_weight_is_the_slope_of_a_mask_on_each_head(data, tmp_path):
    flags = f"{PLAIN} --max-tokens 1000 --max-update 1"
    (whole,), _, task = load_model_ensemble_and_task([str(run(data, tmp_path / "a", flags).last)])
    by_slope = "--prune-by gradient --prune-heads 0.75 --prune-layout even"
    pruned = load(run(data, tmp_path / "pruned", flags, by_slope).last).model
    masks = {b.name: torch.ones(4, 1).requires_grad_() for b in blocks_of(pruned) if b.width > 1}
    for name, mask in masks.items():
        whole.get_submodule(name).out_proj.register_forward_pre_hook(
            lambda _, given, mask=mask: (given[0].unflatten(-1, (4, 4)) * mask).flatten(-2)
        )
    text = task.probe_dataset("valid")
    batch = text.collater([text[index] for index in range(len(text))])
    logits = whole.eval()(**batch["net_input"])[0].flatten(0, 1)
    torch.nn.functional.cross_entropy(logits, batch["target"].flatten(), ignore_index=1).backward()
    for name, mask in masks.items():
        assert pruned.get_submodule(name).head_numbers == [int(mask.grad.abs().argmax())]


@pytest.fixture(scope="module")
def gated(data, tmp_path_factory):
    """The gates commit at the very update of a cut. One run stops inside a window of LCA's."""
    folder = tmp_path_factory.mktemp("pruned")
    common = (
        f"{GATED} --max-tokens 100 --dropout 0.1 --target-layers 1 --soft-update 1 "
        "--anneal-updates 1 --commit-update 2 --max-tokens-valid 1000 --store-ema"
    )
    pruning = (
        f"--prune-by-lca {HALF} --prune-layout global --prune-start-update 2 "
        "--prune-end-update 5 --prune-cuts 2"
    )
    watch = "--lca --lca-fixed-batches 0.5 --lca-rule exact --validate-interval-updates 3"
    whole = run(data, folder / "whole", common, pruning, watch, "--max-update 6")
    run(data, folder / "resumed", common, pruning, "--max-update 3")
    ranked_early = (folder / "resumed/checkpoint_best.pt").exists()
    resumed = run(data, folder / "resumed", common, "--max-update 6")  # and with no flag of pruning
    return SimpleNamespace(common=common, whole=whole, resumed=resumed, ranked_early=ranked_early)


def test_neither_a_resume_nor_lca_changes_a_pruned_run(gated):
    toy.assert_same_weights(gated.whole.last, gated.resumed.last)
    assert "cut 2 of 2 leaves 10 heads, 24 feed-forward units" in gated.resumed.log


def test_only_a_model_of_the_final_size_ranks_as_best(gated):
    assert not gated.ranked_early
    assert Checkpoint(gated.whole.best).updates == 6
    assert [("valid_best_from_commit" in each) for each in logged(gated.whole, "valid")] == [1, 0]


def test_lca_closes_across_cuts_and_the_commit(gated):
    folder = gated.whole.last.parent
    checks = Store(folder).history("train").checks
    assert [each.at for each in checks if each.arriving not in (None, each.leaving)] == [2, 5]
    assert abs(lca.view(folder).errors.total) < 6e-3


def test_a_resumed_run_refuses_another_plan(gated, data):
    with pytest.raises(UserError, match=r"--prune-ffn was 0\.5, and is now 0\.25"):
        run(data, gated.resumed.last.parent, gated.common, "--max-update 7 --prune-ffn 0.25")


def test_a_pruned_model_is_fine_tuned_and_pruned_further(gated, data, tmp_path):
    flags = f"{PLAIN} --max-update 2 --prune-by random --prune-ffn 0.5 --prune-layout global"
    before = load(gated.whole.last).description.layer_sizes
    tuned = run(data, tmp_path, flags, "--finetune-from-model", gated.whole.last)
    after = load(tuned.last).description.layer_sizes
    assert sum(layer["ffn"] for layers in after.values() for layer in layers) == 12
    assert [layer["heads"] for layer in after["decoder"]] == [e["heads"] for e in before["decoder"]]


def test_fairseq_generate_and_an_export_translate_alike(gated, raw, data, tmp_path):
    flags = PLUGIN, "-s en -t es --beam 2 --max-len-b 4 --path"
    expected = hypotheses(fairseq("generate", data, *flags, gated.whole.last), "H")
    ok("export", gated.whole.last, "--pair en-es --out", tmp_path / "out")
    assert len(load(tmp_path / "out/model.pt").model.decoder.layers) == 1
    assert hypotheses(fairseq("generate", data, *flags, tmp_path / "out/model.pt"), "H") == expected
    assert len(expected) == 30


@pytest.mark.parametrize(
    ("flags", "reasons"),
    [
        (
            "--prune-heads 1 --prune-start-update 3 --prune-end-update 2 --muir --compile-layers",
            ["must be below 1", "need --prune-by-lca", "comes after", "--muir gen", "anew"],
        ),
        ("--prune-by-lca --prune-by random --arch transformer", ["contradicts", "how much", "our"]),
        ("--prune-by-lca --prune-heads 0.01", ["--prune-heads 0.01 would remove nothing"]),
    ],
)
def test_what_cannot_work_is_refused_before_training(flags, reasons, data, tmp_path):
    with pytest.raises(UserError) as refusal:
        run(data, tmp_path, PLAIN, "--max-update 9", flags)
    assert all(reason in str(refusal.value) for reason in reasons), refusal.value
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", ["", "--pair en-es"])
@torch.no_grad()
def test_an_export_keeps_the_sizes_of_the_layers_that_the_gates_keep(flags, tmp_path):
    trained, inputs = cut(toy.build(), UNEVEN), toy.batch(["en-es"] * 5)["net_input"]
    toy.commit(trained.model, decoder=[[0, 0, 1, 1], [0, 1, 0, 1]])
    ok("export", saved(trained, tmp_path / "a.pt"), flags, "--out", tmp_path / "out")
    exported = load(tmp_path / "out/model.pt").model
    assert len(exported.decoder.layers) == (2 if flags else 3)
    assert_close(exported(**inputs)[0], trained.model(**inputs)[0], rtol=0, atol=1e-5)


@torch.no_grad()
def test_evenly_pruned_units_make_a_stock_transformer(tmp_path):
    trained, inputs = evenly(toy.build("deep_transformer"), ffn=[1, 4, 9]), toy.batch()["net_input"]
    ok("export", saved(trained, tmp_path / "a.pt"), "--pair en-es --out", tmp_path / "out")
    plain = stock_model(tmp_path / "out")
    assert type(plain).__name__ == "TransformerModel"
    expected = trained.model(**inputs)[0]
    assert_close(plain(**toy.without_pairs(inputs))[0], expected, rtol=0, atol=1e-5)


def test_ctranslate2_decodes_even_heads_and_any_units_as_fairseq_does(tmp_path):
    trained = toy.build("deep_transformer", noise=0.3, decoder_attention_heads=4)
    cut(trained, {b.name: [1, 3] for b in blocks_of(trained.model) if b.units == 4})
    cut(trained, {f"encoder.layers.{index}.self_attn": [1] for index in range(3)})
    path = saved(cut(trained, {"decoder.layers.3.ffn": [0, 5, 31]}), tmp_path / "a.pt")
    ok("export", path, "--pair en-es --format ctranslate2 --out", tmp_path / "out")
    sentences, greedy = [["w1", "w7", "w3"], ["w2"]], SearchSettings(1, 1.0, 6)
    ours, theirs = (
        fairseq_ext.load(each, "cpu").engine.decode(sentences, Pair("en", "es"), greedy)
        for each in (path, tmp_path / "out")
    )
    assert [found[0][0][:5] for found in theirs] == [found[0][0][:5] for found in ours]


@pytest.mark.parametrize(
    ("kind", "reasons"),
    [
        ("ctranslate2", ["as many heads in every attention of the encoder", "of the decoder"]),
        ("huggingface", ["as --prune-heads leaves them", "decoder layers of unequal"]),
    ],
)
def test_a_format_refuses_the_sizes_that_it_cannot_express(kind, reasons, tmp_path):
    path = saved(cut(toy.build("deep_transformer"), UNEVEN), tmp_path / "a.pt")
    error = ext("export", path, "--format", kind, "--out", tmp_path / "out").error
    assert all(reason in error for reason in reasons), error
    assert not (tmp_path / "out").exists()
