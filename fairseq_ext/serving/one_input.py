"""Translates the lines of one input, through the text pipeline or verbatim."""

import logging
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import islice

from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.serving.batching import decode_in_batches
from fairseq_ext.serving.decoding import Decoding
from fairseq_ext.serving.engine import Engine, SearchSettings, Tokens
from fairseq_ext.serving.text import InputReader, TextRules, require_text
from fairseq_ext.text.languages import Pair, is_one_language
from fairseq_ext.text.pipeline import faults
from fairseq_ext.text.pipeline.glossary import Glossary
from fairseq_ext.text.pipeline.jobs import Draft, Job, Query, Ranked, run, together
from fairseq_ext.text.pipeline.translating import ModelTraits, Pipeline

logger = logging.getLogger(__name__)

_FORBIDDEN_REPEAT = 3  # tokens


def translates_sentences(description: Description, pair: Pair) -> bool:
    """Tell a translator from a model that needs its input whole, such as a summariser."""
    is_bart = description.framing is not None and description.framing["family"] == "bart"
    is_taught = pair in description.pairs and all(map(is_one_language, pair))
    return pair.source != pair.target and (is_taught or not is_bart)


class OneInput:
    def __init__(
        self,
        engine: Engine,
        rules: TextRules,
        pair: Pair,
        decoding: Decoding,
        *,
        verbatim: bool,
        glossary: Glossary | None,
        needs_scores: bool,
    ) -> None:
        self._engine, self._rules, self._pair, self._decoding = engine, rules, pair, decoding
        self._verbatim, self._needs_scores = verbatim, needs_scores
        self._own_search = engine.description.search
        self._search_for = cache(self._search)
        self._reader = InputReader(rules, pair, engine.max_source_tokens)
        self._tokens = lru_cache(decoding.buffer_size)(partial(rules.tokens, pair=pair))
        self._pipeline = None
        is_whole = rules.needs_split_input or not translates_sentences(engine.description, pair)
        if not (verbatim or is_whole):
            has_limit = decoding.max_len_a is not None or decoding.max_len_b is not None
            model = ModelTraits(
                pair, self._tokens, rules.lacks, engine.max_source_tokens, has_limit
            )
            self._pipeline = Pipeline(model, glossary)
        elif glossary is not None:
            raise UserError(
                "a glossary needs raw sentences, but these lines reach the model as they are: it "
                "is run verbatim, is no translator, or has no subword model. Drop --glossary"
            )

    def translate(self, lines: Iterable[str]) -> Iterator[Ranked]:
        """Yield the hypotheses of each line, and warn of the faults of the best."""
        if self._search_for(1).sampling:
            self._engine.seed(self._decoding.seed)
        numbered = enumerate(lines, 1)
        while buffer := list(islice(numbered, self._decoding.buffer_size)):
            if self._pipeline is None:
                self._reader.require_split({n: require_text(n, line).split() for n, line in buffer})
            found = run(together(self._line(*each) for each in buffer), self._decode)
            for (number, _), ranked in zip(buffer, found, strict=True):
                reasons = [
                    faults.EXPLANATIONS[f] for f in ranked[0].faults if f != faults.SHORTENED
                ]
                if reasons and not self._verbatim:
                    logger.warning("line %d: %s", number, "; ".join(reasons))
                yield ranked

    def _line(self, number: int, line: str) -> Job[Ranked]:
        if self._pipeline is None or self._rules.is_prepared(require_text(number, line)):
            self._reader.warn(number, self._tokens(line))
            (found,) = yield [Query(line)]
            return found
        parts = self._pipeline.parse(line)
        self._reader.warn_if_unknown(number, self._tokens(self._pipeline.prose(parts)))
        return (yield from self._pipeline.translate(parts))

    def _decode(self, queries: list[Query]) -> list[Ranked]:
        engine, found = self._engine, {}
        for is_remedy in (False, True):
            places = [i for i, each in enumerate(queries) if each.forbids_repeats == is_remedy]
            sources = [self._tokens(queries[i].text) for i in places]
            decoded = decode_in_batches(
                engine,
                [source[: engine.max_source_tokens] for source in sources],
                self._pair,
                partial(self._search_for, is_remedy=is_remedy),
                self._decoding.batch_size,
            )
            for place, source, ranked in zip(places, sources, decoded, strict=True):
                found[place] = [self._judged(source, *h) for h in ranked[: self._decoding.nbest]]
        return [found[place] for place in range(len(queries))]

    def _search(self, source_tokens: int, is_remedy: bool = False) -> SearchSettings:
        search = self._decoding.search_for(source_tokens, self._own_search)
        if is_remedy:
            size = min(search.no_repeat_ngram_size or _FORBIDDEN_REPEAT, _FORBIDDEN_REPEAT)
            search = search._replace(no_repeat_ngram_size=size, min_length=search.min_length or 1)
        return search._replace(needs_scores=self._needs_scores)

    def _judged(self, source: Tokens, tokens: Tokens, score: float) -> Draft:
        engine, text = self._engine, self._rules.text(tokens, self._pair)
        read = source[: engine.max_source_tokens]
        search = self._search_for(len(read))
        has = {
            faults.LOOP: faults.loops(tokens, read),
            faults.CUT_OFF: len(tokens) >= min(search.max_length, engine.max_target_tokens),
            faults.EMPTY: bool(source) and not text,
            faults.SHORTENED: len(read) < len(source),
        }
        length = len(tokens) + 1
        log_prob = score * length**search.length_penalty
        return Draft(text, log_prob, length, tuple(filter(has.get, has)))
