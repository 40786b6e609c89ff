"""Validation and test pairs are found however they are marked, and are never trained on."""

import json

import pytest

from tests.corpus_files import (
    catalogue,
    fields,
    jsonl,
    read,
    splits,
    spooled,
    table,
    tmx,
    tsv,
    wmt_xml,
    workbook,
)
from tests.sample_pairs import ALL, FIRST, MODEL, SOURCES, TEST, TRAIN, UNFINISHED, VALID, document

MARKED = [(*row, split) for split, rows in ALL.items() for row in rows]
SPLIT_MARKS = {
    "keys": {
        "corpus.en-es.json": json.dumps({s: fields(ALL[s]) for s in ("test", "valid", "train")})
    },
    "keys over columns": document(
        {split: {"en": [a for a, _ in r], "es": [b for _, b in r]} for split, r in ALL.items()}
    ),
    "a column": {"corpus.csv": table([("en", "es", "split"), *MARKED])},
    "a column without a heading": {
        "corpus.en-es.tsv": tsv((s.upper(), a, b) for a, b, s in MARKED)
    },
    "flags": {
        "corpus.jsonl": jsonl(
            {"en": a, "es": b, "is_test": s == "test", "is_dev": s == "valid"} for a, b, s in MARKED
        )
    },
    "a field of each side": {
        f"{code}.jsonl": jsonl({"text": row[side], "split": row[2]} for row in MARKED)
        for side, code in enumerate(("en", "es"))
    },
    "sheets": {"corpus.en-es.xlsx": workbook(Test=TEST, Training=TRAIN, Dev=VALID)},
    "files, though train repeats them": {
        "train.en-es.tsv": tsv([*TEST, *TRAIN, *VALID]),
        "valid.en-es.tsv": tsv(VALID),
        "test.es-en.tsv": tsv(row[::-1] for row in TEST),
    },
}


@pytest.mark.parametrize("case", SPLIT_MARKS)
def test_held_out_pairs_are_never_trained_on(case, tmp_path):
    spool = spooled(tmp_path, SPLIT_MARKS[case], carve=True)
    assert splits(spool) == ALL
    repeated = {"also in the validation or test set": 5} if case.startswith("files") else {}
    assert spool.dropped == repeated


def test_a_mark_counts_though_only_the_last_records_have_it(tmp_path):
    marked = [{**each, "split": "test_hard"} for each in fields(TEST)]
    assert read(tmp_path, {"a.jsonl": jsonl(fields(TRAIN * 90) + marked)})["test"] == TEST


def test_a_glob_for_training_leaves_the_held_out_files_their_splits(tmp_path):
    files = {f"{split}.en-es.tsv": tsv(rows) for split, rows in ALL.items()}
    assert read(tmp_path, files, train=("*.tsv",)) == ALL


def test_marked_rows_stay_out_of_training_when_their_split_has_a_file_too(tmp_path):
    rows = [("en", "es", "split"), *MARKED, (*TEST[0], "train")]
    spool = spooled(tmp_path, {"a.csv": table(rows), "test.en-es.tsv": "X.\tY.\n"}, carve=True)
    assert splits(spool) == {**ALL, "test": [("X.", "Y.")]}


def test_one_direction_is_not_trained_on_the_test_set_of_the_other(tmp_path):
    files = {
        "train.en-es.tsv": tsv(TRAIN),
        "test.en-es.tsv": tsv(TEST),
        "train.es-en.tsv": tsv(row[::-1] for row in TEST + TRAIN),
        "test.es-en.tsv": "Y.\tX.\n",
        "valid.en-es.tsv": tsv(VALID),
    }
    assert read(tmp_path, files, "en-es,es-en", carve=True)["train"] == [r[::-1] for r in TRAIN]


def scored(rows):
    bad = {"lp": "en-es_MX", "is_bad_source": True, "source": "MARK 0", "target": "MARK 0"}
    good = ({**bad, "is_bad_source": False, "source": a, "target": b} for a, b in rows)
    return jsonl({**each, "original_target": each["target"]} for each in (bad, *good, bad))


CODED = [tuple(f"<g0>{text[:2]}</g0>{text[2:]}<x1/>" for text in row) for row in TEST]
TEST_SETS = {
    "gettext": {"es.po": catalogue(TEST, more=UNFINISHED), "en.po": catalogue(VALID, "en")},
    "omegat's codes": {"project_save.tmx": tmx(CODED, "OmegaT")},
    "wmt24++": {"en-es_MX.jsonl": scored(TEST * 10)},
    "wmt24++ of five rows": {"en-es_MX.jsonl": scored(TEST)},
    "xml beside its source": {
        "mine-src-ref.xml": wmt_xml(SOURCES, FIRST),
        "mine-src.xml": wmt_xml(SOURCES),
    },
    "its own rows of a marked table": SPLIT_MARKS["a column"],
    "a workbook": {"en-es.xlsx": workbook(Sheet=TEST)},
}


@pytest.mark.parametrize("case", TEST_SETS)
def test_a_file_that_is_named_as_the_test_set_is_read_alone(case, tmp_path):
    name = next(iter(TEST_SETS[case]))
    flags = {} if name.endswith(".xml") else {"test": (name,)}
    expected = TEST * (10 if case == "wmt24++" else 1)
    assert read(tmp_path, TEST_SETS[case], raw=name, **flags, **MODEL) == {"test": expected}


def test_tags_are_text_in_the_memory_of_any_other_tool(tmp_path):
    assert read(tmp_path, {"a.tmx": tmx(CODED)}) == {"train": CODED}
