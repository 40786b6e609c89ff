"""The pipeline itself: from a line to its sentences, to what the model reads, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import inf

import regex

from fairseq_ext.text.languages import Pair, standard_code
from fairseq_ext.text.pipeline import placing, stand_ins
from fairseq_ext.text.pipeline.casing import Casing
from fairseq_ext.text.pipeline.faults import CUT_OFF, GUESSED, UNKNOWN, UNKNOWN_TOKEN
from fairseq_ext.text.pipeline.glossary import Glossary
from fairseq_ext.text.pipeline.jobs import Draft, Job, Query, Ranked, together
from fairseq_ext.text.pipeline.sentences import middle_pause, spacing, split_line
from fairseq_ext.text.pipeline.spans import (
    Parts,
    Role,
    Span,
    find_lacking,
    find_protected,
    without_invisibles,
)
from fairseq_ext.text.pipeline.stand_ins import StandIns
from fairseq_ext.text.pipeline.words import has_letters, units

_MOST_TOKENS = 200
"""Models see few longer sentences in training, whatever their positions allow."""
_LEAST_SUSPECT, _SUSPECT_RATIO = 24, 3
"""A source of so many tokens, and so many times its translation's, may have lost a part."""
_MOST_GUIDES = 8
_LINE_BREAK = regex.compile("\r(?=\n)|([\v\f\r\x1c-\x1e\x85\u2028\u2029])")


@dataclass(frozen=True)
class ModelTraits:
    """What the pipeline needs to know of a model."""

    pair: Pair
    tokens: Callable[[str], list[str]]
    lacks: Callable[[str], bool]
    """Tells whether the model can make nothing of a character."""
    max_tokens: int
    has_users_limit: bool = False
    """The user has limited the length of a translation, so two halves may not replace it."""


