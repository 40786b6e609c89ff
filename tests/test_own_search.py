"""A converted model decodes as ``generate`` does with the settings that the original came with."""

import json
import shutil
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import GenerationConfig

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.generation import searching
from fairseq_ext.pretrained.generation import generation_settings, own_search, unfollowed_settings
from fairseq_ext.serving.decoding import Decoding
from fairseq_ext.serving.departures import ctranslate2_departures
from tests import pretrained, toy
from tests.commands import PLUGIN, ok, train
from tests.pretrained import CODES, TRANSLATORS

GENERATION = "generation_config.json"
WORDS = toy.WORDS["en"]
LINES = [" ".join(WORDS[(5 * n + i * i) % len(WORDS)] for i in range(1 + n % 5)) for n in range(8)]
SETTINGS = [
    {},
    {"num_beams": 4},
    {"num_beams": 3, "early_stopping": True, "length_penalty": 2.0},
    {"num_beams": 3, "early_stopping": "never", "length_penalty": 1.5, "forces_end": True},
    {"num_beams": 3, "length_penalty": 0.0, "min_length": 6, "renormalize_logits": True},
    {"num_beams": 2, "no_repeat_ngram_size": 2, "min_new_tokens": 5, "max_new_tokens": 9},
    {"num_beams": 3, "repetition_penalty": 1.6},
    {"repetition_penalty": 1.6, "min_length": 4, "forces_end": True},
    {"no_repeat_ngram_size": 1},
]


def generated(reference, **settings):
    """Return the ids that ``generate`` writes for each line, after the start and the opening."""
    inputs = reference.tokenizer(
        [reference.prefix + line for line in LINES], padding=True, return_tensors="pt"
    )
    first = next(iter(reference.opening), None)
    rows = reference.model.generate(**inputs, forced_bos_token_id=first, **settings)
    return rows[:, 1 + len(reference.opening) :]


def texts(reference, rows):
    return [
        each.strip() for each in reference.tokenizer.batch_decode(rows, skip_special_tokens=True)
    ]


def restless(logits, eos, unk):
    """Make a random model unsure, let EOS come and go, and rule out what has no text."""
    changed = logits / 2
    changed[..., eos] = logits.amax(-1) / 2 - 1 + 1.5 * (3 * logits[..., unk]).sin()
    changed[..., unk] = -30
    return changed


class Twins:
    """An original and its conversion, whose outputs end at many different steps."""

    def __init__(self, family, models):
        original, converted = models(family)
        self.reference, self.pair = pretrained.Reference(original, family), CODES[family][:2]
        self.translator = fairseq_ext.load(converted, "cpu", verbatim=True)
        self.description = self.translator.engine.description
        tokenizer = self.reference.tokenizer

        def in_theirs(_, __, output):
            output.logits = restless(output.logits, tokenizer.eos_token_id, tokenizer.unk_token_id)

        self.reference.model.register_forward_hook(in_theirs)
        self.translator.engine.model.decoder.output_projection.register_forward_hook(
            lambda _, __, logits: restless(logits, eos=2, unk=3)
        )

    def adopt(self, forces_end=False, **settings):
        tokenizer = self.reference.tokenizer
        config = GenerationConfig(
            **{"max_length": 12} | settings,
            decoder_start_token_id=self.reference.model.config.decoder_start_token_id,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
            forced_eos_token_id=tokenizer.eos_token_id if forces_end else None,
        )
        config.bad_words_ids = [[tokenizer.pad_token_id], *(config.bad_words_ids or ())]
        self.reference.model.generation_config = config
        self.description.framing["search"] = own_search(config, self.description)
        return config

    def ours(self, **options):
        return self.translator.translate(LINES, *self.pair, **options)

    def theirs(self, **settings):
        return texts(self.reference, generated(self.reference, **settings))


@pytest.fixture(scope="module")
def twins(models):
    return Twins("nllb", models)


