"""The text of a held-out split, for translating and scoring."""

import logging

from fairseq.data import Dictionary, FairseqDataset

from fairseq_ext.data.pairs import load_bitext
from fairseq_ext.data.vocabulary import read_dictionary
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, dictionary_path
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import join_tokens, subword_marker

logger = logging.getLogger(__name__)

UNKNOWN_IN_A_REFERENCE = "UNKNOWN"
"""It differs from a translation's ``<unk>``, so that two unknown words never count as a match."""


def read_sources(data: DataBin, split: str, pair: Pair, as_raw_text: bool) -> list[str]:
    """Return the sources as raw text, or else as the data-bin's tokens with spaces between."""
    raw = data.raw_text(split, pair, pair.source) if as_raw_text else None
    return _from_tokens(data, split, pair, 0, as_raw_text, "<unk>") if raw is None else raw


def read_targets(data: DataBin, split: str, pair: Pair, as_raw_text: bool) -> list[str]:
    """Return the references in the form that `read_sources` gives the sources."""
    raw = data.raw_text(split, pair, pair.target) if as_raw_text else None
    return _from_tokens(data, split, pair, 1, as_raw_text, "<unk>") if raw is None else raw


def read_references(data: DataBin, split: str, pair: Pair) -> list[str]:
    """Return the raw references, or else rebuild them from the data-bin's tokens."""
    raw = data.raw_text(split, pair, pair.target)
    if raw is not None:
        return raw
    references = _from_tokens(data, split, pair, 1, True, UNKNOWN_IN_A_REFERENCE)
    logger.warning(
        "%s keeps no raw %s text for %s: its references are rebuilt from tokens, and keep any "
        "tokenisation that they had",
        data.folder,
        split,
        pair,
    )
    return references


def _from_tokens(
    data: DataBin, split: str, pair: Pair, side: int, join: bool, unknown: str
) -> list[str]:
    data.require(pair)
    source, target = (read_dictionary(dictionary_path(data.folder, code)) for code in pair)
    bitext = load_bitext(data.folder, split, pair, (source, target))
    if bitext.target is None:
        raise UserError(f"{data.folder} has no references in its split '{split}' of {pair}")
    sentences: FairseqDataset = (bitext.source, bitext.target)[side]
    dictionary: Dictionary = (source, target)[side]
    marker = subword_marker(dictionary.symbols) if join else None
    lines = (dictionary.string(sentences[i], unk_string=unknown) for i in range(len(sentences)))
    return [join_tokens(line.split(" "), marker) for line in lines]
