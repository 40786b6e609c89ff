"""Corpora in the shapes in which they are published."""

import bz2
import gzip
import io
import json
from html import escape

import pyarrow
import pyarrow.parquet
import pytest

from fairseq_ext import UserError
from tests import corpora, toy
from tests.commands import ext, ok
from tests.corpus_files import jsonl, read, write
from tests.test_prepare import spreadsheet, zipped

TRAIN = [(f'Cat {n} says "R&D" < work.', f"El gato {n} dice, sí; señor.") for n in range(12)]
VALID = [(f"Dog {n} sleeps.", f"El perro {n} duerme.") for n in range(3)]
TEST = [(f"Bird {n} <sings> & flies.", f"El ave {n} canta &c y vuela.") for n in range(4)]
WRONG = [(f"Other {n}.", f"Andere {n}.") for n in range(4)]
ONLY_TRAIN, WITH_TEST = {"train": TRAIN}, {"train": TRAIN, "test": TEST}
ALL = {**WITH_TEST, "valid": VALID}


def lines(rows, form):
    """`form` may hold the row's number ``n``, and its sides ``en`` and ``es``."""
    return "".join(form.format(n=n, en=en, es=es) + "\n" for n, (en, es) in enumerate(rows))


def sides(pattern, rows, codes=("en", "es")):
    return {pattern.format(c): lines(rows, f) for c, f in zip(codes, ("{en}", "{es}"), strict=True)}


def nested(rows, other="es"):
    return [{"id": n, "translation": {other: b, "en": a}} for n, (a, b) in enumerate(rows)]


def parquet(records):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content)
    return content.getvalue()


def arrow(records):
    content, table = io.BytesIO(), pyarrow.Table.from_pylist(records)
    with pyarrow.ipc.new_stream(content, table.schema) as writer:
        writer.write_table(table)
    return content.getvalue()


def tmx(rows, codes=("en-GB", "ES-es"), extra=""):
    def variant(code, text):
        marked = escape(text).replace("gato", '<bpt i="1">&lt;b></bpt><hi>gato</hi><ept>x</ept>')
        return f'<tuv xml:lang="{code}"><note>no</note><seg>{marked}</seg></tuv>'

    units = (f"<tu>{extra}{variant(codes[1], b)}{variant(codes[0], a)}</tu>\n" for a, b in rows)
    return f"<tmx><header/><body>{''.join(units)}<tu>{variant('de', 'x')}</tu></body></tmx>"


def sgml(side, *references, step=1):
    documents = (
        f'<DOC sysid="{name}" docid="d{n}">\n<p>\n<seg id=1>{row[side]}</seg>\n</p>\n</DOC>\n'
        for name, rows in enumerate(references)
        for n, row in list(enumerate(rows))[::step]
    )
    return f'<refset setid="x">\n{"".join(documents)}</refset>\n'


def wmt_xml():
    def version(tag, attributes, rows, side):
        segments = (f'<seg id="{n}">{escape(row[side])}</seg>' for n, row in enumerate(rows))
        return f"<{tag} {attributes}><p>{''.join(segments)}</p></{tag}>"

    return (
        '<dataset><collection><doc id="a">'
        + version("src", 'lang="en"', TEST, 0)
        + version("hyp", 'lang="es"', WRONG, 1)
        + version("ref", 'lang="es" translator="B"', WRONG, 1)
        + version("ref", 'lang="es" translator="A"', TEST, 1)
        + f'</doc><doc id="suite">{version("src", "lang=" + repr("en"), WRONG, 0)}</doc>'
        + "</collection></dataset>"
    )


PLAIN, TSV = sides("train.{}", TRAIN), lines(TRAIN, "{en}\t{es}")
FLORES = ("eng_Latn", "spa_Latn")
OPUS = sides("Books.en-es.{}", TRAIN) | {"Books.en-es.xml": "<cesAlign/>", "README": "a\tb"}

