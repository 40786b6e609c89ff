"""What the text pipeline keeps and costs, from English to German on TED talks.

EXPORT is a CTranslate2 export of t5-small, and TALKS an English XML file of IWSLT14, with the
German one beside it. Decoding is greedy, on one thread.
"""

import random
import re
import resource
import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from time import process_time
from typing import NamedTuple

import typer
from sacrebleu import corpus_bleu

import fairseq_ext
from benchmarks import common
from fairseq_ext.corpus.readers.sgml import sgml_entries
from fairseq_ext.text.pipeline.faults import GUESSED

app = typer.Typer(help=__doc__)

_PLACEHOLDERS = "{name}", "%s", "%(n)d", "{{x}}", "${x}"
_ADDRESSES = "https://example.org/talks?id=7&lang=en", "www.example.com/a_b", "ann.lee@example.org"
_TAGS = ("<b>", "</b>"), ('<a href="/more">', "</a>"), ("<em>", "</em>")
_EMOJI = "🙂", "👍🏽", "❤️", "👩‍🔬"
_TIDY = re.compile(r"[A-Z][a-z]*(,? [a-z']+)+[.?]")


class Case(NamedTuple):
    kind: str
    line: str
    spans: dict[str, str]
    """Each span that was put in, with the word that it replaced, if any."""


@app.command()
def paragraphs(export: Path, talks: Path, sentences: int = 1000, peer: str = "") -> None:
    """Compare BLEU with five sentences to a line and with one. PEER is the model's original."""
    sources, references = _read(talks, sentences)
    model, lines = _load(export), _joined(sources)
    outputs = {
        "One to a line": _joined(model.translate(sources, beam=1)),
        "Five to a line": model.translate(lines, beam=1),
    }
    if peer:
        outputs["Five to a line, transformers"] = list(_with_transformers(peer, lines))
    scores = {name: corpus_bleu(each, [_joined(references)]) for name, each in outputs.items()}
    rows = [[name, f"{s.score:.2f}", f"{s.ratio:.2f}"] for name, s in scores.items()]
    common.print_markdown(["Sentences", "BLEU", "Length over the references'"], rows)


@app.command()
def spans(export: Path, talks: Path, sentences: int = 1000) -> None:
    """Put spans into each sentence, count those that survive, and score the rest."""
    sources, references = _read(talks, sentences)
    model, cases = _load(export), list(_with_spans(sources, references))
    plain = model.translate(sources, beam=1)
    found = [each[0] for each in model.stream([case.line for case in cases], beam=1)]
    groups = defaultdict(list)
    for number, case in enumerate(cases):
        groups[case.kind].append(number)
    rows = []
    for kind, numbers in (*sorted(groups.items()), ("All", list(range(len(cases))))):
        expected = [[references[i] for i in numbers]]
        before = corpus_bleu([plain[i] for i in numbers], expected).score
        after = corpus_bleu([_rest(found[i].text, cases[i]) for i in numbers], expected).score
        kept = sum(_survived(found[i].text, cases[i]) for i in numbers)
        guessed = statistics.mean(GUESSED in found[i].faults for i in numbers)
        rows.append([kind, len(numbers), kept, f"{guessed:.1%}", f"{before:.2f}", f"{after:.2f}"])
    header = ["Put in", "Sentences", "Spans intact", "Fallback", "BLEU without", "BLEU of the rest"]
    common.print_markdown(header, rows)


@app.command()
def overhead(export: Path, talks: Path, sentences: int = 128, rounds: int = 9) -> None:
    """Time tidy sentences with the pipeline and verbatim, in turns. The target is 1.03."""
    lines = list(filter(_TIDY.fullmatch, _read(talks, None)[0]))[:sentences]
    model, seconds, texts = _load(export), defaultdict(list), {}
    model.translate("Warm up.")
    for turn in range(rounds):
        for verbatim in (False, True) if turn % 2 else (True, False):
            start = process_time()
            texts[verbatim] = model.translate(lines, beam=1, verbatim=verbatim)
            seconds[verbatim].append(process_time() - start)
    same = sum(ours == theirs for ours, theirs in zip(*texts.values(), strict=True))
    ratio = common.spread(common.ratios(seconds[False], seconds[True]), 3)
    row = [len(lines), same, common.spread(seconds[True]), ratio]
    common.print_markdown(["Sentences", "Same text", "Verbatim, CPU seconds", "Ratio"], [row])


