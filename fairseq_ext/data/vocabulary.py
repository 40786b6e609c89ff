"""The model's two dictionaries, and how a data-bin's dictionaries map onto them."""

import io
import logging
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path

import torch
from fairseq.data import Dictionary, FairseqDataset
from torch import Tensor

from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, dictionary_path
from fairseq_ext.formats.description import EOS, Description, language_tokens_for
from fairseq_ext.formats.dictionaries import unescaped
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)

_SAMPLED_SENTENCES = 100
_EOS = 2  # in every fairseq dictionary


def read_dictionary(path: Path) -> Dictionary:
    return deepcopy(_read(path))


def symbols_in(path: Path) -> list[str]:
    return list(_read(path).symbols)


def _read(path: Path) -> Dictionary:
    try:
        return _parse(path.read_text(encoding="utf-8"))
    except Exception as error:  # fairseq raises many kinds
        raise UserError(f"cannot read the dictionary {path}: {error}") from None


@lru_cache(maxsize=2)  # each language has a copy, and NLLB's takes fairseq a second
def _parse(text: str) -> Dictionary:
    dictionary = Dictionary.load(io.StringIO(text))
    dictionary.symbols = list(map(unescaped, dictionary.symbols))
    dictionary.indices = {symbol: row for row, symbol in enumerate(dictionary.symbols)}
    return dictionary


def make_dictionary(symbols: Iterable[str]) -> Dictionary:
    dictionary = Dictionary()
    refill(dictionary, symbols)
    return dictionary


def refill(dictionary: Dictionary, symbols: Iterable[str]) -> None:
    """Replace the symbols in place, since fairseq-generate takes the dictionaries early."""
    dictionary.symbols = list(dict.fromkeys(symbols))
    dictionary.count = [1] * len(dictionary.symbols)
    dictionary.indices = {symbol: row for row, symbol in enumerate(dictionary.symbols)}


def describe(
    data: DataBin,
    pairs: list[Pair],
    decoder_langtok: bool = False,
    encoder_langtok: str | None = None,
) -> Description:
    """Describe a new model of `pairs`. Each side joins the dictionaries of its languages."""
    for pair in pairs:
        data.require(pair)
    sources = sorted({pair.source for pair in pairs})
    targets = sorted({pair.target for pair in pairs})
    decoder_langtok = decoder_langtok or len(targets) > 1
    return Description(
        pairs=pairs,
        source_words=_union_of_words(data, sources),
        target_words=_union_of_words(data, targets),
        subword_model=data.subword_model(),
        target_subword_model=data.target_subword_model(),
        language_tokens=language_tokens_for(pairs, decoder_langtok, encoder_langtok),
        decoder_langtok=decoder_langtok,
        encoder_langtok=encoder_langtok,
    )


def _union_of_words(data: DataBin, languages: list[str]) -> list[str]:
    paths = (dictionary_path(data.folder, name) for name in languages)
    return list(dict.fromkeys(word for path in paths for word in symbols_in(path)))


def id_mapping(
    path: Path, model_dictionary: Dictionary, sentences: FairseqDataset
) -> Tensor | None:
    """Return the model's id for each id of the dictionary at `path`, or None if they agree.

    A sample of the `sentences` that it numbers shows whether it is too small for them.
    """
    words = symbols_in(path)
    sample = range(0, len(sentences), len(sentences) // _SAMPLED_SENTENCES + 1)
    highest = max((int(sentences[index].max()) for index in sample), default=0)
    if highest >= len(words):
        raise UserError(
            f"{path} has {len(words)} symbols, but the text beside it uses number {highest}; "
            "restore the dictionary that the text was binarised with"
        )
    if words == model_dictionary.symbols[: len(words)]:
        return None
    # fairseq-preprocess pads a dictionary with words that no sentence holds.
    unknown = [w for w in words if w not in model_dictionary and not w.startswith("madeupword")]
    if unknown and _extends(words, model_dictionary.symbols):
        logger.warning("%s adds %d symbols, which this model reads as <unk>", path, len(unknown))
    elif unknown:
        raise UserError(
            f"{path} is not the dictionary that this model was trained with: the model lacks "
            f"{len(unknown)} of its {len(words)} symbols, such as '{unknown[0]}'. Use the training "
            "data-bin, or prepare this one with --subword-model"
        )
    return torch.tensor([model_dictionary.index(word) for word in words])


def _extends(words: list[str], symbols: list[str]) -> bool:
    """Tell whether `words` begin with all of a model's, as ``prepare`` extends them."""
    own = [symbol for symbol in symbols if not symbol.startswith("__") or symbol in words]
    return words[: len(own)] == own


def mark_languages(tokens: Tensor, own: Description, side: str, pairs: Sequence[Pair]) -> Tensor:
    """Put the marks of the model that `own` describes wherever `tokens` [B, T] has another's.

    A mark is EOS or a language token. `pairs` has each sentence's pair, or one pair for all.
    """
    words = len(own.source_words if side == "encoder" else own.target_words)
    symbols = map(own.source_end if side == "encoder" else own.decoder_start, pairs)
    marks = [[_EOS if each == EOS else words + own.language_tokens.index(each)] for each in symbols]
    return tokens.new_tensor(marks).where((tokens >= words) | (tokens == _EOS), tokens)
