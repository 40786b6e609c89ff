"""The text pipeline, with functions in place of a model."""

import random
import re
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fairseq_ext import UserError
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.pipeline.faults import CUT_OFF, GUESSED, LOOP, UNKNOWN, loops
from fairseq_ext.text.pipeline.glossary import Glossary, read_terms
from fairseq_ext.text.pipeline.jobs import Draft, run, together
from fairseq_ext.text.pipeline.spans import Span, find_protected, without_invisibles
from fairseq_ext.text.pipeline.translating import ModelTraits, Pipeline

PAIR = Pair("en", "de")
KNOWN = set("The the baker sells a boat today Paris NASA I in ZQ".split())
SPANS = (
    "{name} %s %(n)d {{x}} ${y} %1$s https://a.org/b_(c)?d=1 me@b.org 🙂 👩‍🔬 🇫🇷 <br/> μm".split()
)


def tokens(text):
    return [t for word in text.split() for t in ([word] if word.strip(".") in KNOWN else word)]


def lacks(character):
    return not (character.isspace() or " " <= character <= "~" or character in "。你好再见")


def translate(lines, write=str, glossary=None, lacks=lacks, **limits):
    """Return the best hypothesis of each line, and the texts of each batch."""
    model = ModelTraits(PAIR, tokens, lacks, **{"max_tokens": 1000} | limits)
    pipeline, batches = Pipeline(model, glossary and Glossary(read_terms(glossary), PAIR)), []

    def decode(queries):
        batches.append([query.text for query in queries])
        written = (write(query) if write is not str else query.text for query in queries)
        return [[Draft(each) if isinstance(each, str) else each] for each in written]

    found = run(together(pipeline.translate(pipeline.parse(line)) for line in lines), decode)
    return [ranked[0] for ranked in found], batches


def text_of(line, *arguments, **options):
    return translate([line], *arguments, **options)[0][0].text


def backwards(query):
    return " ".join(reversed(query.text.split()))


def careless(seed):
    """A model that drops, doubles and shuffles words."""
    draw = random.Random(seed)

    def write(query):
        words = [word for word in query.text.split() for _ in range(draw.choice([0, 1, 1, 1, 2]))]
        return " ".join(draw.sample(words, len(words)))

    return write


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("  It is red.   Mr. Smith came. ", ["It is red.", "Mr. Smith came."]),
        ('"Why?" he asked in the U.S. army.', ['"Why?" he asked in the U.S. army.']),
        ('"It is red. It is new." "So it is."', ['"It is red.', 'It is new."', '"So it is."']),
        ("<p>One</p><p>Two <b>go</b>.</p>", ["One", "Two go."]),
        ("🙂 It is red. 🙂 It is 🙂 new 🙂.", ["It is red.", "It is new."]),
        ("Hi {name}, see 12 of %d at www.a.org/b.", ["Hi ZQ1, see 12 of 13 at 14."]),
        ("It is 5 μm in Łódź™", ["It is 5 ZQ1 in ZQ2"]),
        ("Run <code>ls -l. Now</code> to save 50%sure", ["Run ZQ1 to save 50%sure"]),
        ("first\\nsecond\n\nthird", ["first", "second", "third"]),
        ("Open docs\\readme.txt or CORP\\new\\ann.", ["Open ZQ1 or ZQ2."]),
        ("你好。再见。", ["你好。", "再见。"]),
    ],
)
def test_the_model_reads_bare_sentences_and_the_line_is_put_back(line, read):
    found, batches = translate([line])
    assert batches[0] == read
    assert found[0] == Draft(line)


def test_lines_share_a_batch_and_those_without_words_are_copied():
    lines = ["It is red. It is new.", "🙂", "12:30 -- {x}", "https://a.org", "Go on.", ""]
    found, batches = translate(lines)
    assert [each.text for each in found] == lines
    assert batches == [["It is red.", "It is new.", "Go on."]]


def test_sentences_are_spaced_as_the_target_script_is():
    assert text_of("你好。再见。", lambda _: "Yes.") == "Yes. Yes."
    assert text_of("It is. So it is.", lambda _: "好。") == "好。好。"


