"""What was written is read back, and any bytes give pairs or a `UserError`."""

import gzip
import json
import lzma
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ext import UserError
from fairseq_ext.text.lines import clean
from tests import corpus_files as files

PIECES = [*"word niño e\u0301 日本 😀 \" ' , ; | <b> & &amp; = \\ # None".split(), "\u2028", "\x85"]
LETTERS = st.text(st.characters(categories=["L", "M", "N", "P", "S"], exclude_characters="|"))
MIDDLES = st.lists(st.sampled_from(PIECES) | LETTERS, max_size=6).map(" ".join)
ROWS = st.lists(
    st.tuples(MIDDLES.map("a {} end".format), MIDDLES.map("b {} end".format)),
    min_size=3,
    max_size=8,
)


def column(rows, side):
    return [row[side] for row in rows]


def headed(rows):
    return [("es", "en"), *(row[::-1] for row in rows)]


def sides(rows, suffix, write):
    return {f"{code}{suffix}": write(column(rows, n)) for n, code in enumerate(("en", "es"))}


FORMATS = {
    "sides": lambda rows: sides(rows, "", lambda texts: files.tsv(zip(texts))),
    "tsv": lambda rows: {"tsv": files.tsv(rows)},
    "bars": lambda rows: {"txt": files.tsv(rows).replace("\t", " ||| ")},
    "csv": lambda rows: {"csv": files.table(rows)},
    "semicolons": lambda rows: {"csv": files.table(rows, delimiter=";")},
    "spreadsheet's text": lambda rows: {"txt": files.table(headed(rows), delimiter="\t")},
    "json lines": lambda rows: {"jsonl": files.jsonl(files.fields(rows))},
    "json": lambda rows: {"json": json.dumps(files.fields(rows), indent=1, ensure_ascii=False)},
    "json columns": lambda rows: {
        "json": json.dumps({"es": column(rows, 1), "en": column(rows, 0)})
    },
    "json sides": lambda rows: sides(
        rows, ".jsonl", lambda texts: files.jsonl({"id": n, "text": t} for n, t in enumerate(texts))
    ),
    "tmx": lambda rows: {"tmx": files.tmx(rows)},
    "xliff 1.2": lambda rows: {"xlf": files.xliff_1(rows)},
    "xliff 2": lambda rows: {"xlf": files.xliff_2(rows)},
    "wmt": lambda rows: {"xml": files.wmt_xml(column(rows, 0), column(rows, 1))},
    "gettext": lambda rows: {"po": files.catalogue(rows)},
    "workbook": lambda rows: {"xlsx": files.workbook(Sheet=headed(rows))},
}
COMPRESSIONS = {"": bytes, ".gz": gzip.compress, ".xz": lambda data: lzma.compress(data, preset=0)}


@st.composite
def saved(draw, form, rows, compressions=tuple(COMPRESSIONS)):
    """The files of a format, with any line ends, encoding and compression."""
    contents = {}
    for suffix, content in FORMATS[form](rows).items():
        if isinstance(content, str):
            end = draw(st.sampled_from(["\n", "\r\n"]))
            text = content.replace("\r\n", "\n").rstrip("\n").replace("\n", end)
            encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
            content = (text + end * draw(st.integers(0, 2))).encode(encoding)
        packing = draw(st.sampled_from(compressions))
        contents[f"train.en-es.{suffix}{packing}"] = COMPRESSIONS[packing](content)
    return contents


def read(contents):
    with tempfile.TemporaryDirectory() as folder:
        return files.read(Path(folder), contents)


@pytest.mark.parametrize("form", FORMATS)
@given(rows=ROWS, data=st.data())
def test_pairs_come_back_however_they_were_saved(form, rows, data):
    assert read(data.draw(saved(form, rows))) == {"train": [tuple(map(clean, r)) for r in rows]}


@pytest.mark.parametrize("form", FORMATS)
@given(data=st.data(), noise=st.binary(max_size=20) | st.text('[]{}<>",:\t\n\\0').map(str.encode))
def test_any_bytes_give_whole_pairs_or_an_error_that_names_the_file(form, data, noise):
    rows = [(f"Cat {n}, eat.", f'El "gato" {n}.') for n in range(3)]
    contents = data.draw(saved(form, rows, ("", "", ".gz")))
    name = data.draw(st.sampled_from(sorted(contents)))
    whole = contents[name]
    start, end = sorted(len(whole) * data.draw(st.integers(0, 999)) // 999 for _ in range(2))
    kept = (whole[:start], whole[start:]), (whole[:start], whole[end:]), (b"", b"")
    contents[name] = noise.join(data.draw(st.sampled_from(kept)))
    try:
        assert all(len(row) == 2 and all(row) for row in read(contents)["train"])
    except UserError as error:
        assert "train.en-es." in str(error)


KEYS = st.sampled_from("en es id text data train test columns translation language split 0".split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS | st.just("A sentence."),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=15,
)


@pytest.mark.parametrize("names", [["en-es.json"], ["en.json", "es.json"]])
@given(values=st.lists(VALUES, min_size=1, max_size=2))
def test_json_of_any_shape_gives_whole_pairs_or_an_error(names, values):
    try:
        found = read({f"train.{name}": files.jsonl(values) for name in names})
        assert all(len(row) == 2 and all(row) for row in found["train"])
    except UserError as error:
        assert "raw" in str(error)
