"""Made-up languages that translate word for word, so that the benchmark needs no download."""

import random
import string
from itertools import accumulate
from pathlib import Path

from benchmarks import common
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.prepare import prepare
from fairseq_ext.text.languages import parse_pairs


def data_bin(folder: Path, words: int, longest: int, sentences: int, held_out: int) -> Path:
    """Each language has so many `words`, whose frequencies follow Zipf's law."""
    rng, pairs = random.Random(1), parse_pairs(common.PAIRS)
    languages = sorted({language for pair in pairs for language in pair})
    lexicons = {
        language: ["".join(rng.choices(string.ascii_lowercase, k=4)) for _ in range(words)]
        for language in languages
    }
    frequencies = list(accumulate(1 / (rank + 1) for rank in range(words)))
    (folder / "raw").mkdir(parents=True)
    for split, count in (("train", sentences), ("valid", held_out), ("test", held_out)):
        lengths = (rng.randint(4, longest) for _ in range(count))
        meanings = [rng.choices(range(words), cum_weights=frequencies, k=n) for n in lengths]
        for language, lexicon in lexicons.items():
            text = "".join(" ".join(lexicon[i] for i in each) + "\n" for each in meanings)
            (folder / f"raw/{split}.{language}").write_text(text, encoding="utf-8")
    options = PrepareOptions(vocab_size=2 * words * len(languages))
    prepare(folder / "raw", pairs, folder / "bin", options)
    return folder / "bin"