@app.command()
def memory(export: Path, text: Path, lines: int = 100_000) -> None:
    """Stream lines of two sentences of TEXT and some spans, no two alike, through any model."""
    sentences, draw = text.read_text(encoding="utf-8").splitlines(), random.Random(0)
    stream = (
        f"<p id={n}>{draw.choice(sentences)} 🙂 {draw.choice(sentences)}</p> https://example.org/{n}"
        for n in range(lines)
    )
    rows = []
    for number, _ in enumerate(_load(export).stream_texts(stream, beam=1), 1):
        if number % (lines // 5) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            rows.append([f"{number:,}", f"{peak:.0f}"])
    common.print_markdown(["Lines", "Peak memory, MiB"], rows)


def _load(export: Path) -> fairseq_ext.Translator:
    common.print_machine()
    return fairseq_ext.load(export, "cpu", threads=1)


def _read(talks: Path, count: int | None) -> tuple[list[str], list[str]]:
    german = talks.with_name(talks.name.replace(".en.xml", ".de.xml"))
    sources, references = (
        [entry.text for entry in islice(sgml_entries(path, None), count)]
        for path in (talks, german)
    )
    return sources, references


def _joined(lines: list[str]) -> list[str]:
    return [" ".join(lines[start : start + 5]) for start in range(0, len(lines), 5)]


def _with_transformers(name: str, lines: list[str]) -> Iterator[str]:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    for start in range(0, len(lines), 10):
        texts = [f"translate English to German: {line}" for line in lines[start : start + 10]]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        written = model.generate(**batch, num_beams=1, max_new_tokens=512)
        yield from tokenizer.batch_decode(written, skip_special_tokens=True)


def _with_spans(sources: list[str], references: list[str]) -> Iterator[Case]:
    """A placeholder replaces each name or number that the reference shares, up to two.

    The other sentences take turns to get an address, a pair of tags or an emoji, at random words.
    """
    draw, kinds = random.Random(0), cycle(("Address", "Tags", "Emoji"))
    for source, reference in zip(sources, references, strict=True):
        theirs = re.findall(r"\w+", reference)
        names = re.findall(r"(?<= )(?:[A-Z]\w+|\d+)(?=[.,?]?(?: |$))", source)
        shared = [name for name in names if name in theirs and source.count(name) == 1][:2]
        if shared:
            replaced = dict(zip(draw.sample(_PLACEHOLDERS, len(shared)), shared, strict=True))
            for placeholder, name in replaced.items():
                source = source.replace(name, placeholder)
            yield Case("Placeholders", source, replaced)
            continue
        words = list(re.finditer(r"\w+(?:['.,-]\w+)*", source))
        first = draw.randrange(len(words))
        start, end = words[first].start(), words[first : first + draw.randint(1, 3)][-1].end()
        if (kind := next(kinds)) == "Tags":
            tags = draw.choice(_TAGS)
            line = source[:start] + source[start:end].join(tags) + source[end:]
            yield Case(kind, line, dict.fromkeys(tags, ""))
        else:
            span = draw.choice(_ADDRESSES if kind == "Address" else _EMOJI)
            added = f" ({span})" if kind == "Address" else f" {span}"
            yield Case(kind, source[:end] + added + source[end:], {span: ""})


def _survived(text: str, case: Case) -> bool:
    places = [text.find(span) for span in case.spans]
    is_paired = case.kind != "Tags" or places == sorted(places)
    return is_paired and all(text.count(span) == 1 for span in case.spans)


def _rest(text: str, case: Case) -> str:
    for span, word in case.spans.items():
        text = (text.replace(f"({span})", "") if case.kind == "Address" else text).replace(
            span, word
        )
    return text


if __name__ == "__main__":
    app()