TRAINING_TEXTS = {
    "opus": {"en-es.txt.zip": zipped(OPUS | {"Books.en-es.ids": lines(TRAIN, "a/{n}\tb/{n}")})},
    "europarl": sides("europarl-v7.es-en.{}", TRAIN)
    | sides("europarl-v7.de-en.{}", WRONG, ("en", "de")),
    "europarl markup": sides("ep.{}", [("<CHAPTER ID=1>",) * 2, *TRAIN, ("<P>", "<P>")]),
    "europarl table": {"europarl-v10.es-en.tsv": lines(TRAIN, "{es}\t{en}\tep-00\t{n}\tMr {n} X")},
    "news commentary": {"news-commentary-v18.en-es.tsv.gz": gzip.compress(f"{TSV}\t\n".encode())},
    "paracrawl": {"en-es.txt.bz2": bz2.compress(TSV.encode())},
    "bicleaner": {"en-es.classified": lines(TRAIN, "http://a/{n}\thttp://b\t{en}\t{es}\t0.{n}")},
    "wikimatrix": {"WikiMatrix.en-es.tsv": lines(TRAIN, "1.0{n}\t{en}\t{es}")},
    "nllb": {"eng_Latn-spa_Latn.gz": gzip.compress(TSV.encode())},
    "tatoeba export": {
        "Sentence pairs in Spanish-English - 2026-01-01.tsv": lines(TRAIN, "{n}\t{es}\t7{n}\t{en}")
    },
    "a language on each row": {
        "pairs.tsv": lines(TRAIN[:6], "eng\tspa\t{en}\t{es}")
        + lines(WRONG, "eng\tdeu\t{en}\t{es}")
        + lines(TRAIN[6:], "spa\teng\t{es}\t{en}")
    },
    "ids and labels": {"train.en-es.tsv": lines(TRAIN, "doc_{n}\tnews\t{en}\t{es}")},
    "unknown header": {"train.en-es.tsv": "No\tFoo\tBar\n" + lines(TRAIN, "{n}\t{en}\t{es}")},
    "numbered headings": {"train.en-es.tsv": f"sentence1\tsentence2\n{TSV}"},
    "pandas": {"train.en-es.csv": spreadsheet([("", 0, 1), *((7, *row) for row in TRAIN)])},
    "pandas under a title": {
        "train.en-es.csv": "My corpus,,\n" + spreadsheet([("", 0, 1), *((7, *r) for r in TRAIN)])
    },
    "a tab in a spreadsheet's cell": {
        "train.en-es.txt": spreadsheet(TRAIN, delimiter="\t").replace("Cat 3", "Cat\t3")
    },
    "pandas without index": {"train.en-es.csv": spreadsheet([(0, 1), *TRAIN])},
    "kaggle": {"data.csv": spreadsheet([("English words/sentences", "spanish_text"), *TRAIN])},
    "spanish header": {"a.tsv": "Español\tInglés\n" + lines(TRAIN, "{es}\t{en}")},
    "source as provenance": {
        "train.en-es.tsv": "source\ttext\ttranslation\n" + lines(TRAIN, "web\t{en}\t{es}")
    },
    "joined files": {"a.tsv": "".join("en\tes\n" + lines([r], "{en}\t{es}") for r in TRAIN)},
    "folders of languages": sides("{}/corpus.txt", TRAIN),
    "tmx": {"memory.tmx": tmx(TRAIN).encode("utf-16"), "other.tmx": tmx(WRONG, ("en", "de"))},
    "flat json lines": {"a.json": jsonl({"es": b, "en": a, "score": 0.5} for a, b in TRAIN)},
    "json list": {"a.json": json.dumps(nested(TRAIN), indent=2)},
    "json under a key": {"a.json": json.dumps({"tags": ["x"], "data": nested(TRAIN)})},
    "json of lists": {"a.en-es.json": json.dumps(TRAIN)},
    "variable languages": {
        "a.jsonl": jsonl({"t": {"language": ["en", "es"], "translation": r}} for r in TRAIN)
    },
    "shards": {
        "data/train-00000-of-00002-0123456789abcdef.parquet": parquet(nested(TRAIN[:5])),
        "data/train-00001-of-00002-fedcba9876543210.parquet": parquet(nested(TRAIN[5:])),
    },
    "saved to disk": {
        "train/data-00000-of-00001.arrow": arrow(nested(TRAIN)),
        "train/state.json": "{}",
    },
    "stray folders": PLAIN | sides("old/test.{}", WRONG) | sides(".cache/dev/dev.{}", WRONG),
}
TEST_SETS = {
    "sgml": {"newstest2013-src.en.sgm": sgml(0, TEST), "newstest2013-ref.es.sgm": sgml(1, TEST)},
    "sgml of both directions, in another order, with two references": {
        "newstest-enes-src.en.sgm": sgml(0, TEST),
        "newstest-enes-ref.es.sgm": sgml(1, TEST, WRONG, step=-1),
        "newstest-esen-src.es.sgm": sgml(1, WRONG),
        "newstest-esen-ref.en.sgm": sgml(0, WRONG),
    },
    "xml": {"wmttest2024.en-es.all.xml": wmt_xml()},
    "plain references": {
        "generaltest2022.en-es.src.en": lines(TEST, "{en}"),
        "generaltest2022.en-es.ref.A.es": lines(TEST, "{es}"),
        "generaltest2022.en-es.ref.B.es": lines(WRONG, "{es}"),
    },
}
SPLIT_CORPORA = {
    "validation": PLAIN | sides("validation.{}", VALID) | sides("test.{}", TEST),
    "flores": PLAIN
    | sides("dev/{}.dev", VALID, FLORES)
    | sides("devtest/{}.devtest", TEST, FLORES)
    | {"dev/deu_Latn.dev": "x", "metadata_dev.tsv": "URL\ttopic\na\tb\n"},
    "flores plus": PLAIN
    | {
        f"{name}/{code}.jsonl": jsonl({"id": 1, "text": row[side]} for row in rows)
        for name, rows in (("dev", VALID), ("devtest", TEST))
        for side, code in enumerate(FLORES)
    },
    "opennmt": sides("{}-train.txt", TRAIN, ("src", "tgt"))
    | sides("{}-val.txt", VALID, ("src", "tgt"))
    | sides("{}-test.txt", TEST, ("src", "tgt")),
    "tatoeba challenge": {
        name: text
        for split, rows in ALL.items()
        for name, text in sides(f"spa-eng/{split}.{{}}", rows, ("trg", "src")).items()
    },
    "a folder a pair": {
        f"{folder}/{split}-00000-of-00001.parquet": parquet(nested(text, other))
        for split, rows in ALL.items()
        for folder, text, other in (("en-es", rows, "es"), ("de-en", WRONG, "de"))
    },
    "iwslt17": sides("train.tags.en-es.{}", [("<url>http://x</url>",) * 2, *TRAIN])
    | {
        f"IWSLT17.TED.{name}2010.en-es.{code}.xml": sgml(side, rows)
        for name, rows in (("dev", VALID), ("tst", TEST))
        for side, code in enumerate(("en", "es"))
    },
}
SHAPES = {
    **{name: (files, ONLY_TRAIN) for name, files in TRAINING_TEXTS.items()},
    **{name: (PLAIN | files, WITH_TEST) for name, files in TEST_SETS.items()},
    **{name: (files, ALL) for name, files in SPLIT_CORPORA.items()},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_its_pairs(shape, tmp_path):
    files, expected = SHAPES[shape]
    assert read(tmp_path, files) == expected


@pytest.mark.parametrize("shape", ["opus", "wikimatrix", "tmx", "kaggle", "europarl"])
def test_raw_may_be_one_file_and_the_pair_may_be_reversed(shape, tmp_path):
    files = TRAINING_TEXTS[shape]
    assert read(tmp_path, files, "es-en", next(iter(files))) == {"train": [r[::-1] for r in TRAIN]}


TWO_CORPORA = sides("a.en-es.{}", TRAIN[:4]) | {"b.en-es.tsv": lines(TRAIN[4:], "{en}\t{es}")}
THREE_TEXTS = {"train.en-es.tsv": lines(TRAIN, "{n}\tA title {n}.\t{en}\t{es}")}
UNNAMED = {"train.csv": spreadsheet([("id", "q", "r"), *((1, b, a) for a, b in TRAIN)])}
MEXICAN = '<tuv xml:lang="es-MX"><seg>x</seg></tuv>'


@pytest.mark.parametrize(
    ("files", "named", "options"),
    [
        (TWO_CORPORA, "a.en-es.en and b.en-es.tsv .* --train", {"train": ("a", "b.en-es.tsv")}),
        (TWO_CORPORA, "--train", {"train": ("*.en-es.*",)}),
        (THREE_TEXTS, "2: 'A title 0.'.* --columns", {"columns": "3,4"}),
        (UNNAMED, r"2 \(q\): 'El gato.* --columns", {"columns": "r,q"}),
        (UNNAMED, "which language is which", {"columns": "es=2,en=3"}),
        (sides("{}.txt", TRAIN, "ab"), "--train.* a.txt, b.txt", {"train": ("a.txt,b.txt",)}),
    ],
)
def test_what_is_ambiguous_is_refused_until_a_flag_settles_it(files, named, options, tmp_path):
    with pytest.raises(UserError, match=named):
        read(tmp_path, files)
    assert read(tmp_path / "again", files, **options) == ONLY_TRAIN


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"train.en-es.tsv": lines(TRAIN, "{n}\t{en}")}, "1 of its columns hold sentences"),
        ({"train.en-es.tsv": lines(TRAIN, "spam\t{en}")}, "1 of its columns hold sentences"),
        ({"train.en-es.tsv": f"en\tde\n{TSV}"}, "has no en-es: it holds de, en"),
        ({"train.jsonl": jsonl(nested(WRONG, "de"))}, "it holds translation.de"),
        ({"train.jsonl": jsonl(nested(TRAIN)) + "{"}, "line 13, is not valid JSON"),
        ({"train.jsonl": '{"en": "a\\ud83d", "es": "b"}'}, "broken character"),
        ({"train.json": json.dumps(nested(TRAIN))[:-9]}, "is not valid JSON"),
        ({"train.parquet": parquet(nested(TRAIN))[:-9]}, "is cut off"),
        ({"en-es.txt": TSV.replace("Cat 3", "Cat\0")}, "line 4, holds a NUL"),
        ({"en-es.txt.bz2": b"BZh9 no"}, "is cut off"),
        ({"en-es.tmx": tmx(TRAIN)[:-30]}, "not well-formed"),
        ({"en-es.tmx": tmx(TRAIN, extra=MEXICAN)}, "es-MX and ES-es; choose one"),
        (sides("train.{}", [("version https://git-lfs.github.com/spec/v1",) * 2]), "LFS"),
        (sides("train.{}-fr.fr", TRAIN), "no training text"),
        (sides("de-en/{}-train.txt", TRAIN, ("src", "tgt")), "no training text"),
        (PLAIN | {"t.en.sgm": sgml(0, TEST), "t.es.sgm": sgml(1, VALID)}, "has 4 segments"),
    ],
)
def test_what_is_not_the_pair_is_refused(files, named, tmp_path):
    with pytest.raises(UserError, match=named):
        read(tmp_path, files)