@given(
    st.text()
    | st.lists(st.sampled_from([*SPANS, *'<>/{}%."\n\u200d ', "<b>", "</b>", "Ab"])).map("".join),
    st.integers(),
)
def test_any_text_keeps_its_spans_and_gains_no_line(line, seed):
    text = text_of(line, careless(seed), max_tokens=20)
    assert text.count("\n") <= line.count("\n")
    spans = [part.text for part in find_protected(line) if isinstance(part, Span)]
    assert all(text.count(span) >= spans.count(span) for span in spans if span.isprintable())


WORDS = st.sampled_from(["The", "baker", "sells", "boat.", "red,", "NOW", "12", "ZQ1", "(so)"])
MARKUP = st.recursive(
    WORDS,
    lambda inner: (
        st.lists(inner, max_size=4).map(" ".join)
        | st.builds("<{0}>{1}</{0}>".format, st.sampled_from("abp"), inner)
    ),
)


@given(st.lists(WORDS | st.sampled_from(SPANS), max_size=30), st.integers())
def test_each_span_comes_out_exactly_once_whatever_the_model_does(words, seed):
    text = text_of(" ".join(words), careless(seed), max_tokens=30)
    assert [text.count(span) for span in SPANS] == [words.count(span) for span in SPANS]


@given(st.lists(MARKUP, max_size=5).map(" ".join), st.integers())
@example("<a>The</a> <a>boat. The</a>", 125)
def test_tags_nest_as_they_did_whatever_the_model_does(line, seed):
    def nesting(element):
        return element.tag, sorted(map(nesting, element))

    before, after = (
        nesting(ElementTree.fromstring(f"<r>{text}</r>"))
        for text in (line, text_of(line, careless(seed)))
    )
    assert before == after


def test_spans_follow_their_words_but_those_filled_in_by_order_keep_it():
    assert (
        text_of("{a} sells <b>red</b> boat to {b}", backwards) == "{b} to boat <b>red</b> sells {a}"
    )
    (found,), _ = translate(["give %s to %d men"], backwards)
    assert re.findall("%.", found.text) == ["%s", "%d"]
    assert found.faults == (GUESSED,)


def test_another_stand_in_is_tried_before_a_place_is_guessed():
    (found,), _ = translate(["we see {x} here"], lambda r: r.text.replace("ZQ", "Z "))
    assert found == Draft("we see {x} here")
    (found,), _ = translate(["we see {x} here"], lambda _: "wir sehen hier")
    assert (found.text, found.faults) == ("wir sehen {x} hier", (GUESSED,))


def test_guessed_tags_enclose_a_word_and_split_no_unknown_token():
    assert text_of("open it, <b>now</b>.", lambda _: "auf.") == "<b>auf</b>."
    assert "<unk>" in text_of("a <b>b</b> c", lambda _: "<unk>")


def test_a_long_sentence_is_split_at_its_clauses_and_nothing_is_cut():
    line = ", ".join(["the baker sells a boat"] * 400)
    (found,), (batch,) = translate([line], max_tokens=20)
    assert found.text == line
    assert all(len(tokens(text)) <= 20 and text.startswith("the baker") for text in batch)
    assert text_of("x" * 99, max_tokens=20).replace(" ", "") == "x" * 99


@pytest.mark.parametrize(
    ("line", "read", "written"),
    [
        ("THE BAKER SELLS {n} IN PARIS", "The baker sells 12 in Paris", "GROSS {n}"),
        ("I SELLS NASA A BOAT", "I sells NASA a boat", "GROSS"),
        ("The Baker Sells a Boat in Paris", "The baker sells a boat in Paris", "groß"),
        ("NASA", "NASA", "groß"),
        ("Did Ann Baker see The Boat", "Did Ann Baker see The Boat", "groß"),
        ("Ann Baker and The Boat.", "Ann Baker and The Boat.", "groß"),
        ("I met John Paul Smith", "I met John Paul Smith", "groß"),
    ],
)
def test_capitals_and_headlines_are_read_in_ordinary_case(line, read, written):
    (found,), batches = translate([line], lambda r: "groß" + " 12" * ("12" in r.text))
    assert (batches, found.text) == ([[read]], written)


def test_a_model_gets_the_only_case_that_it_knows():
    assert translate(["THE BOAT"], lacks=str.islower)[1] == [["THE BOAT"]]
    (found,), batches = translate(["The boat in Paris"], lacks=str.isupper)
    assert (batches, found.text) == ([["the boat in paris"]], "The boat in paris")


