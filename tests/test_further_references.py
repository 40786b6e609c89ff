"""A test set keeps all its references."""

import pytest

from fairseq_ext.formats.databin import DataBin
from fairseq_ext.text.languages import Pair
from tests.commands import ok
from tests.corpus_files import (
    jsonl,
    splits,
    spooled,
    tsv,
    wmt_xml,
    write,
)
from tests.sample_pairs import FIRST, MODEL, SOURCES, TEST, TRAIN

SECOND = ("Canta un pájaro.", "", "Trina un pájaro.")


def lines(texts):
    return tsv(zip(texts))


def sgml(*references):
    documents = (
        f'<doc sysid="{name}" docid="d">\n'
        + "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(texts) if text)
        for name, texts in enumerate(references)
    )
    return f"<refset>\n{'</doc>'.join(documents)}</doc></refset>\n"


REFERENCES = {
    "xml": {"wmttest2099.en-es.all.xml": wmt_xml(SOURCES, FIRST, SECOND)},
    "folders": {
        "sources/en-es.txt": lines(SOURCES),
        "references/en-es.refB.txt": lines(SECOND),
        "references/en-es.refA.txt": lines(FIRST),
        "system-outputs/en-es/Ours.txt": lines(FIRST),
    },
    "files": {
        "test.en": lines(SOURCES),
        "test.ref0.es": lines(FIRST),
        "test.ref1.es": lines(SECOND),
    },
    "sgml": {"t-src.en.sgm": sgml(SOURCES), "t-ref.es.sgm": sgml(FIRST, SECOND)},
    "a list": {
        "test.jsonl": jsonl(
            {"en": a, "es": b} for a, *b in zip(SOURCES, FIRST, SECOND, strict=True)
        )
    },
}


@pytest.mark.parametrize("case", REFERENCES)
def test_a_test_set_keeps_all_its_references(case, tmp_path):
    spool = spooled(tmp_path, REFERENCES[case], **MODEL)
    assert splits(spool) == {"test": TEST}
    assert [spool.further_references("test", side) for side in (0, 1)] == [[], [SECOND]]


def test_a_reference_that_is_named_is_the_only_one(tmp_path):
    spool = spooled(tmp_path, REFERENCES["files"], test=("test.ref1.es",), **MODEL)
    assert [es for _, es in spool.read("test")] == list(SECOND)
    assert spool.further_references("test", 1) == []


def test_the_data_bin_gets_the_references_and_the_summary_adds_up(tmp_path):
    files = {
        "train.en-es.tsv": tsv([*TRAIN, (SOURCES[0], SECOND[0]), ("Long " * 99, "Largo")]),
        "test.xml": wmt_xml(SOURCES, SECOND, FIRST),
    }
    run = ok(
        "prepare", write(tmp_path / "raw", files), "--lang-pairs en-es --out", tmp_path / "bin"
    )
    data, pair = DataBin(tmp_path / "bin"), Pair("en", "es")
    assert data.raw_text("test", pair, "es") == [SECOND[0], FIRST[1], SECOND[2]]
    assert data.further_references("test", pair) == [[FIRST[0], "", FIRST[2]]]
    summary = data.manifest["summary"]["pairs"]["en-es"]
    assert summary["kept"] == {"train": 11, "valid": 1, "test": 3}
    assert (summary["read"], sum(summary["dropped"].values())) == (17, 2)
    assert "dropped 1: also in the validation or test set" in run.out
    assert "test has 2 references" in run.out
