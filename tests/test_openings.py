"""Decoding a converted model, whose sentences open with tags that nobody else should see."""

import math
from argparse import Namespace
from dataclasses import replace

import pytest
import torch
from fairseq.data.data_utils import collate_tokens

import fairseq_ext
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.exported import write_vocabulary
from fairseq_ext.generation.openings import with_opening, without_openings
from fairseq_ext.serving.ctranslate2_engine import CTranslate2Engine
from fairseq_ext.serving.engine import SearchSettings
from fairseq_ext.serving.export.ctranslate2_format import write_ctranslate2
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.text.framing import SOURCE, TARGET, new_framing
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import PLUGIN, fairseq, hypotheses, ok, train
from tests.pretrained import CODES

PAIR = Pair("en", "de")
SENTENCES = [["w3", "w4", "w5", "w9"], ["w7"], ["w8", "w2"]]
FRAMING = new_framing(
    "nllb", source_opening=(SOURCE,), target_opening=(TARGET,), tags={"en": "w0", "de": "w1"}
)


@pytest.fixture(scope="module")
def plain():
    return toy.build("deep_transformer", "en-de", noise=0.2, max_target_positions=12)


@pytest.fixture(scope="module")
def tagged(plain):
    """The same weights, as a converted model of any pair."""
    description = replace(plain.description, pairs=[], framing=FRAMING)
    return TrainedModel.build(description, plain.args, plain.model.state_dict())


@pytest.fixture(scope="module", params=["torch", "ctranslate2"])
def engine(request, tagged, tmp_path_factory):
    if request.param == "torch":
        return FairseqEngine(tagged, "cpu")
    folder = tmp_path_factory.mktemp("tagged")
    write_vocabulary(folder, tagged.description)
    write_ctranslate2(tagged, folder, None)
    manifest = {"pairs": [], "framing": FRAMING, "max_positions": [1024, 12]}
    return CTranslate2Engine(folder, manifest, "cpu")


def test_scores_are_those_of_the_text_after_the_openings(plain, engine):
    targets = [["w5"], ["w6", "w7", "w8"], []]
    by_hand = FairseqEngine(plain, "cpu").score(
        [["w0", *each] for each in SENTENCES], [["w1", *each] for each in targets], PAIR
    )
    for found, expected in zip(engine.score(SENTENCES, targets, PAIR), by_hand, strict=True):
        assert found == pytest.approx(expected[1:], abs=1e-4)
    assert engine.max_source_tokens == 1022


@pytest.mark.parametrize(("least", "most"), [(1, 8), (3, 3), (10, 200)])
def test_greedy_lengths_and_scores_leave_the_opening_out(engine, least, most):
    found = [best for (best,) in engine.decode(SENTENCES, PAIR, SearchSettings(1, 1, most, least))]
    scores = engine.score(SENTENCES, [tokens for tokens, _ in found], PAIR)
    for (tokens, score), log_probs in zip(found, scores, strict=True):
        assert least <= len(tokens) <= min(most, 10)
        assert score == pytest.approx(sum(log_probs) / len(log_probs), abs=1e-4)


@pytest.mark.parametrize("left", [True, False])
def test_an_opening_goes_in_and_out_on_either_side_of_the_padding(tagged, left):
    def padded(*rows):
        tokens = collate_tokens(list(map(torch.tensor, rows)), 1, left_pad=left)
        return {"src_tokens": tokens, "src_lengths": torch.tensor(list(map(len, rows)))}

    bare, opened = padded([7, 8, 2], [2]), padded([4, 7, 8, 2], [4, 2])
    torch.testing.assert_close(with_opening(bare, [4]), opened)
    sample = {"net_input": opened, "target": opened["src_tokens"], "origin": ("data", "test")}
    sample["pairs"] = [str(PAIR)] * 2
    stripped = without_openings(without_openings(sample, tagged.description), tagged.description)
    torch.testing.assert_close(stripped["net_input"], bare)
    torch.testing.assert_close(stripped["target"], bare["src_tokens"])


