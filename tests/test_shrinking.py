"""Fine-tuning a converted model, which needs no flag about its shape, and exporting it."""

import math
import re

import pytest
import torch
from torch.testing import assert_close

import fairseq_ext
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.errors import UserError
from fairseq_ext.formats.exported import megabytes, read_export
from fairseq_ext.text.languages import Pair
from tests import pretrained, toy
from tests.commands import PLUGIN, ext, fairseq, hypotheses, logged, ok, train
from tests.pretrained import CODES, MASKED, TRANSLATORS

GATES = "--criterion latent_depth_cross_entropy --train-depths 2,4"
MASKED_LM = "--user-dir fairseq_ext --task ext_masked_lm"
SOURCES = ["red cat sings here", "bird runs", "blue dog sleeps green"]


def tune(data, folder, model, *flags):
    return train(data, folder, "--finetune-from-model", model, *flags, sizes="")


def run_card(folder, monkeypatch, capsys, text):
    """Run the program on a card, in the card's folder and on `text`; return what it prints."""
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert "fairseq" not in code
    monkeypatch.chdir(folder)
    capsys.readouterr()
    exec(code.replace("Hello, world.", text), {})
    return capsys.readouterr().out.strip()


@pytest.mark.parametrize("family", TRANSLATORS)
def test_update_0_has_the_loss_of_the_original(family, models, data_for, tmp_path):
    data, (source, target) = data_for(family), CODES[family][:2]
    still = f"--lang-pairs {source}-{target} --max-update 1 --lr 0"
    run = tune(data, tmp_path, models(family)[1], PLUGIN, GATES, still)
    reference = pretrained.Reference(models(family)[0], family)
    sides = (toy.lines(data / f"raw/valid.{source}-{target}.{code}") for code in (source, target))
    scores = [s for texts in zip(*sides, strict=True) for s in reference.scores(*texts, 0)]
    expected = -sum(scores) / len(scores) / math.log(2)
    assert float(logged(run, "valid")[-1]["valid_nll_loss"]) == pytest.approx(expected, abs=2e-3)


@pytest.fixture(scope="module")
def tuned(models, data_for, tmp_path_factory):
    """NLLB on two pairs, trimmed, taught by the original, with LCA and freezing."""
    original, folder = models("nllb")[1], tmp_path_factory.mktemp("tuned")
    data = data_for("nllb", "--trim-vocabulary")
    flags = "--train-depths 2,4 --criterion distillation_cross_entropy --distill-weight 0.05 --lca"
    flags += " --freeze-params encoder.layers.0 --dropout 0"
    run = tune(
        data,
        folder,
        original,
        PLUGIN,
        flags,
        "--max-update 120 --validate-interval 99 --teacher",
        original,
    )
    run.data = data
    return run


def test_fine_tuning_keeps_tags_and_frozen_weights_and_trims_the_rest(tuned, models):
    before, after = open_model(models("nllb")[1]), open_model(tuned.last)
    assert after.description.source_opening(Pair("eng_Latn", "deu_Latn")) == ["eng_Latn"]
    assert len(after.description.source_words) < len(before.description.source_words)
    old, new = (each.model.encoder.layers for each in (before, after))
    assert torch.equal(old[0].fc1.weight, new[0].fc1.weight)
    assert not torch.equal(old[1].fc1.weight, new[1].fc1.weight)
    assert after.model.decoder.output_projection.weight is after.model.encoder.embed_tokens.weight
    assert "decoder" in ok("lca", tuned.last.parent).out


def test_fairseq_generate_agrees_with_translate(tuned):
    flags = "-s eng_Latn -t spa_Latn --beam 2 --max-len-b 8"
    generated = fairseq("generate", tuned.data, PLUGIN, flags, "--num-workers 0 --path", tuned.last)
    text = (tuned.data / "raw/test.eng_Latn-spa_Latn.eng_Latn").read_text()
    assert hypotheses(generated) == ok("translate", tuned.last, flags, stdin=text).out.splitlines()


def test_a_run_resumes_under_the_same_command(models, data_for, tmp_path):
    arguments = data_for("bart"), tmp_path, models("bart")[1], PLUGIN, "--disable-validation"
    tune(*arguments, "--max-update 1")
    trained = open_model(tune(*arguments, "--max-update 2").last)
    # BART has no tags, so that two targets need new ones.
    assert trained.description.source_opening(Pair("en", "de")) == ["<s>", "__de__"]


def test_a_data_bin_in_other_subwords_is_refused(models, data, tmp_path):
    with pytest.raises(UserError, match="prepare --subword-model"):
        tune(data, tmp_path, models("bart")[1], PLUGIN, "--max-update 1")


@pytest.mark.parametrize("family", TRANSLATORS)
def test_a_model_goes_back_to_transformers_as_it_came(
    family, models, tmp_path, monkeypatch, capsys
):
    original, converted = models(family)
    ok("export", converted, "--format huggingface --out", tmp_path / "back")
    before, after = (pretrained.Reference(each, family) for each in (original, tmp_path / "back"))
    assert type(after.model) is type(before.model)
    assert type(after.tokenizer) is type(before.tokenizer)
    for source in SOURCES:
        assert after.ids(source) == before.ids(source)
        expected = before.scores(source, "rojo gato")
        assert after.scores(source, "rojo gato") == pytest.approx(expected, abs=1e-4)
        assert after.greedy(source, 10) == before.greedy(source, 10)
    run_card(tmp_path / "back", monkeypatch, capsys, "red cat")


