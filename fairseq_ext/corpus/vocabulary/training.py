"""Learns one SentencePiece model for all languages."""

import io
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

from sentencepiece import SentencePieceTrainer

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.data.sampling import quotas
from fairseq_ext.errors import UserError
from fairseq_ext.text.subwords import Subwords, normalise

_MAX_SENTENCES = 1_000_000
_MAX_BYTES = 4192  # SentencePiece skips a longer sentence without a word


def train_subwords(spools: list[Spool], options: PrepareOptions) -> Subwords:
    return learn_subwords(fair_sample(spools, options), options)


def learn_subwords(sentences: Iterable[str], options: PrepareOptions) -> Subwords:
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=(part for text in sentences for part in _short_parts(text)),
            model_writer=model,
            model_type=options.subword_type,
            vocab_size=options.vocab_size,
            hard_vocab_limit=False,  # a small corpus gets a smaller vocabulary
            character_coverage=options.character_coverage,
            normalization_rule_name="identity",  # so that the output is spelt like the references
            split_digits=True,
            bos_id=0,  # fairseq's order
            pad_id=1,
            eos_id=2,
            unk_id=3,
            num_threads=4,  # fixed, since it changes the result
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        if needed is None:
            raise UserError(f"SentencePiece cannot learn from this text: {error}") from None
        raise UserError(
            f"--vocab-size {options.vocab_size} is below the {needed[1]} symbols that this text's "
            "characters need; raise it, or lower --character-coverage"
        ) from None
    return Subwords(model.getvalue())


def _short_parts(text: str) -> list[str]:
    if len(text.encode()) <= _MAX_BYTES:
        return [text]
    return textwrap.wrap(text, _MAX_BYTES // 4, break_on_hyphens=False)


def fair_sample(spools: list[Spool], options: PrepareOptions) -> Iterator[str]:
    """Yield training sentences, each language's in proportion to its size^(1/temperature).

    Each character of the corpus follows once, so that no reference holds ``<unk>``.
    """
    sizes: Counter[str] = Counter()
    for spool in spools:
        for language in spool.pair:
            sizes[language] += spool.sizes.get("train", 0)
    sizes = +sizes  # without the languages that have only held-out text
    total = min(sizes.total(), _MAX_SENTENCES)
    shares = quotas(list(sizes.values()), options.subword_temperature, total)
    quota, credit = dict(zip(sizes, shares, strict=True)), dict.fromkeys(sizes, 0)
    alphabet: set[str] = set()
    for spool in spools:
        for split in spool.sizes:
            for row in spool.read(split):
                for language, text in zip(spool.pair, row, strict=True):
                    alphabet.update(text)
                    if split == "train":
                        earned = credit[language] + quota[language]
                        copies, credit[language] = divmod(earned, sizes[language])
                        yield from [normalise(text)] * copies if copies else ()
    yield from filter(str.strip, sorted(alphabet))
