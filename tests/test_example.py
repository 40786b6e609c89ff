"""The drop-in for the latent-depth example that ships with fairseq."""

import sys
from pathlib import Path

import fairseq as fairseq_package
import pytest
import torch
from torch.testing import assert_close

from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from tests import toy
from tests.commands import SIZES, ext, fairseq, hypotheses, logged, ok, spawn, train, words

EXAMPLE = Path(fairseq_package.__file__).parent / "examples/latent_depth/latent_depth_src"
TASK = "--task multilingual_translation_latent_depth --decoder-langtok --decoder-latent-layer"
TRAINING = (
    f"{TASK} --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --share-encoders "
    "--share-decoders --share-decoder-input-output-embed --sparsity-weight 0.1 --share-weight 0.1 "
    "--target-layers 2 --soft-update 5 --anneal-updates 50 --left-pad-source False"
)


@pytest.mark.parametrize(
    "flags",
    [
        "--arch multilingual_transformer_iwslt_de_en --max-epoch 1",
        "--arch latent_multilingual_transformer --max-update 3 --sampling-tau 5 --target-layers -1",
        "--arch latent_multilingual_transformer --max-update 10 --prior agged_posterior",
    ],
)
def test_its_command_lines_train_and_generate(data, tmp_path, flags):
    ours = "--user-dir fairseq_ext --lang-pairs en-es,en-de"
    run = train(data, tmp_path, ours, TRAINING, flags)
    final = logged(run, "train")[-1]
    assert "train_gate_kl" in final
    assert float(final["train_wpb"]) > 300, "an update holds --max-tokens for each pair"
    decoder = open_model(run.best).model.decoder
    assert not decoder.layers[0].normalize_before
    assert bool(decoder.gates.committed) == ("--max-update 10" in flags)
    flags = "-s en -t de --remove-bpe sentencepiece --scoring sacrebleu --max-len-b 5 --path"
    assert len(hypotheses(fairseq("generate", data, ours, TASK, flags, run.best))) == 30


# Runs beside the example, whose task has the same name as ours. Its logits start as
# uninitialised memory, so they are set; at 90 its noise cannot flip a gate.
EXAMPLE_RUN = """
import sys, torch
from fairseq import checkpoint_utils
from fairseq_cli import train

checkpoint, batch, result, *sys.argv[1:] = sys.argv[1:]
build = train.Trainer.__init__
def build_with_known_logits(self, cfg, task, model, *rest):
    for stack, rows in (("encoder", [[1, -1], [1, 1], [-1, 1]]),
                        ("decoder", [[1, 1, 1, -1], [1, -1, -1, 1], [-1, 1, -1, 1]])):
        getattr(model, stack).layer_select.layer_logits.data = 90.0 * torch.tensor(rows)
    build(self, cfg, task, model, *rest)
train.Trainer.__init__ = build_with_known_logits
train.cli_main()

(model,), _, task = checkpoint_utils.load_model_ensemble_and_task([checkpoint])
logits = {}
for pair in task.args.lang_pairs:
    source, target = pair.split("-")
    one = model.eval().models[pair]
    one.encoder.set_lang_idx(task.src_lang_idx_dict[source])
    one.decoder.set_lang_idx(task.tgt_lang_idx_dict[target])
    inputs = torch.load(batch)
    inputs["prev_output_tokens"][:, 0] = task.get_decoder_langtok(target)
    logits[pair] = (inputs, one(**inputs)[0].detach())
torch.save(logits, result)
"""


@pytest.fixture(scope="module")
def original(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    pairs = "--lang-pairs de-en,en-es,en-de"
    ok("prepare", raw, pairs, "--out", folder / "bin")
    torch.save(toy.without_pairs(toy.batch()["net_input"]), folder / "batch.pt")
    flags = words(
        folder / "bin",
        "--user-dir",
        EXAMPLE,
        pairs,
        TRAINING.replace("--target-layers 2", ""),
        SIZES,
        "--arch latent_multilingual_transformer --encoder-latent-layer --max-update 2",
        "--optimizer adam --lr 0.01 --max-tokens 200 --num-workers 0 --disable-validation",
        "--save-dir",
        folder,
    )
    files = (folder / name for name in ("checkpoint_last.pt", "batch.pt", "logits.pt"))
    run = spawn(sys.executable, "-c", EXAMPLE_RUN, *files, *flags, cwd=folder)
    assert run.returncode == 0, run.stderr
    return folder


def test_its_checkpoint_converts_and_gives_the_same_logits(original, tmp_path):
    assert (
        ok("convert", original / "checkpoint_last.pt", "--out", tmp_path / "a.pt").log.count(
            "garbage"
        )
        == 0
    )
    model = open_model(tmp_path / "a.pt").model
    # Our rows are de-en, en-de, en-es. As a source, en reads the row of its last pair, en-de.
    assert model.decoder.gates.mask().int().tolist() == [[1, 1, 1, 0], [0, 1, 0, 1], [1, 0, 0, 1]]
    assert model.encoder.gates.mask().int().tolist() == [[1, 0], [0, 1], [0, 1]]
    for pair, (inputs, expected) in torch.load(original / "logits.pt").items():
        assert_close(model(**inputs, pairs=[pair] * 5)[0], expected, rtol=0, atol=1e-5)
    flags = f"--user-dir fairseq_ext {TASK} --lang-pairs en-es -s en -t es --max-len-b 5 --path"
    assert len(hypotheses(fairseq("generate", original / "bin", flags, tmp_path / "a.pt"))) == 30
    with pytest.raises(UserError, match="fairseq-ext convert"):
        fairseq("generate", original / "bin", flags, original / "checkpoint_last.pt")


def test_convert_replaces_only_a_conversion(original, learned, tmp_path):
    command = "convert", original / "checkpoint_last.pt", "--out", tmp_path / "a.pt"
    for content in (learned.last.read_bytes(), b"notes"):
        (tmp_path / "a.pt").write_bytes(content)
        assert "was not made by this command" in ext(*command).error
        assert (tmp_path / "a.pt").read_bytes() == content
    (tmp_path / "a.pt").unlink()
    ok(*command)
    ok(*command)


def test_garbage_logits_get_a_warning(original, data, learned, tmp_path):
    state = torch.load(original / "checkpoint_last.pt")
    state["model"]["models.de-en.decoder.layer_select.layer_logits"][2, :2] = torch.tensor(
        [6e31, torch.nan]
    )
    torch.save(state, tmp_path / "old.pt")
    run = ok("convert", tmp_path / "old.pt", "--out", tmp_path / "new.pt")
    assert "decoder logits [0, 1] of en-de are garbage" in run.log
    assert open_model(tmp_path / "new.pt").model.decoder.gates.logits().abs().max() < 100
    assert "needs no converting" in ext("convert", learned.best, "--out", tmp_path / "b.pt").error
    assert (
        "must name a new file"
        in ext("convert", tmp_path / "old.pt", "--out", tmp_path / "old.pt").error
    )
