"""Each record is kept or dropped for a reason, nothing is guessed, and no test pair is learned."""

import json
from pathlib import Path

import pytest

from fairseq_ext import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.text.languages import Pair
from tests import corpora
from tests.commands import ok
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
    write,
    xliff_1,
    xliff_2,
)

TRAIN = [(f"Cat {n} eats, slowly.", f"El gato {n} come, despacio.") for n in range(12)]
VALID = [(f"Dog {n} sleeps.", f"El perro {n} duerme.") for n in range(2)]
TEST = [(f"Bird {n} sings.", f"El ave {n} canta.") for n in range(3)]
ALL = {"train": TRAIN, "valid": VALID, "test": TEST}
EN, ES = zip(*TRAIN, strict=True)
SOURCES, FIRST = zip(*TEST, strict=True)
SECOND = ("Canta un pájaro.", "", "Trina un pájaro.")
MODEL = {"subword_model": Path("any")}  # with one, a corpus needs no training text


def lines(texts):
    return tsv(zip(texts))


def by_id(texts, start=0):
    return [{"id": n, "text": text} for n, text in enumerate(texts, start)]


def by_key(texts):
    return [(f"key{n}", text) for n, text in enumerate(texts)]


def by_row(values):
    return {str(n): value for n, value in enumerate(values)}


def document(content):
    return {"train.en-es.json": json.dumps(content)}


WHOLE = {
    "header in german": {
        "train.en-es.csv": table(
            [("Spanisch", "Englisch"), *zip(ES, EN, strict=True)], delimiter=";"
        )
    },
    "header in french": {
        "a.tsv": tsv([("Texte espagnol", "Texte anglais"), *zip(ES, EN, strict=True)])
    },
    "one side headed": {
        "train.en-es.tsv": tsv([("translation", "text"), *zip(ES, EN, strict=True)])
    },
    "catalogues by key": {
        "en.po": catalogue(by_key(EN), "en"),
        "es.po": catalogue(by_key(ES)[::-1]),
    },
    "catalogue beside its untranslated original": {
        "locale/en/app.po": catalogue([(en, "") for en in EN], "en"),
        "locale/es/app.po": catalogue(TRAIN),
        "locale/de/app.po": catalogue(TEST, "de"),
    },
    "catalogue in its declared charset": {
        "es.po": catalogue(
            TRAIN, r"es\nContent-Type: text/plain; charset=ISO-8859-1", "# sí"
        ).encode("latin-1")
    },
    "json messages by key": {
        "en.json": json.dumps({"menu": dict(by_key(EN))}, indent=2),
        "es.json": json.dumps({"menu": dict(by_key(ES)[::-1])}),
    },
    "sides by id": {"train.en.jsonl": jsonl(by_id(EN)), "train.es.jsonl": jsonl(by_id(ES)[::-1])},
    "json under a plain name": {"train.en": jsonl(by_id(EN)), "train.es": jsonl(by_id(ES))},
    "numbered lines": {"train.en": tsv(enumerate(EN)), "train.es": tsv([*enumerate(ES)][::-1])},
    "lists of sentences": {
        "train.en-es.jsonl": jsonl({"en": EN[n : n + 3], "es": ES[n : n + 3]} for n in (0, 3, 6, 9))
    },
    "documents of segments": {
        "train.jsonl": jsonl({"segments": fields(TRAIN[n : n + 6])} for n in (0, 6))
    },
    "pandas columns": document({"en": by_row(EN), "es": by_row(ES)}),
    "pandas index": document(by_row(fields(TRAIN))),
    "pandas split": document({"columns": ["es", "en"], "data": [row[::-1] for row in TRAIN]}),
    "a list a language": document({"name": "mine", "es": ES, "en": EN}),
    "xliff 1.2": {"app.en-es.xlf": xliff_1(TRAIN)},
    "xliff 2": {"app.xliff": xliff_2(TRAIN)},
    "xliff as xml": {"train.xml": xliff_2(TRAIN)},
    "xliff named for its target": {
        "messages.es.xlf": xliff_1(TRAIN, languages='source-language="en"')
    },
    "workbook": {
        "a.xlsx": workbook(Sheet=[("Mine",), (), ("es", "en"), *zip(ES, EN, strict=True)]),
        "~$a.xlsx": "Excel's lock",
    },
}


@pytest.mark.parametrize("case", WHOLE)
def test_each_form_gives_all_its_pairs(case, tmp_path):
    spool = spooled(tmp_path, WHOLE[case])
    assert (splits(spool), spool.dropped) == ({"train": TRAIN}, {})


