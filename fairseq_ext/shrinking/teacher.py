"""The original as a teacher: it translates each sentence once, and its bad output is dropped."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ext.errors import UserError
from fairseq_ext.formats.digests import value_digest
from fairseq_ext.serving.decoding import Decoding, DecodingOptions
from fairseq_ext.serving.engine import Tokens
from fairseq_ext.serving.loading import load_translator
from fairseq_ext.serving.text import TextRules
from fairseq_ext.serving.translator import Translator
from fairseq_ext.shrinking.original import Original
from fairseq_ext.shrinking.shipping import engine_of, ship
from fairseq_ext.shrinking.student import open_whole
from fairseq_ext.shrinking.text import REPEATED, HeldOut, Lesson
from fairseq_ext.steps import Step
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.pipeline.faults import loops

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger(__name__)

TOO_LONG = "the source is longer than the model takes"
LOOP = "the teacher's output is a loop"
COPY = "the teacher copied the source"
ODD_LENGTH = "the teacher's output is far longer or shorter than the source"

CHUNK = 256
"""So many sentences are translated, and then saved, at a time."""
_MOST_TOKENS = 250
_RATIO, _SLACK = 2.5, 5  # the slack is added to both lengths: one word may fairly become four
_SHORT = 3  # so many words may be a name, which a right translation copies


def translate_lines(
    translator: Translator, lines: Sequence[str], pair: Pair, **options: "Unpack[DecodingOptions]"
) -> list[str]:
    """Give each line to the model as it is, with a search and never with sampling."""
    return translator.translate(lines, *pair, **options | {"sampling": False, "verbatim": True})


def fastest_form(
    original: Original, pairs: list[Pair], checks: Sequence[HeldOut], work: Path
) -> list[Path]:
    """Return a model like the original in its fastest engine, which is kept in `work`."""
    if len(original.members) > 1 or original.is_in_ctranslate2:
        return original.members
    step = Step(work / "teacher", [original.digest, *map(str, pairs)])
    if step.begin() is not None:
        ship(open_whole(original.members[0], pairs), step.result, checks)
        step.finish()
    return [step.result]


class TextTeacher:
    """Its translations are kept in a database in `work`, so that a kill loses one chunk at most."""

    def __init__(
        self,
        members: list[Path],
        digest: str,
        work: Path,
        device: str | None = None,
        threads: int | None = None,
        beam: int | None = None,
    ) -> None:
        self.members, self.engine = members, engine_of(members)
        self.translator = load_translator(members, device, threads=threads)
        description = self.translator.engine.description
        self.beam = Decoding(beam=beam, sampling=False).search_for(1, description.search).beam
        self.rules = TextRules(description)
        self._limit = min(_MOST_TOKENS, self.translator.engine.max_source_tokens)
        self._digest = digest
        self._database = work / "translations.sqlite"

    def translate(self, lines: Sequence[str], pair: Pair, beam: int | None = None) -> list[str]:
        beam = beam or self.beam
        name = value_digest([self._digest, self.engine, beam])[:16]
        with closing(sqlite3.connect(self._database)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS said (asked PRIMARY KEY, answer)")
            known, tag = dict[str, str](), f"{name} {pair} "
            for line in lines:
                query = database.execute("SELECT answer FROM said WHERE asked = ?", [tag + line])
                known.update((line, answer) for (answer,) in query)
            new = sorted(set(lines) - known.keys(), key=lambda line: (len(line), line))
            for start in range(0, len(new), CHUNK):
                asked = new[start : start + CHUNK]
                answers = translate_lines(self.translator, asked, pair, beam=beam)
                known |= dict(zip(asked, answers, strict=True))
                with database:
                    rows = [(tag + line, known[line]) for line in asked]
                    database.executemany("INSERT INTO said VALUES (?, ?)", rows)
        return [known[line] for line in lines]

    def teach(self, rows: Sequence[Lesson], dropped: Counter[str]) -> list[Lesson]:
        """Give a translation to each row that has none, and count the rows that are `dropped`."""
        kept = [row for row in rows if row.target]
        lacking = sorted(row for row in rows if not row.target)
        dropped.update([REPEATED] * (len(lacking) - len(set(lacking))))
        for pair, same in groupby(lacking, lambda row: row.pair):
            split = {row.source: self.rules.tokens(row.source, pair) for row in same}
            sources = [source for source, tokens in split.items() if len(tokens) <= self._limit]
            dropped.update([TOO_LONG] * (len(split) - len(sources)))
            for source, target in zip(sources, self.translate(sources, pair), strict=True):
                tokens = split[source], self.rules.target_tokens(target, pair)
                if (fault := fault_of(source, target, tokens)) is None:
                    kept.append(Lesson(pair, source, " ".join(target.split())))
                else:
                    dropped[fault] += 1
        return kept


def fault_of(source: str, target: str, tokens: tuple[Tokens, Tokens]) -> str | None:
    """Say why a translation would teach a student badly, given the `tokens` of each side."""
    if loops(tokens[1], tokens[0]):
        return LOOP
    shorter, longer = sorted(len(side) + _SLACK for side in tokens)
    if not target.strip() or longer > _RATIO * shorter:
        return ODD_LENGTH
    words = source.casefold().split()
    return COPY if len(words) > _SHORT and words == target.casefold().split() else None


def nothing_taught(pair: Pair, dropped: Counter[str]) -> UserError:
    reasons = "; ".join(f"{count:,}: {reason}" for reason, count in dropped.items())
    return UserError(
        f"no training text is left for {pair} ({reasons}); check that the text is in "
        f"{pair.source}, and that the model translates this pair"
    )


def in_chunks(rows: Iterable[Lesson], size: int = CHUNK) -> Iterator[list[Lesson]]:
    rest = iter(rows)
    while chunk := list(islice(rest, size)):
        yield chunk
