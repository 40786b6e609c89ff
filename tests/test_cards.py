"""The program on each card gives the text of `translate --verbatim`, however it was typed."""

import json
import shutil
from types import SimpleNamespace

import pytest

import fairseq_ext
from fairseq_ext.text.languages import Pair
from tests.cards import card_program
from tests.commands import PLUGIN, SIZES, ok, train
from tests.pretrained import CODES

UNTIDY = [
    "red cat sings",
    "red\u00a0cat\tsings",
    "  blue \u202f dog   runs ",
    "\u201cgreen bird\u201d \u2014 sleeps\u2026 \ufb01ve\uff0c\uff12",
    "gre\u00aden dog aqui\u0301",
    "red </s> cat \u2603",
    "",
    " \t\u00a0",
    "\u00ad",
]


@pytest.mark.parametrize(
    "kind", ["fairseq", "huggingface", "ctranslate2", "ctranslate2 --quantize int8"]
)
def test_a_card_of_our_own_model_reads_untidy_text(kind, learned, tmp_path, monkeypatch):
    ok("export", learned.best, "--pair en-de --format", kind, "--out", tmp_path / "out")
    translate = card_program(tmp_path / "out", monkeypatch)["translate"]
    ours = fairseq_ext.load(
        learned.best if kind == "huggingface" else tmp_path / "out", "cpu", verbatim=True
    )
    lines = [*UNTIDY, "red cat sings " * 400]
    expected = [ours.translate(line, target="de") for line in lines]
    assert expected[0] == expected[1] == "rot Katze singt"
    assert list(map(translate, lines)) == expected


@pytest.mark.parametrize("kind", ["ctranslate2", "huggingface"])
@pytest.mark.parametrize("family", ["m2m100", "nllb", "marian-tagged", "bart"])
def test_a_card_of_a_converted_model_reads_untidy_text(family, kind, models, tmp_path, monkeypatch):
    pair, converted = Pair(*CODES[family][:2]), models(family)[1]
    ok("export", converted, f"--pair {pair} --format {kind} --out", tmp_path / "out")
    translate = card_program(tmp_path / "out", monkeypatch)["translate"]
    ours = fairseq_ext.load(
        converted if kind == "huggingface" else tmp_path / "out", "cpu", verbatim=True
    )
    lines = [*UNTIDY[1:], "red cat sings " * 50]
    found = list(map(translate, lines))
    assert found == [ours.translate(line, *pair) for line in lines]
    assert any(found)
    assert not any(
        tag in "".join(found) for tag in ours.engine.description.framing["tags"].values()
    )


@pytest.mark.parametrize("kind", ["ctranslate2", "huggingface"])
def test_a_card_searches_with_the_models_own_settings(kind, models, tmp_path, monkeypatch):
    original = shutil.copytree(models("m2m100")[0], tmp_path / "original")
    path = original / "generation_config.json"
    own = {"num_beams": 3, "length_penalty": 0.6, "no_repeat_ngram_size": 2, "max_length": 14}
    own |= {"min_length": 6, "_from_model_config": False}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    ok("convert", original, "--out", tmp_path / "converted")
    ok("export", tmp_path / "converted", "--pair en-de --format", kind, "--out", tmp_path / "out")
    translate = card_program(tmp_path / "out", monkeypatch)["translate"]
    ours = fairseq_ext.load(
        tmp_path / ("converted" if kind == "huggingface" else "out"), "cpu", verbatim=True
    )
    lines = UNTIDY[:5]
    expected = ours.translate(lines, "en", "de")
    assert expected != ours.translate(lines, "en", "de", no_repeat_ngram_size=0)
    assert list(map(translate, lines)) == expected


def test_a_card_passes_the_usual_limits_of_ctranslate2(data, tmp_path, monkeypatch):
    """An untrained model that cannot end writes up to the limit, which grows with the source."""
    flags = "--arch transformer --max-source-positions 2048 --max-update 1"
    sizes = SIZES.replace("-layers 2", "-layers 1").replace("-layers 4", "-layers 1")
    run = train(data, tmp_path, PLUGIN, flags, "--lang-pairs en-es", sizes=sizes)
    ok("export", run.last, "--format ctranslate2 --out", tmp_path / "out")
    card = card_program(tmp_path / "out", monkeypatch)
    real, seen = card["translator"], []

    def translate_batch(batch, **options):
        never_ending = options | {"beam_size": 1, "suppress_sequences": [["</s>"]]}
        seen.extend(real.translate_batch(batch, return_attention=True, **never_ending))
        return seen[-1:]

    card["translator"] = SimpleNamespace(translate_batch=translate_batch)
    card["translate"]("red " * 150)
    card["translate"]("red " * 1100)
    assert [len(each.hypotheses[0]) for each in seen] == [400, 1023]
    assert len(seen[1].attention[0][0]) >= 1100
