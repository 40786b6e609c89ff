"""sacreBLEU and chrF of a model on a split of a data-bin."""

import logging
from typing import Any

from fairseq_ext.analysis.metrics import make_metric
from fairseq_ext.data.pairs import load_bitext
from fairseq_ext.data.vocabulary import read_dictionary
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, dictionary_path
from fairseq_ext.formats.languages import Pair, list_pairs
from fairseq_ext.formats.scores import METRICS, Evaluation, PairScores
from fairseq_ext.formats.subwords import join_tokens, subword_marker
from fairseq_ext.serving.translator import Translator

logger = logging.getLogger(__name__)


def evaluate(
    translator: Translator,
    data: DataBin,
    split: str = "test",
    pairs: list[Pair] | None = None,
    *,
    tokenised: bool = False,
    lowercase: bool = False,
    **options: Any,
) -> Evaluation:
    """Score `pairs`, by default all of the model's that `data` has. Options as in `translate`.

    `tokenised` adds the papers' protocol: BLEU on Moses's tokens, perhaps in `lowercase`.
    """
    chosen = [translator.find_pair(*p) for p in pairs] if pairs else _common_pairs(translator, data)
    splits = {pair: read_split(translator, data, split, pair) for pair in chosen}
    metrics = {n: make_metric(n) for n in METRICS if tokenised or n != "tokenised_bleu"}
    results = {}
    for pair, (sources, references) in splits.items():
        logger.info("translating %d sentences of %s", len(sources), pair)
        hypotheses = translator.translate(sources, *pair, **options)
        given = {"sources": sources, "hypotheses": hypotheses, "references": references}
        texts = _detokenised(given, pair) if data.is_tokenised else dict(given)
        for kind in ("hypotheses", "references") if tokenised else ():
            tokens = given[kind] if data.is_tokenised else _tokenised(given[kind], pair.target)
            texts[f"tokenised_{kind}"] = [line.lower() for line in tokens] if lowercase else tokens
        result = results[str(pair)] = PairScores({}, texts, *translator.engine.footprint(pair))
        for name, metric in metrics.items():
            outputs, expected = result.scored(name)
            result.scores[name] = metric.corpus_score(outputs, [expected]).score
    signatures = {name: str(metric.get_signature()) for name, metric in metrics.items()}
    if tokenised:
        signatures["tokenised_bleu"] += "|input:moses" + "-lowercased" * lowercase
    return Evaluation(split, results, signatures)


def _tokenised(lines: list[str], language: str) -> list[str]:
    from fairseq_ext.formats.moses import tokenise  # takes a second to import

    return [tokenise(line, language) for line in lines]


def _detokenised(texts: dict[str, list[str]], pair: Pair) -> dict[str, list[str]]:
    from fairseq_ext.formats.moses import detokenise

    return {
        kind: [
            detokenise(line, pair.source if kind == "sources" else pair.target) for line in lines
        ]
        for kind, lines in texts.items()
    }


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