GERMAN_UNIT = '<tu><tuv xml:lang="en"><seg>a</seg></tuv><tuv xml:lang="de"><seg>b</seg></tuv></tu>'
UNFINISHED = """
#, fuzzy
msgid "Guessed."
msgstr "Adivinado."

msgid "Empty."
msgstr ""

#~ msgid "Old."
#~ msgstr "Viejo."
"""
UNFINISHED_UNITS = (
    "<trans-unit><source>a</source><alt-trans><target>b</target></alt-trans></trans-unit>"
    '<trans-unit><source>a</source><target state="new">a</target></trans-unit>'
    '<group translate="no"><trans-unit><source>a</source><target>a</target></trans-unit></group>'
)
LOSSY = {
    "tab in a cell": (
        {"train.en-es.tsv": tsv([("The", "cat eats.", "El gato come."), *TRAIN])},
        {"more cells": 1},
    ),
    "spreadsheet errors": (
        {"train.en-es.csv": table([("en", "es"), ("A.", "#N/A"), ("#¡VALOR!", "B."), *TRAIN])},
        {"a spreadsheet's error": 2},
    ),
    "joined tables": (
        {"a.tsv": tsv([("en", "es"), *TRAIN, ("en", "es"), ("A.", "__NULL__"), ("B.", "")])},
        {"repeats the header": 1, "not translated": 1, "blank": 1},
    ),
    "rows of other pairs": (
        {"a.tsv": tsv([*(("en", "es", *row) for row in TRAIN), ("en", "de", "Yes.", "Ja.")])},
        {"lacks a language": 1},
    ),
    "tmx": ({"a.tmx": tmx(TRAIN, more=GERMAN_UNIT * 2)}, {"lacks a language": 2}),
    "gettext": (
        {"es.po": catalogue(TRAIN, more=UNFINISHED)},
        {"marked as fuzzy": 1, "not translated": 1, "marked as obsolete": 1},
    ),
    "a message that one catalogue lacks": (
        {
            "en.po": catalogue([("key.new", "New."), *by_key(EN)], "en"),
            "es.po": catalogue(by_key(ES)),
        },
        {"lacks a language": 1},
    ),
    "xliff": (
        {"a.xlf": xliff_1(TRAIN, UNFINISHED_UNITS)},
        {"not translated": 2, "marked as not to be translated": 1},
    ),
    "unequal lists": (
        {"a.jsonl": jsonl([{"en": EN, "es": ES}, {"en": EN, "es": ES[1:]}])},
        {"lists of sentences that differ": 1},
    ),
    "a sheet of notes": (
        {
            "train.en-es.xlsx": workbook(
                Notes=[("Who made it?", "We did."), ("And when?", "Today.")],
                Text=[("English", "Spanish"), *TRAIN, ("Alone.",), ("Lost.", "#REF!")],
            )
        },
        {"on the sheet Notes": 2, "blank": 1, "a spreadsheet's error": 1},
    ),
}


@pytest.mark.parametrize("case", LOSSY)
def test_what_is_no_pair_is_dropped_for_a_named_reason(case, tmp_path):
    files, reasons = LOSSY[case]
    spool = spooled(tmp_path, files)
    assert splits(spool) == {"train": TRAIN}
    assert spool.read_count == len(TRAIN) + sum(reasons.values())
    for start, count in reasons.items():
        assert [n for reason, n in spool.dropped.items() if reason.startswith(start)] == [count]


def test_a_public_corpus_counts_what_its_protocol_drops(raw, tmp_path):
    assert spooled(tmp_path, corpora.ted(raw), "az-en").dropped == {"not translated": 3}


DESCRIBED = [(f"Shown on screen {n}.", *row) for n, row in enumerate(TRAIN)]
CUES = "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\nHello.\n\n" for n in range(1, 4))


@pytest.mark.parametrize("header", [[("Description", "Text", "Translated text")], []])
def test_a_third_column_of_sentences_needs_the_flag(header, tmp_path):
    files = {"train.en-es.csv": table(header + DESCRIBED)}
    with pytest.raises(UserError, match=r"'Shown on screen 0.'.* --columns en=2,es=3"):
        read(tmp_path, files)
    assert read(tmp_path, files, columns="en=2,es=3") == {"train": TRAIN}


def test_a_third_column_needs_the_flag_though_it_has_no_full_stops(tmp_path):
    rows = [(f"Button {n} of the form", f"Add cat {n}", f"Añadir gato {n}") for n in range(12)]
    with pytest.raises(UserError, match="--columns en=2,es=3"):
        read(tmp_path, {"train.en-es.tsv": tsv(rows)})


CREDITED = [(*row, f"CC-BY 2.0 Attribution: #{n} (CM)") for n, row in enumerate(TRAIN)]


def test_a_row_that_lost_a_tab_is_not_translated_by_its_credit(tmp_path):
    damaged = tsv([*CREDITED, ("Run. Corre.", "CC-BY 2.0 Attribution: #99 (CM)")])
    spool = spooled(tmp_path / "a", {"train.en-es.tsv": damaged})
    assert splits(spool) == {"train": TRAIN}
    assert spool.dropped == {"fewer cells than the other rows, as from a lost tab": 1}
    with pytest.raises(UserError, match="line 13, has fewer cells"):
        read(tmp_path / "b", {"test.en-es.tsv": damaged}, **MODEL)