def test_fairseq_generate_sees_no_opening_in_prefixes_references_or_alignments(tagged):
    task, model = tagged.task, tagged.model
    task.pairs = [PAIR]

    def run(**flags):
        sources, targets = torch.tensor([[4, 7, 8, 2], [1, 1, 4, 2]]), [[5, 9, 6, 2], [5, 8, 7, 2]]
        inputs = {"src_tokens": sources, "src_lengths": torch.tensor([4, 2])}
        inputs["prev_output_tokens"] = torch.tensor([[2, 5, 9, 6], [2, 5, 8, 7]])
        sample = {"net_input": inputs, "target": torch.tensor(targets), "origin": ("data", "test")}
        sample["pairs"] = [str(PAIR)] * 2
        generator = task.build_generator([model], Namespace(beam=2, max_len_b=4, **flags))
        found = task.inference_step(generator, [model], sample, sample["target"][:, :2])
        assert sample["target"].tolist() == [[9, 6, 2], [8, 7, 2]]
        return [hypotheses[0] for hypotheses in found]

    model.decoder.need_attn = True
    (forced, blank), (scored, _) = run(print_alignment="soft"), run(score_reference=True)
    model.decoder.need_attn = False
    assert forced["tokens"][:2].tolist() == [9, 6] and blank["tokens"].tolist() == [2]
    assert scored["tokens"].tolist() == [9, 6, 2]
    torch.testing.assert_close(forced["positional_scores"][:2], scored["positional_scores"][:2])
    torch.testing.assert_close(forced["attention"][:, :2], model_attention(model))


def model_attention(model):
    """The weights on the source's text, while the target's first two tokens are written."""
    source, previous = torch.tensor([[4, 7, 8, 2]]), torch.tensor([[2, 5, 9]])
    return model(source, None, previous, alignment_layer=-1)[1]["attn"][0][0, 1:, 1:].T


@pytest.mark.parametrize("family", ["mbart50", "bart"])
def test_every_command_gives_a_converted_models_text_alone(family, models, data_for, tmp_path):
    pair, (_, model), data = Pair(*CODES[family][:2]), models(family), data_for(family)
    sources, references = (DataBin(data).raw_text("valid", pair, code) for code in pair)
    translator, search = fairseq_ext.load(model), "--beam 2 --max-len-b 5"
    expected = [best for (best,) in translator.stream(sources, *pair, beam=2, max_len_b=5)]
    texts = [each.text for each in expected]

    def nats(run):
        rows = sorted(line.split("\t") for line in run.out.splitlines() if line[:2] == "H-")
        return pytest.approx([float(row[1]) * math.log(2) for row in rows], abs=1e-4)

    (typed := tmp_path / "typed").write_text("\n".join(sources), encoding="utf-8")
    languages = f"-s {pair.source} -t {pair.target}"
    flags = data, PLUGIN, languages, search, "--gen-subset valid --path", model / "model.pt"
    generated = fairseq("generate", *flags)
    assert hypotheses(generated, "S") == sources and hypotheses(generated, "T") == references
    for run in (generated, fairseq("interactive", *flags, "--input", typed)):
        assert [each.score for each in expected] == nats(run) and hypotheses(run) == texts
    scores = translator.score(sources, references, *pair)
    assert [each.score for each in scores] == nats(fairseq("generate", *flags, "--score-reference"))
    ok("evaluate", model, "--split valid --data", data, search, "--save", tmp_path / "scores")
    saved = (tmp_path / "scores" / f"valid.{pair}.txt").read_text(encoding="utf-8")
    assert saved.split() == " ".join(texts).split()
    bleu = """--eval-bleu --eval-bleu-args '{"beam": 2, "max_len_b": 5}' --eval-bleu-sentences 1"""
    start = "--eval-bleu-print-samples --lr 1e-12 --max-update 1 --finetune-from-model", model
    run = train(data, tmp_path / "run", PLUGIN, languages, bleu, *start, sizes="")
    assert f"hypothesis: {texts[0]}\n" in run.log and f"reference: {references[0]}\n" in run.log
