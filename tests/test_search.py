"""Our search finds what fairseq's does, and samples from the distribution that is asked for."""

from argparse import Namespace
from dataclasses import replace

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.decoding import unpadded
from fairseq_ext.decoding.sampling import TokenSampler
from fairseq_ext.formats.description import Description
from fairseq_ext.generation.searching import is_plain, search
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.test_openings import FRAMING

PAIR = Pair("en", "de")


def build(arch="latent_transformer", **flags):
    """Its outputs end at many different steps, so that sentences leave the batch in any order."""
    trained = toy.build(arch, noise=0.1, **{"decoder_learned_pos": True} | flags)
    decoder = trained.model.decoder
    with torch.no_grad():
        decoder.embed_positions.weight *= 8
        decoder.output_projection.weight *= 3
    return trained


def searches(trained, **flags):
    task, settings = trained.task, Namespace(**{"beam": 3, "max_len_b": 30} | flags)
    generator = task.build_generator([trained.model], settings)
    generator.model.pair = PAIR
    inputs = task.encoder_input(toy.batch()["net_input"], PAIR)
    return search(generator, inputs, 2), generator.generate(None, {"net_input": inputs}), generator


def assert_same(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        assert [h["tokens"].tolist() for h in found] == [h["tokens"].tolist() for h in expected]
        for key in ("score", "positional_scores"):
            values = ([each[key] for each in hypotheses] for hypotheses in (found, expected))
            torch.testing.assert_close(*values, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        {"beam": 1},
        {"beam": 5},
        {"beam": 12, "lenpen": 2.0},
        {"min_len": 30},
        {"max_len_a": 0.5, "max_len_b": 1, "unnormalized": True},
        {"unkpen": -2.0, "temperature": 2.0},
        {"no_repeat_ngram_size": 2, "min_len": 15},
    ],
    ids=str,
)
def test_hypotheses_and_scores_are_fairseqs(flags):
    ours, theirs, generator = searches(build(), **flags)
    assert is_plain(generator)
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    "flags",
    [
        {"post_norm": True},
        {"soft_select": True, "encoder_latent_layer": True},
        {"arch": "deep_transformer", "residual": "dlcl"},
        {"arch": "transformer"},
    ],
    ids=str,
)
def test_any_kind_of_model_gives_fairseqs_hypotheses(flags, monkeypatch):
    monkeypatch.setattr(unpadded, "_LEAST_TOKENS", 8)
    assert_same(*searches(build(**flags))[:2])


def test_a_converted_model_gives_fairseqs_hypotheses_when_encoded_in_parts(monkeypatch):
    monkeypatch.setattr(unpadded, "_LEAST_TOKENS", 8)
    plain = build("deep_transformer")
    description = replace(plain.description, pairs=[], framing=FRAMING)
    ours, theirs, _ = searches(
        TrainedModel.build(description, plain.args, plain.model.state_dict())
    )
    assert len({max(len(each["tokens"]) for each in found) for found in ours}) > 1
    assert_same(ours, theirs)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_ngram_repeats_in_either_search(size):
    def repeats(found):
        rows = [each["tokens"].unfold(0, size, 1) for hypotheses in found for each in hypotheses]
        return any(len(ngrams.unique(dim=0)) < len(ngrams) for ngrams in rows)

    assert repeats(searches(build(), min_len=15)[0])
    ours, theirs, _ = searches(build(), min_len=15, no_repeat_ngram_size=size)
    assert not repeats(ours) and not repeats(theirs)


def test_a_model_with_language_tokens_scores_as_an_ensemble_of_its_copies():
    symbols = build().description.target_words
    description = Description(
        [PAIR], symbols, symbols, language_tokens=["__de__"], decoder_langtok=True
    )
    trained = TrainedModel.build(description, build().args)
    task, flags = trained.task, Namespace(beam=2, max_len_b=4)
    generators = (task.build_generator([trained.model] * count, flags) for count in (1, 2))
    assert_same(*(task.generate(each, toy.batch(), PAIR) for each in generators))


def test_scores_that_are_not_numbers_are_named():
    trained = build()
    trained.model.decoder.output_projection.weight.data[5] = torch.nan
    with pytest.raises(UserError, match="scores are not numbers"):
        searches(trained)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 0, 16 / 30, 4 / 30, 9 / 30]),
        ({"temperature": 1e-30}, [0, 0, 1, 0, 0]),
        ({"topk": 2}, [0, 0, 4 / 7, 0, 3 / 7]),
        ({"topk": 99, "topp": 0.75}, [0, 0, 4 / 9, 2 / 9, 3 / 9]),
        ({"topk": 2, "topp": 0.5}, [0, 0, 1, 0, 0]),
    ],
    ids=str,
)
def test_draws_follow_the_distribution(settings, expected):
    sampler = TokenSampler(torch.Generator().manual_seed(0), **settings)
    drawn = sampler.draw(torch.tensor([[0.1, 0, 0.4, 0.2, 0.3]]).log(), 40_000)
    shares = drawn[0].bincount(minlength=5) / 40_000
    assert shares.tolist() == pytest.approx(expected, abs=0.01)
    assert (shares == 0).tolist() == [share == 0 for share in expected]
