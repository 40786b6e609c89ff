"""Validation and `evaluate` count a translation against every reference, as sacreBLEU does."""

import pytest
from sacrebleu import corpus_bleu

from tests import toy
from tests.commands import fairseq, logged, ok
from tests.corpus_files import wmt_xml, write


@pytest.fixture(scope="module")
def held_out(raw, learned, tmp_path_factory):
    """Each of two references is right in every other line. Gives the data-bin and its BLEU."""
    folder = tmp_path_factory.mktemp("references")
    sources, right = (toy.lines(raw / f"valid.{language}") for language in ("en", "es"))
    references = [
        [line if n % 2 == own else " ".join(line.split()[::-1]) for n, line in enumerate(right)]
        for own in (0, 1)
    ]
    content = wmt_xml(sources, *references)
    write(folder / "raw", {"valid.xml": content, "test.xml": content})
    flags = "--lang-pairs en-es --keep-vocabulary --subword-model", learned.last
    ok("prepare", folder / "raw", *flags, "--out", folder / "bin")
    run = ok("translate", learned.last, "-s en -t es --beam 1 --verbatim", stdin="\n".join(sources))
    bleu = corpus_bleu(run.out.splitlines(), references).score
    assert bleu > corpus_bleu(run.out.splitlines(), references[:1]).score + 10
    return folder / "bin", bleu


def test_evaluate_counts_every_reference(learned, held_out):
    data, bleu = held_out
    run = ok("evaluate", learned.last, "--data", data, "--beam 1")
    assert f"{bleu:.2f}" in run.out
    assert "nrefs:2" in run.out


def test_validation_counts_every_reference(learned, held_out):
    data, bleu = held_out
    overrides = str({"data": str(data), "source_lang": "en", "target_lang": "es"})
    flags = "--user-dir fairseq_ext --task ext_translation --max-tokens 300 --num-workers 0"
    given = "--log-format json --path", learned.last, f'--model-overrides "{overrides}"'
    run = fairseq("validate", data, flags, *given)
    assert float(logged(run, "valid")[-1]["valid_bleu"]) == pytest.approx(bleu, abs=0.01)
