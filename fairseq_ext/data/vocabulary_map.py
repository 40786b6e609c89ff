"""CTranslate2's vocabulary map, which limits the output to words that suit the source."""

from collections.abc import Iterator

import numpy as np

from fairseq_ext.data.samples import TrainingText, training_sides
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import SPECIAL_SYMBOLS, Description
from fairseq_ext.text.languages import Pair

_MOST_SENTENCES = 300_000
_MOST_MEETINGS = 10_000_000  # of a source word with a target word


def vocabulary_map(
    description: Description,
    data: DataBin,
    pair: Pair | list[Pair],
    frequent: int = 2000,
    candidates: int = 100,
) -> str:
    """Return the text of ``vmap.txt`` for one pair or several, from the training split.

    Each pair's opening and `frequent` commonest targets are always allowed. A source word s adds
    itself, and the `candidates` other targets t with the highest Dice score,
    2 n(s, t) / (n(s) + n(t)), where n counts the sentences of a random sample.
    """
    sources, targets = description.source_words, description.target_words
    copyable = set(targets[len(SPECIAL_SYMBOLS) :])
    always, allowed = list[str](), {word: [word] for word in sources if word in copyable}
    for each in [pair] if isinstance(pair, Pair) else pair:
        source, target = training_sides(description, data, each)
        is_rare = target.counts > 0
        is_rare[: len(SPECIAL_SYMBOLS)] = False
        commonest = [n for n in np.argsort(-target.counts, kind="stable") if is_rare[n]][:frequent]
        is_rare[commonest] = False
        always += [description.decoder_start(each), *description.target_opening(each)]
        always += [targets[n] for n in commonest]
        for word, candidate in _best_candidates(source, target, is_rare, candidates):
            allowed.setdefault(sources[word], []).append(targets[candidate])
    rows = [("", always), *((word, row) for word, row in allowed.items() if _fits(word))]
    return "".join(f"{key}\t{' '.join(filter(_fits, dict.fromkeys(row)))}\n" for key, row in rows)


def _best_candidates(
    sources: TrainingText, targets: TrainingText, is_rare: np.ndarray, candidates: int
) -> Iterator[tuple[int, int]]:
    """Pair the id of each source word with those of its best targets among the rare ones."""
    width, room, meetings = len(is_rare), _MOST_MEETINGS, []
    of_source, of_target = np.zeros(len(sources.counts)), np.zeros(width)
    for index in np.random.default_rng(0).permutation(len(sources))[:_MOST_SENTENCES]:
        source, target = np.unique(sources[index]), np.unique(targets[index])
        source, target = source[source >= len(SPECIAL_SYMBOLS)], target[is_rare[target]]
        of_source[source] += 1
        of_target[target] += 1
        meetings.append((source[:, None] * width + target).ravel())
        if (room := room - len(meetings[-1])) <= 0:
            break
    met, of_both = np.unique(np.concatenate(meetings), return_counts=True)
    source, target = np.divmod(met, width)
    dice = of_both / (of_source[source] + of_target[target])
    order = np.lexsort((-dice, source))  # which leaves `source` as it is, for it is sorted
    chosen = order[np.arange(len(order)) - np.searchsorted(source, source) < candidates]
    return zip(source[chosen].tolist(), target[chosen].tolist(), strict=True)


def _fits(word: str) -> bool:
    """The file has no way to write a word that holds one of its separators."""
    return not any(separator in word for separator in " \t\r\n")
