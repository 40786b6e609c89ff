"""--muir-keep-earlier: tasks in sequence."""

import json
import shutil

import pytest
import torch

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.errors import user_error_behind
from tests import toy
from tests.commands import MULTITASK, PLUGIN, ext, fairseq, hypotheses, logged, ok, train

# Weight decay moves whatever is only denied its gradient.
SEARCH = "--muir --muir-block 8 --muir-generation 1 --weight-decay 0.1 --max-update 6"
SMALL = "--encoder-layers 1 --decoder-layers 1 --arch deep_transformer --disable-validation"


def after(run, flags=""):
    return f"{SEARCH} --muir-keep-earlier --finetune-from-model {run.last} {flags}"


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    """The first run ends in mid-generation, and has a language token that the second lacks."""
    folder, shared = tmp_path_factory.mktemp("sequence"), f"{PLUGIN} {SMALL}"
    first = "--lang-pairs en-es --decoder-langtok --muir-stop-update 9 --muir-generation 4"
    first = train(data, folder / "1", shared, SEARCH, first)
    return first, train(data, folder / "2", shared, after(first, "--save-interval-updates 3"))


@torch.no_grad()
def logits(model, pair):
    return model(**toy.batch([pair] * 5)["net_input"])[0]


def test_earlier_pairs_stay_bit_for_bit_while_new_ones_learn(runs, data, tmp_path):
    third = train(data, tmp_path, PLUGIN, SMALL, after(runs[1], "--lang-pairs de-en"))
    first, second, whole = (open_model(run.last).model for run in (*runs, third))
    for pair, alone in (("en-es", first), ("en-de", second), ("en-es", first)):
        assert torch.equal(logits(whole, pair), logits(alone, pair))
    assert not torch.equal(logits(whole, "de-en"), logits(whole, "en-de"))
    old, new = second.muir.search.alignment().chunk(2)
    assert 0 < torch.isin(new, old).float().mean() < 1
    assert list(json.loads(ok("sharing", third.last, "--by task --json").out)["groups"]) == [
        "en-es",
        "en-de",
        "de-en",
    ]


def test_a_new_pair_starts_as_the_last_one_ended(data, tmp_path):
    rows = f"{PLUGIN} {SMALL} --muir-contexts-by target"
    first = train(data, tmp_path / "1", rows, SEARCH, "--lang-pairs en-es")
    still = train(
        data, tmp_path / "2", rows, after(first, "--lr 0 --stop-min-lr -1 --muir-warmup 9")
    )
    before, model = logits(open_model(first.last).model, "en-es"), open_model(still.last).model
    assert torch.equal(logits(model, "en-de"), before)
    assert torch.equal(logits(model, "en-es"), before)


def test_commands_and_exports_give_each_pair_its_own_weights(runs, data, tmp_path):
    first, second = runs
    flags = f"{data} {PLUGIN} -s en -t es --max-len-b 3 --beam 1 --path"
    outputs = [hypotheses(fairseq("generate", flags, run.last), "P") for run in runs]
    assert outputs[0] == outputs[1]
    assert "--pair, or all" in ext("export", second.last, "--out", tmp_path / "x").error
    ok("export", second.last, "--compact --out", tmp_path / "compact")
    compact, whole = open_model(tmp_path / "compact").model, open_model(second.last).model
    for pair in ("en-es", "en-de"):
        torch.testing.assert_close(logits(compact, pair), logits(whole, pair))
    for name, run in (("first", first), ("second", second)):
        ok("export", run.last, "--pair en-es --out", tmp_path / name)
    toy.assert_same_weights(tmp_path / "first/model.pt", tmp_path / "second/model.pt")
    ok("export", second.last, "--pair en-de --out", tmp_path / "new")
    plain, both = (fairseq_ext.load(path, "cpu") for path in (tmp_path / "new", second.last))
    options = {"source": "en", "target": "de", "max_len_b": 4}
    assert plain.translate(["one two"], **options) == both.translate(["one two"], **options)
    with pytest.raises(UserError, match="a batch cannot mix them"):
        whole(**toy.batch(["en-es", "en-de"] * 2 + ["en-es"])["net_input"])


def test_a_resumed_run_equals_an_uninterrupted_one(runs, data, tmp_path):
    first, second = runs
    shutil.copy(second.last.with_name("checkpoint_1_3.pt"), tmp_path / "checkpoint_last.pt")
    toy.assert_same_weights(train(data, tmp_path, PLUGIN, SMALL, after(first)).last, second.last)
    state = torch.load(second.last, weights_only=False)["task_state"]
    assert state["fairseq_ext"]["format_version"] == 2


def test_an_earlier_domain_stays_bit_for_bit_and_needs_no_data(tmp_path):
    images, dna = toy.write_domains(tmp_path)
    search = f"{MULTITASK} {SEARCH} --muir-block 16 --muir-context 1 --max-update 3 --bf16"
    first = fairseq("train", search, f"--domains image={images} --save-dir", tmp_path / "1")
    second = f"--domains dna={dna} --domain-batch-sizes dna=4 --muir-keep-earlier --lca"
    second += f" --lca-fixed-batches 1 --finetune-from-model {tmp_path}/1 --save-dir {tmp_path}/2"
    fairseq("train", search, second)
    models, batch = [open_model(tmp_path / name).model for name in "12"], torch.randn(2, 3, 32, 32)
    assert torch.equal(*(model(image=batch)["image"] for model in models))
    pool = json.loads(ok("sharing", tmp_path / "2", "--by task --json").out)
    assert pool["groups"]["dna"]["shares"]["image"] > 0
    flags = "--user-dir fairseq_ext --task ext_multitask --batch-size 1 --log-format json"
    again = fairseq(
        "validate", flags, f"--domains image={images} --path {tmp_path}/2/checkpoint_last.pt"
    )
    losses = [float(logged(run, "valid")[-1]["valid_image_loss"]) for run in (first, again)]
    assert losses[0] == pytest.approx(losses[1], abs=0.02)  # the first was taken in bf16


def test_mistakes_are_named(runs, data, tmp_path):
    first, second = runs
    for flags, message in (
        (f"{SEARCH} --muir-keep-earlier", "name it with --finetune-from-model"),
        (after(first, "--lang-pairs en-es"), "nothing to add"),
        (after(first, "--lang-pairs en-de,de-en"), "give each a run of its own"),
        (after(first, "--bf16"), "would round the weights"),
        (after(first, "--decoder-latent-layer --target-layers 1"), "gates"),
        (f"{SEARCH} --finetune-from-model {second.last}", "trained with --muir-keep-earlier"),
    ):
        with pytest.raises(Exception) as caught:
            train(data, tmp_path, PLUGIN, SMALL, flags)
        assert message in str(user_error_behind(caught.value))