@pytest.mark.parametrize("kind", ["huggingface", "ctranslate2", "fairseq"])
@pytest.mark.parametrize("family", TRANSLATORS)
def test_a_trimmed_shallow_export_scores_as_its_source(family, kind, models, data_for, tmp_path):
    converted, out, pair = models(family)[1], tmp_path / "small", Pair(*CODES[family][:2])
    ok(
        "export",
        converted,
        "--depth 2 --format",
        kind,
        "--trim-vocabulary",
        data_for(family),
        "--out",
        out,
    )
    manifest = read_export(out)
    assert manifest["depths"][str(pair)]["decoder"] == 2 and max(manifest["gaps"].values()) < 1e-4
    small = fairseq_ext.load(out, "cpu")
    assert len(small.engine.description.target_words) < len(
        open_model(converted).description.target_words
    )
    assert len(small.translate(SOURCES, *pair, beam=1, max_len_b=4)) == len(SOURCES)


@pytest.mark.parametrize("kind", ["huggingface", "ctranslate2 --vocabulary-map DATA"])
def test_a_card_translates_as_the_tuned_model_does(kind, tuned, tmp_path, monkeypatch, capsys):
    flags = kind.replace("DATA", str(tuned.data))
    ok("export", tuned.last, "--depth 2 --format", flags, "--out", tmp_path / "out")
    translator = fairseq_ext.load(tuned.last, "cpu", depth=2, verbatim=True)
    asked = SOURCES[0], *Pair.parse(translator.pairs[0])
    expected = translator.translate(*asked, beam=1)
    if kind != "huggingface":  # the engines may search differently
        exported = fairseq_ext.load(tmp_path / "out", "cpu", verbatim=True)
        assert exported.translate(*asked, beam=1) == expected
        expected = exported.translate(*asked)
    assert expected and run_card(tmp_path / "out", monkeypatch, capsys, SOURCES[0]) == expected


@pytest.mark.parametrize("kind", ["huggingface", "ctranslate2"])
def test_our_own_model_runs_without_us(kind, learned, tmp_path, monkeypatch, capsys):
    ok("export", learned.best, "--pair en-es --format", kind, "--out", tmp_path / "out")
    assert run_card(tmp_path / "out", monkeypatch, capsys, "red cat sings") == "rojo gato canta"


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("--post-norm", "FSMT"),
        ("--post-norm --share-all-embeddings --residual deepnorm", "FSMT"),
        ("--encoder-learned-pos --decoder-learned-pos --layernorm-embedding", "MBart"),
    ],
)
def test_other_networks_of_ours_find_their_class(flags, kind, data, tmp_path, monkeypatch, capsys):
    run = train(
        data,
        tmp_path,
        PLUGIN,
        "--arch deep_transformer --lang-pairs en-es --max-update 30 --disable-validation",
        flags,
    )
    ok("export", run.last, "--format huggingface --out", tmp_path / "out")
    model, tokenizer = pretrained.load(tmp_path / "out")
    assert type(model).__name__.startswith(kind)
    output = model.generate(
        **tokenizer(SOURCES, padding=True, return_tensors="pt"),
        num_beams=1,
        max_new_tokens=4,
        forced_eos_token_id=None,
    )
    expected = fairseq_ext.load(run.last, "cpu").translate(SOURCES, beam=1, max_len_b=4)
    assert tokenizer.batch_decode(output, skip_special_tokens=True) == expected


def test_what_transformers_lacks_is_refused_with_every_reason(data, tmp_path):
    flags = "--arch adanorm_transformer --layernorm-embedding --max-update 1 --disable-validation"
    error = ext(
        "export",
        train(data, tmp_path, PLUGIN, flags).last,
        "--format huggingface --out",
        tmp_path / "out",
    ).error
    assert "no --norm-type adanorm" in error and "no --layernorm-embedding" in error


@pytest.mark.parametrize("kind", ["huggingface", "ctranslate2", "fairseq"])
def test_float16_halves_the_weights(kind, models, tmp_path):
    sizes = []
    for dtype in ("float32", "float16"):
        ok(
            "export",
            models("bart")[1],
            "--format",
            kind,
            "--dtype",
            dtype,
            "--out",
            tmp_path / dtype,
        )
        sizes.append(max(path.stat().st_size for path in (tmp_path / dtype).iterdir()))
    assert sizes[1] < 0.65 * sizes[0]
    assert 0 < max(read_export(tmp_path / "float16")["gaps"].values()) < 0.02


@pytest.mark.parametrize("family", MASKED)
def test_a_masked_model_is_tuned_and_goes_back(
    family, models, data_for, tmp_path, monkeypatch, capsys
):
    (original, converted), data = models(family), data_for(family)
    run = tune(data, tmp_path / "run", converted, MASKED_LM, GATES, "--max-update 1 --lr 0")
    ok("export", run.last, "--depth 4 --format huggingface --out", tmp_path / "whole")
    outputs = []
    for model, tokenizer in map(pretrained.load, (original, tmp_path / "whole")):
        outputs.append(model(**tokenizer("red <mask> sings", return_tensors="pt")).logits)
    assert_close(*outputs, atol=1e-4, rtol=0)
    for source in (run.last, converted):
        ok(
            "export",
            source,
            "--depth 2 --format huggingface --trim-vocabulary",
            data,
            "--out",
            tmp_path / "small",
        )
        assert pretrained.load(tmp_path / "small")[0].config.num_hidden_layers == 2
    assert megabytes(tmp_path / "small") < megabytes(tmp_path / "whole")
    assert run_card(tmp_path / "small", monkeypatch, capsys, "")