class Pipeline:
    def __init__(self, model: ModelTraits, glossary: Glossary | None = None) -> None:
        self._model, self._glossary = model, glossary
        self._source, target = map(standard_code, model.pair)
        self._casing = Casing(lru_cache(10_000)(self._cost), self._source, target)

    def parse(self, line: str) -> Parts:
        """Cut a line into the text to translate and the spans to keep."""
        line = _LINE_BREAK.sub(lambda found: " " * bool(found[1]), line.rstrip("\r\n"))
        lacks, glossary = self._model.lacks, self._glossary
        parts: Parts = []
        for part in find_protected(line) if line.strip() else ():
            if isinstance(part, Span):
                parts.append(part)
                continue
            text = without_invisibles(part, lacks)
            for each in glossary.find(text) if glossary else [text]:
                parts += find_lacking(each, lacks) if isinstance(each, str) else [each]
        return list(filter(None, parts))

    def prose(self, parts: Parts) -> str:
        """Return the words of a line, in ordinary case, to judge whether the model knows them."""
        words = [p for p in parts if isinstance(p, str) or p.is_unknown_word]
        return _written(self._casing.ordinary(words, self._model.lacks))

    def translate(self, parts: Parts) -> Job[Ranked]:
        """Translate a line. Its hypothesis of each rank joins those that its sentences have."""
        pieces = split_line(parts, self._source)
        sentences = yield from together(map(self._sentence, pieces[1::2]))
        return _joined(sentences, list(map(_written, pieces[::2])))

    def _sentence(self, original: Parts) -> Job[Ranked]:
        sentence = self._casing.ordinary(original, self._model.lacks)
        names, found = yield from self._with_stand_ins(sentence)
        source, marks = stand_ins.render(sentence, names)
        pairs, best = placing.enclosing_pairs(marks), found[0].text
        guiding = yield from together(
            self._guide(sentence, names, tags, source, best) for tags in pairs[:_MOST_GUIDES]
        )
        guides = {tags: guide for tags, guide in zip(pairs, guiding, strict=False) if guide}
        results = []
        for draft in found:
            text = draft.text
            if len(located := stand_ins.locate(text, names)) < len(names):
                continue
            places, is_sure = placing.carry_marks(marks, source, text, guides)
            if not is_sure or any(mark.role is Role.WORD for mark in marks):
                draft = draft.with_faults(GUESSED)
            if UNKNOWN_TOKEN in text:
                draft = draft.with_faults(UNKNOWN)
            parts = placing.fill(text, located, places, sentence)
            text = _written(self._casing.restore(parts, original, sentence))
            results.append(draft._replace(text=text))
        return results

    def _with_stand_ins(self, sentence: Parts) -> Job[tuple[StandIns, Ranked]]:
        """Try each style until the model copies all stand-ins; then only those that it copied."""
        spans = [part for part in sentence if isinstance(part, Span) and part.role is Role.WORD]
        untried = list(stand_ins.choices(sentence, spans, self._model.lacks)) if spans else []
        best: StandIns = {}
        while True:
            names, best = (untried.pop(0), best) if untried else (best, {})
            found = yield from self._soundly(stand_ins.render(sentence, names)[0])
            copied = stand_ins.locate(found[0].text, names)
            if len(copied) == len(names):
                return names, found
            if len(names) == len(spans) and len(copied) > len(best):
                best = {span: names[span] for span in copied if not span.is_positional}

    def _guide(
        self, sentence: Parts, names: StandIns, tags: tuple[Span, Span], source: str, best: str
    ) -> Job[placing.Guide | None]:
        """Translate a sentence again with brackets for two `tags`, to see what those enclose."""
        for brackets in stand_ins.BRACKETS:
            if not any(each in source or self._model.lacks(each) for each in brackets):
                text, _ = stand_ins.render(sentence, names | dict(zip(tags, brackets, strict=True)))
                guide = placing.Guide((yield from self._soundly(text))[0].text, brackets)
                if guide.find_in(best):
                    return guide
        return None

    def _soundly(self, text: str, halvings: int = 1, most: int = _MOST_TOKENS) -> Job[Ranked]:
        """Decode a text. If that goes wrong, forbid repeats, and then try it in two halves."""
        if not has_letters(text):
            return [Draft(text)]
        length = len(self._model.tokens(text))
        if len(text) > 1 and length > min(self._model.max_tokens, most):
            return (yield from self._in_halves(text, halvings))
        (found,) = yield [Query(text)]
        if not (faults := found[0].faults):
            if length < _LEAST_SUSPECT or not 0 < _SUSPECT_RATIO * found[0].length < length:
                return found
            # Some targets just need fewer tokens. Then the halves say no more than the whole.
            again = yield from self._in_halves(text, halvings)
            return again if again[0].length > 1.5 * found[0].length else found
        if faults != (CUT_OFF,):
            (again,) = yield [Query(text, forbids_repeats=True)]
            if not again[0].faults:
                return again
        if halvings and sum(map(has_letters, units(text))) > 1 and not self._model.has_users_limit:
            again = yield from self._in_halves(text, halvings - 1)
            if not again[0].faults:
                return again
        return found

    def _in_halves(self, text: str, halvings: int) -> Job[Ranked]:
        cut = middle_pause(text)
        halves = text[:cut].strip(), text[cut:].strip()
        most = _MOST_TOKENS // 2  # near the limit, models stop before the end
        found = yield from together(self._soundly(half, halvings, most) for half in halves)
        return _joined(found, ["", " ", ""])

    def _cost(self, word: str) -> float:
        return inf if any(map(self._model.lacks, word)) else len(self._model.tokens(word))


def _written(parts: Parts) -> str:
    return "".join(part if isinstance(part, str) else part.text for part in parts)


def _joined(sentences: list[Ranked], gaps: list[str]) -> Ranked:
    """Join the hypotheses of each rank. `gaps` stand before, between and after the sentences."""
    joined = []
    for rank in range(max(map(len, sentences), default=1)):
        chosen = [ranked[min(rank, len(ranked) - 1)] for ranked in sentences]
        texts = [gaps[0]]
        for number, (each, gap) in enumerate(zip(chosen, gaps[1:], strict=True), 1):
            texts += [each.text, spacing(each.text, gap) if number < len(chosen) else gap]
        whole = Draft(
            "".join(texts), sum(h.log_prob for h in chosen), sum(h.length for h in chosen)
        )
        joined.append(whole.with_faults(*(fault for each in chosen for fault in each.faults)))
    return joined
