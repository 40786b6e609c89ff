"""Gives a model capitals and headlines in ordinary case, if that is the case it knows better.

A vocabulary spends the fewest tokens on the spelling that its training text had most often.
"""

from collections.abc import Callable

import regex

from fairseq_ext.text.pipeline.faults import UNKNOWN_TOKEN
from fairseq_ext.text.pipeline.spans import Parts

_WORD = regex.compile(r"[\p{LC}\p{M}]+(?:['’]\p{LC}+)*")
_SMALL_WORDS = frozenset("a an and as at but by for from in nor of on or the to vs with".split())
"""English headlines leave these in lower case. Any other small word shows an ordinary sentence."""
_DOTTED = ("tr", "az")  # whose capital of i is İ


class Casing:
    def __init__(self, cost: Callable[[str], float], source: str, target: str) -> None:
        """`cost` counts the tokens of a word, and is infinite if the model cannot spell it."""
        self._cost, self._source, self._target = cost, source, target

    def ordinary(self, sentence: Parts, lacks: Callable[[str], bool]) -> Parts:
        """Respell a sentence in capitals or a headline, and words with capitals that it `lacks`."""
        words = _words(sentence)
        unspelt = {w for w in words if not w.islower() and any(map(lacks, w))}
        is_styled = _is_capitals(words) or (_is_headline(words) and not _has_full_stop(sentence))
        if not (is_styled or unspelt):
            return sentence
        starts_with_text = isinstance(sentence[0], str) or not sentence[0].is_unknown_word
        respelt = [
            self._cheapest(word, is_first=starts_with_text and not place)
            if is_styled or word in unspelt
            else word
            for place, word in enumerate(words)
        ]
        if not unspelt and sum(map(self._cost, respelt)) >= sum(map(self._cost, words)):
            return sentence
        rest = iter(respelt)
        return [_WORD.sub(lambda _: next(rest), p) if isinstance(p, str) else p for p in sentence]

    def restore(self, translation: Parts, original: Parts, given: Parts) -> Parts:
        """Put back the capitals that the `original` had, and that the model was not `given`."""
        before, after = _words(original), _words(given)
        if before == after:
            return translation
        if _is_capitals(before):
            return [self._upper(p) if isinstance(p, str) else p for p in translation]
        first = translation[0] if translation else ""
        if before[0][0] != after[0][0] and isinstance(first, str):
            raised = regex.sub(r"\w", lambda found: self._upper(found[0]), first, count=1)
            return [raised, *translation[1:]]
        return translation

    def _cheapest(self, word: str, is_first: bool) -> str:
        lower = (word.replace("I", "ı") if self._source in _DOTTED else word).replace("İ", "i")
        lower = lower.lower()
        title = word[0] + lower[1:]
        if is_first and self._cost(title) < float("inf"):
            return min(title, word, key=self._cost)
        return min(lower, title, word, key=self._cost)

    def _upper(self, text: str) -> str:
        raised = (text.replace("i", "İ") if self._target in _DOTTED else text).upper()
        return raised.replace(UNKNOWN_TOKEN.upper(), UNKNOWN_TOKEN)


def _words(sentence: Parts) -> list[str]:
    return [word for part in sentence if isinstance(part, str) for word in _WORD.findall(part)]


def _is_capitals(words: list[str]) -> bool:
    letters = "".join(words)
    return len(letters) > 1 and letters.replace("ß", "").isupper()


def _is_headline(words: list[str]) -> bool:
    small = [word for word in words if word.islower()]
    raised = len(words) - len(small)
    return raised >= max(3, 1.5 * len(small)) and _SMALL_WORDS.issuperset(small)


def _has_full_stop(sentence: Parts) -> bool:
    return isinstance(last := sentence[-1], str) and last.rstrip("\"'”’) ").endswith(".")