def test_invisible_characters_go_but_needed_joiners_stay():
    assert without_invisibles("\u200ebi\u00adcy\u200dcle\x07", lacks) == "bicycle"
    for word in ("می\u200cخواهم", "ශ්\u200dරී"):
        assert without_invisibles(word, lacks) == word


@pytest.mark.parametrize(
    ("translation", "source", "expected"),
    [
        ("so " + "und so " * 4, "and so on", True),
        ("die " * 7, "the", True),
        ("nein , " * 5, "no , " * 4, False),
        ("sehr , sehr , sehr gut", "great", False),
        ("1" + " . 000" * 5, "a quadrillion", False),
        ("- " * 30, "a dash", True),
        ("wir singen , wir tanzen , wir malen , wir gehen , wir sehen , wir ruhen", "", False),
    ],
)
def test_a_loop_is_a_repeat_that_the_source_lacks(translation, source, expected):
    assert loops(translation.split(), source.split()) == expected


def test_bad_output_is_decoded_again_and_keeps_its_fault_if_nothing_helps():
    def looping(query):
        return "good" if query.forbids_repeats else Draft("bad", faults=(LOOP,))

    def short(query):
        return Draft(query.text[:9], faults=(CUT_OFF,) * (len(query.text) > 9))

    assert translate(["we go"], looping)[0] == [Draft("good")]
    assert translate(["we go, you stay"], short)[0] == [Draft("we go, you stay")]
    cut = [Draft("we go, yo", faults=(CUT_OFF,))]
    assert translate(["we go, you stay"], short, has_users_limit=True)[0] == cut
    assert translate(["we go, you stay there all night"], short)[0] == cut


def test_a_sentence_of_which_the_model_drops_most_is_translated_in_parts():
    def writing(keep):
        def write(query):
            words = keep(query.text.split())
            return Draft(" ".join(words), length=len(words) + 1)

        return write

    line = ", ".join(["the baker sells a boat"] * 16)
    assert text_of(line, writing(lambda words: words[:20])) == line
    terse = writing(lambda words: words[::5])  # as a target with long tokens is
    assert text_of(line, terse) == " ".join(["the"] * 16)


def test_the_pieces_of_a_long_sentence_stay_far_below_the_limit():
    _, (batch,) = translate([", ".join(["the baker sells a boat"] * 70)])
    assert max(map(len, batch)) <= 500
    _, (batch,) = translate([", ".join(["unknown"] * 70)])
    assert max(len(tokens(text)) for text in batch) <= 100


def test_what_the_model_cannot_spell_is_a_fault():
    (found,), _ = translate(["THE BAKER SELLS"], lambda _: "<unk>ffnen")
    assert (found.text, found.faults) == ("<unk>FFNEN", (UNKNOWN,))


def test_a_glossary_matches_whole_words_and_the_longest_term():
    terms = {"boat": "kahn", "red boat": "Rotkahn", "US": "USA", "再见": "bye"}
    line = "Boat and red boat, boats, us, US {boat} 好再见"
    assert text_of(line, glossary=terms) == "Kahn and Rotkahn, boats, us, USA {boat} 好 bye"


@pytest.mark.parametrize(
    "content",
    [
        b'boat\t"the ""Kahn"""\n',
        '\r\nboat \tthe "Kahn"\tnote\r\n\t\r\n'.encode("utf-16"),
        b'German\tnote\tEnglish\nthe "Kahn"\t\tboat',
        b'Source\tTarget\nboat\tthe "Kahn"\nboat\tthe "Kahn"',
    ],
)
def test_a_glossary_file_may_be_saved_in_many_ways(content, tmp_path):
    (path := tmp_path / "terms.tsv").write_bytes(content)
    assert text_of("Source English boat", glossary=path) == 'Source English the "Kahn"'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tb\nboat;Kahn", "line 2, needs a term"),
        ("<b>a</b>\tb", "line 1, has a placeholder"),
        ("en\tde\n", "no terms"),
        ("en\tfr\na\tb", "has no de"),
        ("a\tb\n\na\tc", "line 3, translates 'a' as 'c'"),
    ],
)
def test_a_faulty_glossary_is_refused_by_line(content, message, tmp_path):
    (path := tmp_path / "terms.tsv").write_text(content)
    with pytest.raises(UserError, match=message):
        text_of("boat", glossary=path)