@pytest.mark.parametrize("family", TRANSLATORS)
def test_each_setting_gives_the_lines_of_generate(family, models):
    both, outputs = Twins(family, models), set()
    for settings in SETTINGS:
        config = both.adopt(**settings)
        lines = both.ours()
        assert lines == both.theirs(), settings
        assert not list(unfollowed_settings(config, both.description))
        outputs.add(tuple(lines))
    assert len(outputs) >= len(SETTINGS) - 1


def test_each_way_of_stopping_gives_its_own_lines(models):
    both, outputs = Twins("marian", models), set()
    for way in (True, False, "never"):
        both.adopt(num_beams=3, length_penalty=1.5, early_stopping=way, max_length=20)
        lines = both.ours()
        assert lines == both.theirs()
        outputs.add(tuple(lines))
    assert len(outputs) == 3


@pytest.mark.parametrize("family", ["marian-tagged", "mbart50"])
def test_forbidden_words_are_those_of_generate(family, models):
    both = Twins(family, models)
    both.adopt(num_beams=2, min_length=6)
    free = both.ours()
    ids = generated(both.reference)[free.index(max(free, key=len))].tolist()
    for settings in (
        {"bad_words_ids": [ids[:2], ids[1:4], [both.reference.tokenizer.eos_token_id]]},
        {"suppress_tokens": ids[1:2]},
        {"begin_suppress_tokens": ids[:1]},
    ):
        both.adopt(num_beams=2, min_length=6, **settings)
        assert free != both.ours() == both.theirs(), settings


def test_an_option_overrides_its_own_setting_alone(twins):
    twins.adopt(num_beams=4, length_penalty=2.0, no_repeat_ngram_size=2, repetition_penalty=1.3)
    usual = twins.ours()
    for options, settings in (
        ({"beam": 1}, {"num_beams": 1}),
        ({"length_penalty": 0}, {"length_penalty": 0.0}),
        ({"max_len_b": 3}, {"max_length": 5}),
        (
            {"no_repeat_ngram_size": 0, "repetition_penalty": 1},
            {"no_repeat_ngram_size": 0, "repetition_penalty": 1.0},
        ),
    ):
        assert usual != twins.ours(**options) == twins.theirs(**settings), options


def test_a_greedy_model_still_gives_several_translations(twins):
    twins.adopt()
    assert len(next(twins.translator.stream(LINES[0], *twins.pair, nbest=3))) == 3


def test_a_model_that_samples_does_so_until_a_search_is_asked_for(twins):
    twins.adopt(do_sample=True, temperature=3.0)
    assert Decoding().search_for(1, twins.description.search).sampling == (50, None, 3.0)
    assert twins.ours(seed=1) == twins.ours(seed=1) != twins.ours(seed=2)
    assert twins.ours(sampling=False) == twins.ours(beam=1) == twins.theirs(do_sample=False)


def test_a_model_that_names_no_limit_is_not_cut_off_at_twenty_tokens(twins):
    own = own_search(GenerationConfig(), twins.description)
    assert Decoding().search_for(5, own).max_length == 200


@given(
    st.fixed_dictionaries(
        {"num_beams": st.integers(2, 9), "max_length": st.integers(4, 300)},
        optional={
            "min_length": st.integers(0, 4),
            "max_new_tokens": st.integers(3, 50),
            "length_penalty": st.floats(-2, 2),
            "early_stopping": st.sampled_from([True, False, "never"]),
            "forced_eos_token_id": st.just(2),
            "repetition_penalty": st.floats(0.5, 2),
            "no_repeat_ngram_size": st.integers(0, 4),
            "renormalize_logits": st.booleans(),
            "bad_words_ids": st.lists(st.lists(st.integers(4, 30), min_size=2), min_size=1),
            "suppress_tokens": st.lists(st.integers(4, 30)),
            "begin_suppress_tokens": st.lists(st.integers(2, 30)),
        },
    )
)
def test_settings_that_go_back_to_transformers_mean_the_same(twins, settings):
    description = twins.description
    own = description.framing["search"] = own_search(GenerationConfig(**settings), description)
    assert own_search(GenerationConfig(**generation_settings(description, 99)), description) == own


