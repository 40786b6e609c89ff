"""The training split of a data-bin, in the ids of a model's words.

Words are matched by symbol, so the data-bin may have more of them than a trimmed model has.
"""

from pathlib import Path

import numpy as np
from fairseq.data import data_utils

from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import TEXT_DICTIONARY, DataBin, TextBin, dictionary_path
from fairseq_ext.formats.description import SPECIAL_SYMBOLS, Description
from fairseq_ext.formats.dictionaries import read_symbols
from fairseq_ext.text.languages import Pair, list_pairs, spell_like

_UNKNOWN = SPECIAL_SYMBOLS.index("<unk>")
_MOST_FOREIGN_TOKENS = 0.01


class TrainingText:
    """The sentences of one language, and how many of them hold each of the model's `words`."""

    def __init__(self, prefix: Path, dictionary: Path, words: list[str]) -> None:
        self._sentences = data_utils.load_indexed_dataset(str(prefix), combine=True)
        if self._sentences is None:
            raise UserError(f"there is no training text at {prefix}.bin")
        stored, ids = read_symbols(dictionary), {word: n for n, word in enumerate(words)}
        self._ids = np.array([ids.get(word, _UNKNOWN) for word in stored])
        counts = np.zeros(len(stored), dtype=np.int64)
        try:
            for index in range(len(self)):
                counts[self._sentences[index].numpy()] += 1
        except IndexError:
            raise UserError(f"{dictionary} is too short for the text of {prefix}.bin") from None
        foreign = counts * np.array([word not in ids for word in stored])
        if foreign.sum() > _MOST_FOREIGN_TOKENS * counts.sum():
            raise UserError(
                f"{dictionary.parent} was not split by this model's subwords: the model lacks "
                f"{foreign.sum() / counts.sum():.0%} of its tokens, such as "
                f"'{stored[foreign.argmax()]}'. Prepare it with --subword-model"
            )
        self.counts = np.bincount(self._ids, counts, len(words))

    def __len__(self) -> int:
        return len(self._sentences)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._ids[self._sentences[index].numpy()]


def training_sides(
    description: Description, data: DataBin | TextBin, pair: Pair
) -> tuple[TrainingText, TrainingText]:
    """Return the sources and the targets of `pair`. Monolingual text is both."""
    pair = Pair(*(spell_like(code, data.languages) for code in pair))
    if isinstance(data, TextBin):
        prefix = data.folder_of(pair.source) / "train"
        text = TrainingText(prefix, data.folder / TEXT_DICTIONARY, description.source_words)
        return text, text
    orders = pair, pair.reversed()
    stored = next((p for p in orders if any(data.folder.glob(f"train.{p}.*.idx"))), None)
    if stored is None:
        raise UserError(
            f"{data.folder} has no training text of {pair} to show which words are needed; "
            f"its pairs are {list_pairs(data.pairs)}"
        )
    source, target = (
        TrainingText(data.folder / f"train.{stored}.{code}", dictionary_path(data.folder, code), w)
        for code, w in zip(pair, (description.source_words, description.target_words), strict=True)
    )
    return source, target


def words_in_use(
    description: Description, data: DataBin | TextBin, pairs: list[Pair]
) -> tuple[set[str], set[str]]:
    """Return the words that the sources of `pairs` hold, and those that their targets hold."""
    sources, targets = set[str](), set[str]()
    for pair in pairs:
        source, target = training_sides(description, data, pair)
        sources.update(description.source_words[n] for n in source.counts.nonzero()[0])
        targets.update(description.target_words[n] for n in target.counts.nonzero()[0])
    return sources, targets
