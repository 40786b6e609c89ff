"""What can be wrong with a translation, and the test for loops."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import eq

from fairseq_ext.text.pipeline.words import has_letters

LOOP, CUT_OFF, EMPTY, GUESSED, SHORTENED = "loop", "cut off", "empty", "guessed", "shortened"
UNKNOWN, UNKNOWN_TOKEN = "unknown", "<unk>"
EXPLANATIONS = {
    LOOP: "its translation repeats itself",
    CUT_OFF: "its translation was cut off at the length limit",
    EMPTY: "the model wrote nothing for a sentence",
    GUESSED: "the place of a placeholder, tag or term in its translation is a guess",
    UNKNOWN: f"its translation has {UNKNOWN_TOKEN} for something that the model cannot spell",
}
"""A source that was `SHORTENED` gets its warning when it is read."""

_LEAST_REPEATED = 6
_LEAST_REPEATED_WITHOUT_LETTERS = 20  # since a large number repeats its zeros


def loops(translation: Sequence[str], source: Sequence[str] = ()) -> bool:
    """Tell whether a translation says something three times in a row, and its source does not.

    Both are lists of tokens or of words. The repeats must add up to six tokens or more.
    """
    bigrams = list(pairwise(translation))
    if len(bigrams) - len(set(bigrams)) < _LEAST_REPEATED - 1:
        return False
    repeated = _most_repeated(translation, times=3)
    return repeated >= _LEAST_REPEATED and repeated > 3 * _most_repeated(source, times=2)


def _most_repeated(tokens: Sequence[str], times: int) -> int:
    """Count the tokens after the first copy, in the longest run of `times` copies or more."""
    most = 0
    for period in range(1, len(tokens) // times + 1):
        end = 0
        for repeats, run in groupby(map(eq, tokens, tokens[period:])):
            end += (length := len(list(run)))
            if repeats and length >= max(most, period * (times - 1)):
                is_text = has_letters("".join(tokens[end - length : end]))
                most = length if is_text or length >= _LEAST_REPEATED_WITHOUT_LETTERS else most
    return most
