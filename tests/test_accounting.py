"""Each record is kept or dropped for a reason, and nothing is guessed."""

import json

import pytest

from fairseq_ext import UserError
from tests import corpora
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
    workbook,
    xliff_1,
    xliff_2,
)
from tests.sample_pairs import EN, ES, MODEL, TEST, TRAIN, UNFINISHED, document


def by_id(texts, start=0):
    return [{"id": n, "text": text} for n, text in enumerate(texts, start)]


def by_key(texts):
    return [(f"key{n}", text) for n, text in enumerate(texts)]


def by_row(values):
    return {str(n): value for n, value in enumerate(values)}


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
