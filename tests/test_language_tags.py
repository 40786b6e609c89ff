"""A converted model takes its languages as users name them, and answers in no other."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

import fairseq_ext
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.errors import UserError
from fairseq_ext.text.framing import TARGET, code_for, new_framing
from fairseq_ext.text.languages import Pair, readings
from tests import pretrained
from tests.commands import PLUGIN, ext, ok, train

TEXT = "red cat sings\n"
QUICK = "--beam 1 --max-len-b 4"


def marian_of(named, models, tmp_path):
    """Convert a Marian model whose tokeniser has these names for its two sides."""
    folder, out = shutil.copytree(models("marian")[0], tmp_path / "original"), tmp_path / "out"
    path = folder / "tokenizer_config.json"
    languages = {"source_lang": named[0], "target_lang": named[1]}
    path.write_text(json.dumps(json.loads(path.read_text()) | languages))
    ok("convert", folder, "--out", out)
    return out


@pytest.mark.parametrize(
    ("code", "meant"),
    {
        **{"no": "nob_Latn", "nb": "nob_Latn", "nn": "nno_Latn", "es": "spa_Latn"},
        **{"fa": "pes_Arab", "fa_AF": "prs_Arab", "ps": "pbt_Arab", "ff": "fuv_Latn"},
        **{"qu": "quy_Latn", "ar": "arb_Arab", "ak": "aka_Latn", "tw": "twi_Latn"},
        **{"zh": "zho_Hans zho_Hant", "zh_CN": "zho_Hans", "zh-TW": "zho_Hant"},
        **{"zh-Hant": "zho_Hant", "pt_BR": "", "sr_Latn": "", "br": ""},
    }.items(),
)
def test_a_code_is_read_as_nllb_spells_it(code, meant):
    assert readings(code, NLLB) == meant.split()


@given(st.lists(st.sampled_from([*NLLB, "pt", "pt_BR", "no", "zh_CN", "en_XX"]), min_size=1))
def test_a_known_code_is_among_its_own_readings(known):
    assert known[0] in readings(known[0], known)


def test_an_ambiguous_code_is_asked_about():
    with pytest.raises(UserError, match="zh may be zho_Hans or zho_Hant"):
        code_for(new_framing("nllb", tags={code: code for code in NLLB}), "zh")


def test_two_varieties_never_share_a_tag():
    framing = new_framing("nllb", tags={code: code for code in NLLB})
    assert code_for(framing, "zh_HK", ["zh_HK", "zh_CN"]) == "zho_Hant"
    assert code_for(framing, "zh_HK", ["zh_HK", "zh_TW"]) is None


def test_a_tag_that_is_spelt_exactly_wins(models):
    description = fairseq_ext.load(models("marian-tagged")[1], "cpu").engine.description
    tags = {code: f">>{code}<<" for code in ("pt_br", "pt", "pt_BR")}
    description.framing = new_framing("marian", source_opening=(TARGET,), tags=tags)
    for typed, tag in (("pt_BR", ">>pt_BR<<"), ("pt-BR", ">>pt_BR<<"), ("pt_br", ">>pt_br<<")):
        (pair,) = description.find_pairs(None, typed, None)
        assert description.source_opening(pair) == [tag]


@pytest.mark.parametrize(
    ("named", "taken", "refused"),
    [
        (("mul", "es"), ["-s fr -t es", "-s de", "-s mul -t spa"], ["-s fr -t de"]),
        (("ROMANCE", "es"), ["-s fr -t es"], ["-t fr"]),
        (("zho", "spa"), ["-s zh -t es", "-s zho -t spa", "-s cmn_Hans"], ["-s fr"]),
        (("en", "es"), ["-s eng -t spa"], ["-s fr -t es"]),
    ],
)
def test_marian_takes_any_name_of_its_languages(named, taken, refused, models, tmp_path):
    out = marian_of(named, models, tmp_path)
    expected = ok("translate", models("marian")[1], QUICK, stdin=TEXT).out
    for flags in ("", *taken):
        assert ok("translate", out, flags, QUICK, stdin=TEXT).out == expected
    for flags in refused:
        assert "this model" in ext("translate", out, flags, stdin=TEXT).error
    ok("export", out, "--format huggingface --out", tmp_path / "back")
    tokenizer = pretrained.load(tmp_path / "back")[1]
    assert (tokenizer.source_lang, tokenizer.target_lang) == named


def test_a_marian_group_is_scored_exported_and_tuned_in_a_members_name(models, raw, tmp_path):
    model, data = marian_of(("mul", "spa"), models, tmp_path), tmp_path / "bin"
    ok("prepare", raw, "--lang-pairs en-es --subword-model", model, "--out", data)
    assert "en-es" in ok("evaluate", model, "--data", data, QUICK).out
    ok("export", model, "--format ctranslate2 --out", tmp_path / "fast")
    expected = ok("translate", model, QUICK, stdin=TEXT).out
    assert ok("translate", tmp_path / "fast", "-s fr -t es", QUICK, stdin=TEXT).out == expected
    flags = "--max-update 1 --disable-validation --finetune-from-model"
    tuned = train(data, tmp_path / "run", PLUGIN, flags, model, sizes="").last
    assert "for en-es only" in ok("translate", tuned, "-s fr -t es", QUICK, stdin=TEXT).log


def test_the_tags_of_marian_are_targets_on_its_card(models):
    card = (models("marian-tagged")[1] / "README.md").read_text()
    assert "Source languages: en. Target languages: spa, deu." in card
    assert "translate . -s en -t spa\n" in card
    assert "Decoding follows the original by default: greedy search" in card


def test_fine_tuning_uses_the_tags_there_are_and_owns_up_to_its_pairs(models, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    for split, count in (("train", 9), ("valid", 2), ("test", 1)):
        for code, word in (("en", "red"), ("no", "azul"), ("fa", "gato")):
            lines = (f"{split} {f'{word} ' * (n + 1)}\n" for n in range(count))
            (raw / f"{split}.{code}").write_text("".join(lines))
    model, data = models("nllb")[1], tmp_path / "bin"
    ok("prepare", raw, "--lang-pairs en-no,en-fa --subword-model", model, "--out", data)
    flags = "--max-update 1 --disable-validation --finetune-from-model"
    tuned = train(data, tmp_path / "run", PLUGIN, flags, model, sizes="").last
    description = open_model(tuned).description
    assert description.target_words == open_model(model).description.target_words
    assert description.target_opening(Pair("en", "no")) == ["nob_Latn"]
    assert description.target_opening(Pair("en", "fa")) == ["pes_Arab"]

    assert "fine-tuned" not in ok("translate", tuned, "-t nob_Latn", QUICK, stdin=TEXT).log
    error = ext("translate", tuned, "-s en -t deu_Latn", stdin=TEXT).error
    assert "fine-tuned or exported for en-no, en-fa only" in error
    log = ok("translate", tuned, "-s deu_Latn -t no", QUICK, stdin=TEXT).log
    assert "rests on what it knew before" in log and "never trained" not in log
