"""sacreBLEU and chrF of a model on a split of a data-bin."""

import logging
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from fairseq_ext.data.pairs import load_bitext
from fairseq_ext.data.vocabulary import read_dictionary
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, dictionary_path
from fairseq_ext.formats.languages import Pair, list_pairs
from fairseq_ext.formats.subwords import join_tokens, subword_marker
from fairseq_ext.serving.translator import Translator

logger = logging.getLogger(__name__)


@dataclass
class PairScores:
    bleu: float
    chrf: float
    hypotheses: list[str]


@dataclass
class Evaluation:
    split: str
    pairs: dict[str, PairScores]
    signatures: dict[str, str]

    def mean(self, metric: str) -> float:
        return fmean(getattr(scores, metric) for scores in self.pairs.values())

    def to_json(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "pairs": {
                name: {"bleu": each.bleu, "chrf": each.chrf, "sentences": len(each.hypotheses)}
                for name, each in self.pairs.items()
            },
            "mean": {metric: self.mean(metric) for metric in ("bleu", "chrf")},
            "signatures": self.signatures,
        }


def evaluate(
    translator: Translator,
    data: DataBin,
    split: str = "test",
    pairs: list[Pair] | None = None,
    **options: Any,
) -> Evaluation:
    """Score `pairs`, by default all of the model's that `data` has. Options as in `translate`."""
    chosen = [translator.find_pair(*p) for p in pairs] if pairs else _common_pairs(translator, data)
    texts = {pair: read_split(translator, data, split, pair) for pair in chosen}
    bleu, chrf = BLEU(), CHRF()
    scores = {}
    for pair, (sources, references) in texts.items():
        logger.info("translating %d sentences of %s", len(sources), pair)
        hypotheses = translator.translate(sources, *pair, **options)
        scores[str(pair)] = PairScores(
            bleu.corpus_score(hypotheses, [references]).score,
            chrf.corpus_score(hypotheses, [references]).score,
            hypotheses,
        )
    signatures = {"bleu": str(bleu.get_signature()), "chrf": str(chrf.get_signature())}
    return Evaluation(split, scores, signatures)


def _common_pairs(translator: Translator, data: DataBin) -> list[Pair]:
    known = translator.engine.description.pairs
    common = [pair for pair in known if pair in data.pairs or pair.reversed() in data.pairs]
    if not common:
        raise UserError(
            f"the model's pairs are {list_pairs(known)}, "
            f"but those of {data.folder} are {list_pairs(data.pairs)}"
        )
    if missing := [pair for pair in known if pair not in common]:
        logger.warning("%s has no text for %s", data.folder, list_pairs(missing))
    return common


def read_split(
    translator: Translator, data: DataBin, split: str, pair: Pair
) -> tuple[list[str], list[str]]:
    """The sources, as the translator takes them, and the references."""
    sources, references = (data.raw_text(split, pair, language) for language in pair)
    splits_itself = translator.engine.description.subword_model is not None
    if sources is not None and references is not None and splits_itself:
        return sources, references
    data.require(pair)
    dictionaries = (
        read_dictionary(dictionary_path(data.folder, pair.source)),
        read_dictionary(dictionary_path(data.folder, pair.target)),
    )
    bitext = load_bitext(data.folder, split, pair, dictionaries)
    if bitext.target is None:
        raise UserError(f"{data.folder} has no references in its split '{split}' of {pair}")

    def texts(side: Any, dictionary: Any, join: bool, unknown: str) -> list[str]:
        marker = subword_marker(dictionary.symbols) if join else None
        lines = (dictionary.string(side[i], unk_string=unknown) for i in range(len(side)))
        return [join_tokens(line.split(" "), marker) for line in lines]

    if references is None:
        logger.warning(
            "%s keeps no raw %s text for %s: its references are rebuilt from tokens, and keep any "
            "tokenisation that they had",
            data.folder,
            split,
            pair,
        )
        references = texts(bitext.target, dictionaries[1], True, "UNKNOWN")
    return texts(bitext.source, dictionaries[0], splits_itself, "<unk>"), references