def test_a_credit_may_name_only_a_site_and_its_authors(tmp_path):
    rows = [(*row, f"tatoeba.org #{n} (ann) & #7{n} (bo)") for n, row in enumerate(TRAIN)]
    assert read(tmp_path, {"train.en-es.tsv": tsv(rows)}) == {"train": TRAIN}


def test_a_row_may_leave_out_a_column_that_is_mostly_blank(tmp_path):
    rows = [("en", "es", "note"), TRAIN[0], *((*row, "") for row in TRAIN[1:])]
    assert read(tmp_path, {"train.en-es.tsv": tsv(rows)}) == {"train": TRAIN}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"film.en.srt": CUES, "film.es.srt": CUES}, "film.en.srt holds subtitles"),
        ({"train.en": CUES, "train.es": CUES}, "train.en holds subtitles"),
        (dict.fromkeys(("en.properties", "es.properties"), "a=b\n"), "export them as XLIFF"),
        (dict.fromkeys(("en.xml", "es.xml"), "<resources>\n</resources>"), "root <resources>"),
        ({"train.en": tmx(TRAIN), "train.es": tmx(TRAIN)}, "is a translation memory"),
        (
            {"train.en.jsonl": jsonl(by_id(EN)), "train.es.jsonl": jsonl(by_id(ES, start=1))},
            "has the id 0 where .* has 1",
        ),
        ({"es.po": catalogue(by_key(ES))}, "has keys such as 'key0'"),
        ({"train.po": catalogue(TRAIN, "de")}, "it holds de, en"),
        ({"train.po": catalogue(TRAIN) + "<<<<<<< HEAD"}, "is not a valid catalogue"),
        ({"train.xlf": xliff_1(TRAIN, languages='source-language="en"')}, "does not declare"),
        ({"train.xlf": xliff_1([], UNFINISHED_UNITS)}, "no pair .* 2 not translated"),
        ({"train.xlsx": workbook(Sheet=TRAIN)[:-99]}, "is cut off"),
        ({"train.jsonl": jsonl(fields([("a\0", "b")]))}, "holds a NUL"),
        (
            {"en.po": catalogue(by_key(EN), "en"), "es.po": catalogue(by_key([""] * 12))},
            "no sentences .12: not translated",
        ),
        (
            {"train.en-es.jsonl": jsonl({"role": "user", "content": en} for en in EN[:5])},
            "1 of its columns hold sentences",
        ),
        ({"train.en-es.csv": table(zip(EN))}, "has only one column"),
        ({"train.ods": b"PK\x03\x04"}, "save it as plain text, .xlsx or CSV"),
        (document({"en": EN, "es": ES[1:]}), "en has 12, es has 11"),
        (document({"en-de": TEST, "en-es": TRAIN}), "under en-de and under en-es"),
        ({"train.csv": table([("en", "es", "split"), (*TEST[0], "2")])}, "line 2, .* split '2'"),
        (
            {"train.en-es.tsv": tsv(TRAIN), "test.en-es.tsv": tsv([*TEST, ("A", "b.", "C.")])},
            "test.en-es.tsv, line 4, has more cells",
        ),
    ],
)
def test_what_has_no_single_reading_is_refused(files, named, tmp_path):
    with pytest.raises(UserError, match=named):
        read(tmp_path, files)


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


def test_xliff_loses_its_codes_and_gives_each_segment(tmp_path):
    def marks(*texts):
        return " ".join(f'<mrk mtype="seg" mid="{n}">{text}</mrk>' for n, text in enumerate(texts))

    old = (
        f"<trans-unit><source>x</source><seg-source>{marks('<g>One</g>.', 'A<x/>b.')}</seg-source>"
        f"<target>{marks('<bpt>&lt;b></bpt>Uno<ept>&lt;/b></ept>.', 'C<ph>br</ph>d.')}</target>"
        "</trans-unit>"
    )
    new = (
        "<unit><segment><source><pc>One</pc>.</source><target><sc/>Uno<ec/>.</target></segment>"
        "<ignorable><source> </source></ignorable>"
        "<segment><source>A<ph/>b.</source><target><mrk>C</mrk> d.</target></segment></unit>"
    )
    for content in (xliff_1([], old), xliff_2([], new)):
        rows = read(tmp_path, {"a.xlf": content}, "es-en")["train"]
        assert rows == [("Uno.", "One."), ("C d.", "A b.")]


def test_gettext_pairs_plurals_only_where_there_are_two_forms(tmp_path):
    plural = 'msgid "A cat"\nmsgid_plural "Cats"\nmsgstr[0] "Un gato"\nmsgstr[1] "Gatos"\n'
    two = read(tmp_path, {"es.po": catalogue([], more=plural)})
    assert two == {"train": [("A cat", "Un gato"), ("Cats", "Gatos")]}
    three = catalogue(TEST, more=plural + 'msgstr[2] "De gatos"\n')
    assert read(tmp_path, {"es.po": three}) == {"train": TEST}


def test_messages_are_not_taken_for_a_language_that_nothing_names(tmp_path):
    with pytest.raises(UserError, match="it holds en, es"):
        read(tmp_path, {"es.po": catalogue(TRAIN)}, "de-es")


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
