"""Scores a model on a split of a data-bin."""

import logging
from dataclasses import replace
from typing import Any

from fairseq_ext.analysis.scoring.costs import measure_cost
from fairseq_ext.data.held_out import read_references, read_sources, read_targets
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.score_files import reference_kinds
from fairseq_ext.formats.scores import Evaluation, PairScores
from fairseq_ext.serving.translator import Translator
from fairseq_ext.text.languages import Pair, list_pairs
from fairseq_ext.text.scoring import as_in_papers, as_scored
from fairseq_ext.text.tokenisers import TokeniserChoice

logger = logging.getLogger(__name__)


def evaluate(
    translator: Translator,
    data: DataBin,
    split: str = "test",
    pairs: list[Pair] | None = None,
    *,
    tokenised: bool = False,
    lowercase: bool = False,
    tokenize: str | None = None,
    cost_sentences: int | None = 0,
    **options: Any,
) -> Evaluation:
    """Score `pairs`, by default all of the model's that `data` has.

    `tokenised` adds the papers' protocol: BLEU on Moses's tokens, perhaps in `lowercase`.
    `tokenize` names sacreBLEU's tokeniser, and `options` go to `Translator.translate`.
    FLOPs and latency are measured on `cost_sentences` of each pair; None takes the usual number.
    """
    translator = translator.for_corpus(data)
    choice, chosen = TokeniserChoice.parse(tokenize), choose_pairs(translator, data, pairs)
    choice.require_among([pair.target for pair in chosen])
    splits = {pair: read_split(translator, data, split, pair) for pair in chosen}
    results = {}
    for pair, (sources, references) in splits.items():
        logger.info("translating %d sentences of %s", len(sources), pair)
        hypotheses = translator.translate(sources, pair.source, pair.target, **options)
        every = [references, *data.further_references(split, pair)]
        given = dict(zip(reference_kinds(len(every)), every, strict=True), hypotheses=hypotheses)
        texts = {"sources": as_scored(sources, pair.source, data.is_tokenised)}
        for kind, lines in given.items():
            texts[kind] = as_scored(lines, pair.target, data.is_tokenised)
        size = translator.engine.footprint(pair)
        result = PairScores(scores={}, texts=texts, depths=size.depths, parameters=size.parameters)
        if cost_sentences != 0:
            targets = read_targets(data, split, pair, translator.splits_words)
            result.cost = measure_cost(
                translator, pair, sources, targets, cost_sentences, **options
            )
        tokeniser = choice.choose(pair.target, references)
        for metric in ("bleu", "chrf", "chrf++"):
            result = result.with_score(metric, tokeniser)
        if tokenised:
            result = _with_papers_bleu(result, given, pair.target, data.is_tokenised, lowercase)
        results[str(pair)] = result
    return Evaluation.of(split, results)


def choose_pairs(translator: Translator, data: DataBin, named: list[Pair] | None) -> list[Pair]:
    """Return the `named` pairs as the model spells them, or else all that it shares with `data`."""
    if named:
        return [translator.find_pair(pair.source, pair.target) for pair in named]
    known = translator.engine.description.pairs_among(data.pairs)
    if not known:
        raise UserError(
            f"the model has no tags for {list_pairs(data.pairs)}, the pairs of {data.folder}; "
            "prepare the data under the model's own language codes"
        )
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
    """Return the sources, as the translator takes them, and the first references."""
    splits_itself = translator.for_corpus(data).splits_words
    return read_sources(data, split, pair, splits_itself), read_references(data, split, pair)


def _with_papers_bleu(
    result: PairScores,
    given: dict[str, list[str]],
    language: str,
    came_tokenised: bool,
    lowercase: bool,
) -> PairScores:
    texts, splitter = dict(result.texts), "moses"
    for kind, lines in given.items():
        if not came_tokenised:
            lines, splitter = as_in_papers(lines, language, given["references"])
        texts[f"tokenised_{kind}"] = [line.lower() for line in lines] if lowercase else lines
    result = replace(result, texts=texts).with_score("tokenised_bleu", "none")
    result.signatures["tokenised_bleu"] += f"|input:{splitter}" + "-lowercased" * lowercase
    return result
