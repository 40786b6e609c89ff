"""AWD-LSTM: its dropouts and penalties, its streams, averaged SGD, and its recipe."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset
from torch import nn

from fairseq_ext import UserError
from fairseq_ext.callbacks.awd_lstm.averaging import AveragedSgd, AveragingFlags
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.criterions.awd_lstm import AwdLstmLoss, one_in_each_word
from fairseq_ext.data.streams import Streams
from fairseq_ext.methods.muir import Sharing, reparameterise
from fairseq_ext.models.awd_lstm import AwdLstm, AwdLstmConfig, AwdLstmDecoder, layer_widths
from tests import toy
from tests.commands import ROOT, SEED, fairseq, logged, ok, spawn, train

TASK = "--user-dir fairseq_ext --task ext_stream_lm"
AWD = (
    f"{TASK} --arch awd_lstm --criterion awd_lstm --decoder-embed-dim 16 --decoder-hidden-size 32 "
    "--tokens-per-sample 7 --max-tokens 70 --max-tokens-valid 700 --optimizer sgd --lr 10 "
    "--clip-norm 0.25"
)
DROPOUTS = [f"{kind}_dropout" for kind in ("word", "input", "hidden", "output", "weight")]
TOKENS = torch.arange(4, 16).view(2, 6)


@pytest.fixture(scope="module")
def text(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text") / "bin"
    ok("prepare", raw, "--langs en --out", folder)
    return folder


def decoder(**dropouts):
    torch.manual_seed(SEED)
    words = Dictionary()
    for word in range(12):
        words.add_symbol(str(word))
    sizes = {"decoder_embed_dim": 8, "decoder_hidden_size": 16}
    return AwdLstmDecoder(AwdLstmConfig(**sizes, **dict.fromkeys(DROPOUTS, 0.0) | dropouts), words)


def test_pieces_of_a_stream_give_what_torchs_cells_give_step_by_step():
    model = decoder(**dict.fromkeys(DROPOUTS, 0.5)).eval()
    states, expected = [None] * 3, []
    for x in model.embed_tokens(TOKENS).unbind(1):
        for index, cell in enumerate(model.layers):
            x, _ = states[index] = cell(x, states[index])
        expected.append(model.output_projection(x))
    expected = torch.stack(expected, 1)
    torch.testing.assert_close(model(TOKENS[:, :4], continues=False)[0], expected[:, :4])
    model(TOKENS)  # a batch that is no stream leaves the state alone
    torch.testing.assert_close(model(TOKENS[:1, 4:], continues=True)[0], expected[:1, 4:])


@pytest.mark.parametrize("name", DROPOUTS)
def test_each_dropout_acts_in_training(name):
    assert torch.equal(decoder()(TOKENS)[0], decoder().eval()(TOKENS)[0])
    assert not torch.equal(decoder(**{name: 0.5})(TOKENS)[0], decoder()(TOKENS)[0])


def test_one_mask_serves_all_steps_and_generated_recurrent_weights_are_dropped():
    model = decoder(output_dropout=0.5, weight_dropout=0.5)
    pool = reparameterise(model.layers, Sharing((8, 8)))
    weights = [weight.detach().requires_grad_() for weight in pool.generate("")]
    with pool.given({"": weights}):
        extras = model(TOKENS)[1]
    is_dropped = extras["dropped_output"] == 0
    assert is_dropped.any() and (is_dropped == is_dropped[:, :1]).all()
    extras["output"].sum().backward()
    for site, weight in zip(pool.sites, weights, strict=True):
        share = (weight.grad == 0).float().mean()
        assert share == pytest.approx(0.5 * (site.attribute == "weight_hh"), abs=0.15)


def test_the_penalties_count_in_training_and_not_in_the_log():
    model = AwdLstm(decoder(output_dropout=0.5))
    criterion = AwdLstmLoss(SimpleNamespace(target_dictionary=model.decoder.dictionary), 2.0, 3.0)
    sample = {"net_input": {"src_tokens": TOKENS}, "target": TOKENS, "ntokens": 12}
    with torch.random.fork_rng():
        logits, extras = model(TOKENS)
    loss, _, log = criterion(model, sample)
    entropy = nn.functional.cross_entropy(logits.transpose(1, 2), TOKENS)
    change = extras["output"][:, 1:] - extras["output"][:, :-1]
    penalty = 2 * extras["dropped_output"].square().mean() + 3 * change.square().mean()
    torch.testing.assert_close((loss / 12, log["loss"] / 12), (entropy + penalty, entropy))
    loss, _, log = criterion.eval()(model, sample)
    assert loss == log["loss"]


def test_a_budget_of_parameters_sets_the_width():
    assert layer_widths(AwdLstmConfig(lstm_parameters=20_190_000)) == [400, 1150, 1150, 400]


@pytest.mark.parametrize(("blocks", "workers"), [(23, 1), (23, 2), (19, 3), (2, 3)])
def test_each_worker_reads_its_own_streams_in_order_and_all_read_everything(blocks, workers):
    batches = Streams(range(blocks), 3, workers).batches
    assert sorted(block for batch in batches for block in batch) == list(range(blocks))
    for before, after in zip(batches, batches[workers:], strict=False):
        assert after == [block + 1 for block in before[: len(after)]]


def test_averaging_starts_when_the_loss_is_above_its_best_of_some_checks_ago():
    callback = AveragedSgd()
    callback.flags, due = AveragingFlags(asgd_patience=2), []
    callback.on_model(None)
    for update, loss in enumerate([5, 6, 4, 3, 3.5, 3.6, 3.1]):
        for own in (loss, 0):  # the second is of the test set
            callback.after_validation({"num_updates": update, "loss": own})
        due.append(callback._is_due())
    assert due == [False] * 6 + [True]


def test_the_saved_model_is_the_mean_after_muirs_search_and_resumes(text, tmp_path):
    flags = f"{AWD} --muir --muir-generation 1 --muir-stop-update 3 --muir-context-lr-scale 0.01"
    flags += " --max-update 5 --save-interval-updates 1 --disable-validation"
    train(text, tmp_path / "sgd", flags, sizes="")
    mean = train(text, tmp_path / "mean", flags, "--asgd-update 1", sizes="")
    each = [toy.weights(tmp_path / f"sgd/checkpoint_1_{update}.pt") for update in (3, 4, 5)]
    for name in ("muir.scaled_modules", "muir.contexts", "decoder.embed_tokens.weight"):
        torch.testing.assert_close(toy.weights(mean.last)[name], sum(w[name] for w in each) / 3)
    shutil.copy(tmp_path / "mean/checkpoint_1_4.pt", tmp_path / "checkpoint_last.pt")
    resumed = train(text, tmp_path, flags, "--asgd-update 1", sizes="")
    toy.assert_same_weights(resumed.last, mean.last)


def test_it_learns_and_one_stream_scores_alike_however_it_is_cut(text, tmp_path):
    run = train(text, tmp_path, AWD, "--max-update 30 --log-interval 1 --asgd-update 15", sizes="")
    valid = float(logged(run, "valid")[-1]["valid_loss"])
    assert valid < float(logged(run, "train_inner")[0]["loss"]) - 0.5
    ok("export", run.last, "--out", tmp_path / "plain")

    def loss(flags):
        flags += f" --gen-subset valid --path {tmp_path}/plain/model.pt"
        return float(re.search(r"base 2\): (\S+),", fairseq("eval_lm", text, TASK, flags).log)[1])

    assert loss("--tokens-per-sample 7 --max-tokens 700") == pytest.approx(valid, abs=1e-3)
    assert loss("--tokens-per-sample 9 --batch-size 1") == pytest.approx(
        loss("--tokens-per-sample 500 --batch-size 1"), abs=2e-4
    )


def test_mistakes_are_named(text, tmp_path):
    for flags, message in (
        ("--sample-break-mode eos --asgd-update 2 --lca", "(?s)break-mode would break.*--lca can"),
        ("--asgd-patience 2 --disable-validation", "drop --disable-validation"),
        ("--word-dropout 1", "--word-dropout must be below 1"),
    ):
        with pytest.raises(UserError, match=message):
            train(text, tmp_path, AWD, "--max-update 1", flags, sizes="")


@pytest.mark.parametrize("line", ["▁the ▁c at ▁s a t", "the c@@ at s@@ a@@ t", "the cat sat"])
def test_words_are_counted_however_they_were_split(line):
    symbols = Dictionary()
    tokens = symbols.encode_line(line).tolist()
    assert one_in_each_word(symbols)[[*tokens, symbols.pad()]].sum() == 4


def test_the_recipe_trains_three_rows_and_scores_whole_words(raw, tmp_path, quick_starts):
    lines = [line for line in (raw / "train.en").read_text().splitlines() if line]
    for split, own in (("train", lines), ("valid", lines[:20]), ("test", lines[20:50])):
        (tmp_path / f"wiki.{split}.tokens").write_text("".join(f" {each} \n" for each in own))
    sizes = "model.decoder_embed_dim=16 model.decoder_hidden_size=32 optimization.max_update=2"
    out = tmp_path / "out"
    flags = [*sizes.split(), "--small", "--name", "r", "--out", out]
    run = spawn(ROOT / "scripts/awd_lstm.sh", tmp_path, *flags)
    assert run.returncode == 0, run.stderr
    scores = [json.loads(line) for line in re.findall(r"\| test \| (.*)", run.stdout)]
    assert len(scores) == 3
    words = sum(len(line.split()) + 1 for line in lines[20:50])
    tokens = sum(map(len, load_indexed_dataset(str(out / "data-bin/test"))))
    bits = float(scores[0]["test_loss"]) * tokens / words
    assert float(scores[0]["test_word_ppl"]) == pytest.approx(2**bits, rel=0.01)
    shared = json.loads(ok("sharing", out / "r/muir", "--json").out)["parameters"]
    assert open_model(out / "r/plain").model.decoder.cfg.lstm_parameters == shared