def test_commas_on_every_row_do_not_split_a_table_of_semicolons(tmp_path):
    rows = [(f"Yes, cat {n}", f"Sí, gato {n}") for n in range(3)]
    assert read(tmp_path, {"train.en-es.csv": spreadsheet(rows, delimiter=";")}) == {"train": rows}


@pytest.mark.parametrize("pair", ["pt_pt-pt_br", "fr-ca", "fr_ca-fr", "en-id", "src-tgt", "l1-l2"])
def test_codes_that_look_like_something_else(pair, tmp_path):
    files = sides(f"train.{pair}.{{}}", TRAIN, pair.split("-"))
    files[f"test.{pair}.tsv"] = lines(TEST, "{en}\t{es}")
    assert read(tmp_path, files, pair) == WITH_TEST


def test_files_without_languages_never_serve_two_pairs(tmp_path):
    with pytest.raises(UserError, match="no training text"):
        read(tmp_path, SPLIT_CORPORA["opennmt"], "en-es,en-de")


def test_among_several_test_sets_the_flag_chooses(tmp_path):
    raw = write(tmp_path / "raw", PLAIN | sides("test2013.{}", VALID) | sides("test2014.{}", TEST))
    flags = (raw, "--lang-pairs en-es --out", tmp_path / "bin")
    assert "choose with --test test2013.en" in ext("prepare", *flags).error
    outside = write(tmp_path / "elsewhere", sides("mine.{}", WRONG)) / "mine.en"
    out = ok("prepare", *flags, "--test test2014 --valid", outside).out
    assert toy.lines(tmp_path / "bin/raw/test.en-es.es") == [es for _, es in TEST]
    for first in (TRAIN[0], WRONG[0], TEST[0]):
        assert "starts with\n  en: {}\n  es: {}\n".format(*first) in out
    assert "Not used: test2013.en, test2013.es\n" in out
    assert "--test nothing matches no file" in ext("prepare", *flags, "--test nothing").error
    assert "numbers from 1" in ext("prepare", *flags, "--columns 0,1").error


@pytest.mark.parametrize(
    ("corpus", "make", "pairs"),
    [
        ("ted", corpora.ted, "az-en,en-pt_br"),
        ("ted", corpora.ted_pairs, "en-gl"),
        ("iwslt14", corpora.iwslt14, "de-en"),
        ("iwslt15", corpora.iwslt15, "en-vi"),
        ("multi30k", corpora.multi30k, "de-en"),
    ],
)
def test_a_public_corpus_is_prepared_as_if_it_were_extracted(corpus, make, pairs, raw, tmp_path):
    source = write(tmp_path / "source", files := make(raw))
    ok("extract", corpus, source, "--lang-pairs", pairs, "--out", tmp_path / "raw")
    ok("prepare", tmp_path / "raw", "--out", tmp_path / "two")
    given = source / next(iter(files)) if len(files) == 1 and "," in pairs else source
    assert corpus in ok("prepare", given, "--lang-pairs", pairs, "--out", tmp_path / "one").out
    one, two = (json.loads((tmp_path / n / "data-bin.json").read_text()) for n in ("one", "two"))
    assert (one["checksums"], one["options"]) == (two["checksums"], two["options"])
