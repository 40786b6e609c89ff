import csv
import gzip
import io
import json
import lzma
import shutil
import tarfile
import unicodedata
import zipfile
from collections import Counter

import pytest
from fairseq.data import Dictionary, data_utils

from fairseq_ext import UserError
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.corpus.vocabulary.training import fair_sample
from fairseq_ext.text.languages import Pair
from tests import toy
from tests.commands import ext, ok

PAIRS = [
    ("It is late.", "Es tarde."),
    ('He wrote "yes".', 'Él escribió "sí".'),
    ('"Stop, thief.', '"Alto, ladrón.'),
    ("NaN", "null"),
    ("Tea & milk > water; truly.", "Té y leche > agua; de verdad."),
    ("=SUM(A1)", "<unk> añade </s>"),
]
EN, ES = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in (0, 1))
TSV = "".join(f"{en}\t{es}\n" for en, es in PAIRS)


def spreadsheet(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def sides(en=EN, es=ES, stem="train.en-es"):
    return {f"{stem}.en": en, f"{stem}.es": es}


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def prepare(tmp_path, files, *flags, pairs="en-es"):
    raw = write(tmp_path / "raw", files)
    return ext("prepare", raw, "--lang-pairs", pairs, "--out", tmp_path / "bin", *flags)


def stored(folder, splits=("train", "valid", "test"), pair="en-es"):
    """The sentence pairs, read back from the binary files by fairseq."""
    found = []
    for split in splits:
        columns = []
        for language in pair.split("-"):
            words = Dictionary.load(str(folder / f"dict.{language}.txt"))
            rows = data_utils.load_indexed_dataset(str(folder / f"{split}.{pair}.{language}"))
            columns.append([words.string(rows[i], "sentencepiece") for i in range(len(rows))])
        found += zip(*columns, strict=True)
    return sorted(found)


FORMS = {
    "clean": sides(),
    "bare languages": sides(stem="train"),
    "other direction": sides(stem="train.es-en"),
    "upper case": {"Train.EN": EN, "Train.ES": ES},
    "windows": sides(*("\ufeff" + text.replace("\n", "\r\n").rstrip() for text in (EN, ES))),
    "classic mac": sides(EN.replace("\n", "\r"), ES.replace("\n", "\r")),
    "decomposed": sides(es=unicodedata.normalize("NFD", ES)),
    "utf-16": sides(EN.encode("utf-16"), b"\xfe\xff" + ES.encode("utf-16-be")),
    "stray breaks": sides(
        EN.replace("is late", "is\rlate").replace("& milk", "&\u2028milk"),
        ES.replace("Él e", "Él\x85e").replace("y leche", "y\tleche"),
    ),
    "blank on one side": sides(f"\nAlone.\n{EN}", f"Sola.\n \n{ES}"),
    "blank lines at one end": sides(EN + "\n\n"),
    "compressed": {
        "train.en.gz": gzip.compress(EN.encode()),
        "train.es.xz": lzma.compress(ES.encode()),
    },
    "tsv": {"train.en-es.tsv": TSV},
    "tsv of the other direction": {"train.es-en.tsv": "".join(f"{b}\t{a}\n" for a, b in PAIRS)},
    "tsv with credits": {"train.en-es.tsv.gz": gzip.compress(TSV.replace("\n", "\tCC\n").encode())},
    "header swapped": {
        "train.en-es.tsv": "ES\tEN\n" + "".join(f"{b}\t{a}\n\t\n\n" for a, b in PAIRS)
    },
    "title, ids and names": {
        "train.en-es.tsv": "My corpus\n\nid\tSpanish\tEnglish\n"
        + "".join(f"7\t{es}\t{en}\n" for en, es in PAIRS)
    },
    "header of roles": {"train.en-es.tsv": f"source\ttarget\n{TSV}"},
    "excel unicode text": {
        "train.en-es.txt": spreadsheet([("en", "es"), *PAIRS], delimiter="\t").encode("utf-16")
    },
    "excel cell of two lines": {
        "train.en-es.txt": spreadsheet([("It is\nlate.", "Es tarde."), *PAIRS[1:]], delimiter="\t")
    },
    "csv": {"train.en-es.csv": spreadsheet(PAIRS)},
    "csv with semicolons": {"train.en-es.csv": "sep=;\n" + spreadsheet(PAIRS, delimiter=";")},
    "csv all quoted": {"train.en-es.csv": spreadsheet(PAIRS, delimiter=";", quoting=csv.QUOTE_ALL)},
    "triple bar": {"train.en-es.txt": TSV.replace("\t", " ||| ")},
    "manythings": {
        "spa-eng.zip": zipped({"spa.txt": TSV.replace("\n", "\tCC-BY\n"), "_about.txt": ""})
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pairs(form, tmp_path):
    assert prepare(tmp_path, FORMS[form]).error is None
    assert stored(tmp_path / "bin") == sorted(PAIRS)


def test_a_quotation_in_a_plain_table_keeps_its_quotes(tmp_path):
    pairs = [('"Go, now!"', '"¡Vete, ya!"'), ('"Wait', "Espera"), ('done"', "hecho"), *PAIRS[:1]]
    prepare(tmp_path, {"train.en-es.tsv": "".join(f"{en}\t{es}\n" for en, es in pairs)})
    assert stored(tmp_path / "bin") == sorted(pairs)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_raw_may_be_an_archive(kind, tmp_path):
    write(tmp_path / "corpus", sides())
    archive = shutil.make_archive(tmp_path / "archive", kind, tmp_path, "corpus")
    ok("prepare", archive, "--lang-pairs en-es --out", tmp_path / "bin")
    assert stored(tmp_path / "bin") == sorted(PAIRS)


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../../escaped"), io.BytesIO())
    run = ext("prepare", tmp_path / "a.tar", "--lang-pairs en-es --out", tmp_path / "bin")
    assert "leaves the archive's folder" in run.error
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar"]


def test_encoding_applies_only_to_files_that_are_not_utf8(tmp_path):
    files = sides(EN.replace("late", "lâte"), ES.encode("latin-1"))
    assert prepare(tmp_path, files, "--encoding latin-1").error is None
    assert stored(tmp_path / "bin") == sorted([("It is lâte.", "Es tarde."), *PAIRS[1:]])


@pytest.mark.parametrize(
    ("files", "flags", "named"),
    [
        (sides(es=ES[10:]), "", ["train.en-es.en has 6", "train.en-es.es has 5"]),
        (sides(es=ES.encode("latin-1")), "", ["train.en-es.es, line 2", "--encoding"]),
        (sides(es=ES.encode("utf-16-le")), "", ["line 1", "--encoding utf-16-le"]),
        ({"train.en-es.tsv": TSV.replace("NaN\t", "NaN ")}, "", ["train.en-es.tsv, line 4"]),
        ({"train.en-es.csv": "a,b\nYes, sir,Sí\n"}, "", ["train.en-es.csv, line 2", "quotes"]),
        ({"train.en-es.csv": 'a,b\n"c,d\ne,f\n'}, "", ["train.en-es.csv, line 2"]),
        ({"train.en-es.tsv.gz": gzip.compress(TSV.encode())[:40]}, "", ["tsv.gz is cut off"]),
        ({"spa-eng.zip": "<html>"}, "", ["spa-eng.zip is cut off, or is not"]),
        ({"train.en-es.en": EN}, "", ["train.en-es.en has no partner"]),
        ({"corpus.txt": TSV}, "", ["no training text for en-es", "corpus.txt"]),
        (sides() | {"train.en-es.tsv": TSV}, "", ["train.en-es.en and", "train.en-es.tsv"]),
        (sides("", ""), "", ["holds no sentences"]),
        (sides("Hi.\n", "Hola.\n"), "", ["too few distinct sentences"]),
        (sides(), "--vocab-size 10", ["--vocab-size 10 is below"]),
        (sides(), "--max-ratio 0 --encoding klingon", ["--max-ratio", "--encoding klingon"]),
    ],
)
def test_a_refusal_names_its_cause_and_harms_nothing(files, flags, named, tmp_path):
    prepare(tmp_path, sides())
    shutil.rmtree(tmp_path / "raw")
    error = prepare(tmp_path, files, flags).error
    assert [part for part in named if part not in error] == []
    assert stored(tmp_path / "bin") == sorted(PAIRS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bin", "raw"]


def test_only_a_data_bin_is_replaced_and_the_users_files_stay(tmp_path):
    write(tmp_path / "bin", {"notes.txt": "mine"})
    assert "choose another --out" in prepare(tmp_path, sides()).error
    (tmp_path / "bin").rename(tmp_path / "other")
    prepare(tmp_path, sides())
    write(tmp_path / "bin", {"notes.txt": "mine"})
    assert prepare(tmp_path, {}, pairs="es-en").error is None
    assert (tmp_path / "bin/notes.txt").read_text() == "mine"
    assert not list((tmp_path / "bin").glob("*en-es*"))


def test_filters_spare_the_test_set_and_the_summary_counts_them(tmp_path):
    en, es = EN + "\n" + "x " * 99 + "\nx\n", ES + "y\n" + "y " * 99 + "\n" + "y " * 30 + "\n"
    held_out = en.replace(".\n", "!\n").replace("N\n", "N!\n").replace("x", "z").replace(")", ")!")
    files = sides(en, es) | sides(held_out, es, "test") | sides(held_out, es, "dev")
    run = prepare(tmp_path, files, "--max-length 70")
    summary = json.loads((tmp_path / "bin/data-bin.json").read_text())["summary"]["pairs"]["en-es"]
    assert summary["kept"] == {"train": 6, "valid": 8, "test": 9}
    for line in ("2: blank on a side", "1: longer than --max-length", "1: lengths differ"):
        assert f"en-es: dropped {line}" in run.out
    assert summary["read"] == 27
    expected = [line.strip() for line in held_out.splitlines()]
    assert toy.lines(tmp_path / "bin/raw/test.en-es.en") == expected


def test_carved_splits_share_no_sentence_in_any_pair(tmp_path):
    files = {
        "train.en-es.tsv": "".join(f"e{i // 2}\ts{i // 3}\n" for i in range(600)),
        "train.de-en.tsv": "".join(f"d{i}\te{i}\n" for i in range(100, 500)),
    }
    prepare(tmp_path, files, pairs="en-es,de-en")
    sentences = [
        {s for p in ("en-es", "de-en") for row in stored(tmp_path / "bin", [split], p) for s in row}
        for split in ("train", "valid", "test")
    ]
    assert len(set.union(*sentences)) == sum(map(len, sentences))
    assert len(stored(tmp_path / "bin", ["test"])) == 30


def test_one_set_of_files_serves_both_directions(tmp_path):
    prepare(tmp_path, sides(), pairs="en-es,es-en")
    assert json.loads((tmp_path / "bin/data-bin.json").read_text())["pairs"] == ["en-es", "es-en"]
    assert not list((tmp_path / "bin").glob("*es-en*"))


@pytest.mark.parametrize("pairs", ["en-pt-br", "en-pt_br"])
def test_a_regional_code_loses_its_hyphen(pairs, tmp_path):
    prepare(tmp_path, {"train.en-pt-BR.en": EN, "train.en-pt-BR.pt-BR": ES}, pairs=pairs)
    assert stored(tmp_path / "bin", pair="en-pt_br") == sorted(PAIRS)


def test_pairs_with_regions_and_scripts():
    assert Pair.parse("fr-ca-en") == ("fr_ca", "en")
    assert Pair.parse("zh-Hans-pt-br") == ("zh_Hans", "pt_br")
    for wrong in ("en", "en-", "en-xx-yy", "en-../es"):
        with pytest.raises(UserError):
            Pair.parse(wrong)


@pytest.mark.parametrize(("temperature", "expected"), [(1, (900, 100)), (2, (750, 250))])
def test_a_small_language_gets_a_fair_share_of_the_subwords(temperature, expected, tmp_path):
    spools = [Spool(Pair("en", "es"), tmp_path), Spool(Pair("de", "nl"), tmp_path)]
    for spool, size in zip(spools, (900, 100), strict=True):
        spool.write("train", [spool.pair] * size)
        spool.write("test", [("unseen", "ß")])
    sample = Counter(fair_sample(spools, PrepareOptions(subword_temperature=temperature)))
    assert (sample["es"], sample["nl"]) == expected
    assert (sample["unseen"], sample["ß"]) == (0, 1)