def with_settings(original, folder, name, **settings):
    shutil.copytree(original, folder)
    if name == "config.json":  # as before transformers had a file for them
        (folder / GENERATION).unlink()
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | settings))
    return folder


@pytest.mark.parametrize("name", [GENERATION, "config.json"])
def test_the_settings_are_the_defaults_of_the_command_and_of_each_export(name, models, tmp_path):
    settings = {"num_beams": 3, "max_length": 9, "early_stopping": True, "length_penalty": 0.6}
    source = with_settings(models("marian")[0], tmp_path / "source", name, **settings)
    reference = pretrained.Reference(source, "marian")
    expected = texts(reference, generated(reference))
    ok("convert", source, "--out", model := tmp_path / "model")
    assert ok("translate", model, "--verbatim", stdin="\n".join(LINES)).out.splitlines() == expected
    if name == GENERATION:
        for kind in ("fairseq", "ctranslate2", "huggingface"):
            ok("export", model, "--format", kind, "--out", tmp_path / kind)
            assert (
                fairseq_ext.load(tmp_path / kind, "cpu", verbatim=True).translate(LINES) == expected
            ), kind
        back = pretrained.Reference(tmp_path / "huggingface", "marian")
        assert texts(back, generated(back)) == expected


def test_the_settings_outlast_fine_tuning_and_are_those_of_evaluate(models, raw, tmp_path):
    settings = {"num_beams": 2, "max_length": 4, "forced_eos_token_id": None, "max_time": 9.0}
    source = with_settings(models("marian")[0], tmp_path / "source", GENERATION, **settings)
    model, data = tmp_path / "model", tmp_path / "bin"
    assert "max_time=9.0" in ok("convert", source, "--out", model).log
    ok("prepare", raw, "--lang-pairs en-es --subword-model", model, "--out", data)
    flags = "--max-update 1 --eval-bleu --finetune-from-model"
    with patch.object(searching, "beam_search", wraps=searching.beam_search) as validation:
        tuned = train(data, tmp_path / "run", PLUGIN, flags, model, sizes="").last
    assert validation.call_args.args[1][:3] == (2, 3, 0)  # the beam and the limits
    ok("evaluate", tuned, "--data", data, "--cost-sentences 0 --save", tmp_path / "scores")
    translator, lines = fairseq_ext.load(tuned, "cpu", verbatim=True), toy.lines(raw / "test.en")
    assert translator.engine.description.search == open_model(model).description.search
    expected = translator.translate(lines, beam=2, max_len_b=3)
    assert toy.lines(tmp_path / "scores/test.en-es.txt") == expected


def test_a_model_that_an_earlier_release_converted_keeps_our_defaults(twins):
    twins.description.framing.pop("search")
    twins.description.framing["generation"] = {"num_beams": 1, "max_length": 4}
    assert twins.ours() == twins.ours(beam=5, min_len=1, max_len_b=200) != twins.ours(beam=1)


def test_a_setting_that_is_not_followed_is_named(twins):
    config = GenerationConfig(
        num_beams=2, do_sample=True, encoder_no_repeat_ngram_size=3, eos_token_id=[2, 7], top_k=5
    )
    assert set(unfollowed_settings(config, twins.description)) == {
        "do_sample=True",
        "encoder_no_repeat_ngram_size=3",
        "eos_token_id=[2, 7]",
    }


def test_settings_that_make_no_sense_are_refused_together(twins):
    with pytest.raises(UserError, match=r"(?s)max_length must be a whole.*penalty must not be"):
        own_search(GenerationConfig(max_length="9", repetition_penalty=-1.0), twins.description)


def test_what_ctranslate2_cannot_follow_is_named(twins):
    def named(**settings):
        return ctranslate2_departures(own_search(GenerationConfig(**settings), twins.description))

    assert named() == named(num_beams=4, early_stopping=True) == []
    assert "early_stopping" in named(num_beams=4)[0]
    assert "begin_suppress_tokens" in named(begin_suppress_tokens=[5])[0]
