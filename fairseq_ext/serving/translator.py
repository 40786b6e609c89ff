"""Translates raw text and scores given translations, in batches, with any engine."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice, zip_longest
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import EOS, the_only_pair
from fairseq_ext.formats.exported import read_words
from fairseq_ext.serving.decoding import Decoding, DecodingOptions
from fairseq_ext.serving.engine import Engine, Tokens, tokens_scored_at_once
from fairseq_ext.serving.text import InputReader, TextRules
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger(__name__)

_TOKENS_IN_A_BATCH = 4096


class Translation(NamedTuple):
    text: str
    score: float
    """The log-probability in nats, divided by length^length_penalty."""


class TargetScore(NamedTuple):
    """How likely the model finds a given translation."""

    score: float
    """The log-probability in nats, divided by length^length_penalty, as for a `Translation`."""
    tokens: list[str]
    """The translation's subwords, and then ``</s>``."""
    log_probs: list[float]
    """The log-probability of each of those, in nats."""


def check_decoding(beam: int, batch_size: int, nbest: int = 1, buffer_size: int = 1) -> None:
    Decoding(beam=beam, batch_size=batch_size, nbest=nbest, buffer_size=buffer_size)


class Translator:
    """A model that translates raw text, as `fairseq_ext.load` returns it.

    Its methods need no `source` or `target` where only one pair fits.
    """

    def __init__(self, engine: Engine, rules: TextRules | None = None) -> None:
        self.engine = engine
        self._rules = rules or TextRules(engine.description)

    def for_corpus(self, data: DataBin) -> "Translator":
        """Return a translator for the text of `data`, which is not tokenised or split again."""
        description = self.engine.description
        is_numbered_only = not data.manifest  # as fairseq-preprocess leaves it
        if is_numbered_only or data.is_tokenised:
            description = replace(description, moses=None)
        sources = {p.source for p in description.pairs_among(data.pairs)} & set(data.languages)
        words = (word for language in sources for word in read_words(data.folder, language))
        if is_numbered_only and set(description.source_words).issuperset(words):
            description = replace(description, subword_model=None, bpe_codes=None)
        return Translator(self.engine, TextRules(description, trusts_input=True))

    @property
    def splits_words(self) -> bool:
        """Tell whether it takes whole words, and splits them into subwords itself."""
        return self._rules.splitter is not None

    @property
    def pairs(self) -> list[str]:
        return [str(pair) for pair in self.engine.description.pairs]

    @overload
    def translate(  # type: ignore[overload-overlap]  # a str is an Iterable[str] too
        self,
        sentences: str,
        source: str | None = ...,
        target: str | None = ...,
        **options: "Unpack[DecodingOptions]",
    ) -> str: ...

    @overload
    def translate(
        self,
        sentences: Iterable[str],
        source: str | None = ...,
        target: str | None = ...,
        **options: "Unpack[DecodingOptions]",
    ) -> list[str]: ...

    def translate(
        self,
        sentences: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: "Unpack[DecodingOptions]",
    ) -> str | list[str]:
        """Return the best translation of each sentence, or of a lone string.

        The options are those of `stream`.
        """
        if isinstance(sentences, str):
            return self.translate([sentences], source, target, **options)[0]
        return [found[0].text for found in self.stream(sentences, source, target, **options)]

    def stream(
        self,
        sentences: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: "Unpack[DecodingOptions]",
    ) -> Iterator[list[Translation]]:
        """Yield the `nbest` translations of each sentence, in order; a blank one has one, blank.

        The options are the flags of ``fairseq-ext translate``, such as `beam`, `length_penalty`,
        `max_len_b` and `sampling`. Only `buffer_size` sentences are held at a time.
        """
        decoding = Decoding(**options)
        pair = self.find_pair(source, target)
        reader = InputReader(self._rules, pair, self.engine.max_source_tokens)
        numbered = enumerate(_lines(sentences), 1)

        def results() -> Iterator[list[Translation]]:
            if decoding.sampling:
                self.engine.seed(decoding.seed)
            while buffer := reader.read(islice(numbered, decoding.buffer_size)):
                for found in self._translate_buffer(buffer, pair, decoding):
                    yield found[: decoding.nbest]

        return results()

    @overload
    def score(  # type: ignore[overload-overlap]  # a str is an Iterable[str] too
        self,
        sentences: str,
        translations: str,
        source: str | None = ...,
        target: str | None = ...,
        *,
        length_penalty: float = ...,
        batch_size: int = ...,
    ) -> TargetScore: ...

    @overload
    def score(
        self,
        sentences: Iterable[str],
        translations: Iterable[str],
        source: str | None = ...,
        target: str | None = ...,
        *,
        length_penalty: float = ...,
        batch_size: int = ...,
    ) -> list[TargetScore]: ...

    def score(
        self,
        sentences: Iterable[str],
        translations: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        length_penalty: float = 1.0,
        batch_size: int = 64,
    ) -> TargetScore | list[TargetScore]:
        """Score the given translation of each sentence, or of a lone string."""
        scores = list(
            self.stream_scores(
                sentences,
                translations,
                source,
                target,
                length_penalty=length_penalty,
                batch_size=batch_size,
            )
        )
        return scores[0] if isinstance(sentences, str) else scores

    def stream_scores(
        self,
        sentences: Iterable[str],
        translations: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        length_penalty: float = 1.0,
        batch_size: int = 64,
        buffer_size: int = 2000,
    ) -> Iterator[TargetScore]:
        """Yield what `score` returns, holding only `buffer_size` sentences at a time."""
        Decoding(length_penalty=length_penalty, batch_size=batch_size, buffer_size=buffer_size)
        pair = self.find_pair(source, target)
        reader = InputReader(self._rules, pair, self.engine.max_source_tokens)
        numbered = _in_step(_lines(sentences), _lines(translations))

        def results() -> Iterator[TargetScore]:
            while buffer := list(islice(numbered, buffer_size)):
                sources = reader.read((number, text) for number, text, _ in buffer)
                targets = [self._target(number, text, pair) for number, _, text in buffer]
                scores = self._score_buffer(sources, targets, pair, batch_size)
                for tokens, log_probs in zip(targets, scores, strict=True):
                    score = sum(log_probs) / len(log_probs) ** length_penalty
                    yield TargetScore(score, tokens, log_probs)

        return results()

    def find_pair(self, source: str | None, target: str | None) -> Pair:
        engine = self.engine
        return the_only_pair(engine.description.find_pairs(source, target, engine.gates_by))

    def source_batches(self, sentences: Iterable[str], pair: Pair) -> Iterator[list[Tokens]]:
        """Yield the tokens of the sentences that are not blank, in batches, the longest first."""
        reader = InputReader(self._rules, pair, self.engine.max_source_tokens)
        read = reader.read(enumerate(sentences, 1))
        lengths = {index: len(tokens) for index, tokens in enumerate(read) if tokens}
        by_length = sorted(lengths, key=lambda i: -lengths[i])
        for batch in _batches(by_length, lengths, len(lengths), _TOKENS_IN_A_BATCH):
            yield [read[index] for index in batch]

    def _translate_buffer(
        self, buffer: list[Tokens], pair: Pair, decoding: Decoding
    ) -> list[list[Translation]]:
        results = [[Translation("", 0.0)] for _ in buffer]
        lengths = {index: len(tokens) for index, tokens in enumerate(buffer) if tokens}
        by_length = sorted(lengths, key=lambda i: -lengths[i])
        for search, group in groupby(by_length, key=lambda i: decoding.search_for(lengths[i])):
            for batch in _batches(list(group), lengths, decoding.batch_size, _TOKENS_IN_A_BATCH):
                decoded = self.engine.decode([buffer[i] for i in batch], pair, search)
                for index, hypotheses in zip(batch, decoded, strict=True):
                    results[index] = [
                        Translation(self._rules.text(tokens, pair), score)
                        for tokens, score in hypotheses
                    ]
        return results

    def _target(self, number: int, text: str, pair: Pair) -> Tokens:
        """Split a given translation, and end it unless it is too long for the model."""
        if not isinstance(text, str):
            raise UserError(f"translation {number} is {text!r}, not text")
        tokens, limit = self._rules.target_tokens(text, pair), self.engine.max_target_tokens
        if len(tokens) > limit:
            logger.warning(
                "translation %d is too long: only the first %d of its %d tokens are scored",
                number,
                limit,
                len(tokens),
            )
        return tokens[:limit] if len(tokens) > limit else [*tokens, EOS]

    def _score_buffer(
        self, sources: list[Tokens], targets: list[Tokens], pair: Pair, batch_size: int
    ) -> list[list[float]]:
        # A blank source stays blank, so that any other translation of it is impossible.
        results = [[0.0 if tokens == [EOS] else -inf] * len(tokens) for tokens in targets]
        lengths = {i: max(len(each), len(targets[i])) for i, each in enumerate(sources) if each}
        by_length = sorted(lengths, key=lambda i: -lengths[i])
        most = tokens_scored_at_once(self.engine.description)
        for batch in _batches(by_length, lengths, batch_size, most):
            texts = [targets[i][:-1] if targets[i][-1] == EOS else targets[i] for i in batch]
            scores = self.engine.score([sources[i] for i in batch], texts, pair)
            for index, log_probs in zip(batch, scores, strict=True):
                results[index] = log_probs[: len(targets[index])]
        return results


def _lines(text: Iterable[str]) -> Iterable[str]:
    return [text] if isinstance(text, str) else text


def _in_step(
    sentences: Iterable[str], translations: Iterable[str]
) -> Iterator[tuple[int, str, str]]:
    """Pair the lines up. Either side may end in further blank ones."""
    missing: Any = object()
    paired = 0
    for both in zip_longest(sentences, translations, fillvalue=missing):
        if missing not in both:
            paired += 1
            yield paired, *both
        elif any(line is not missing and line.strip() for line in both):
            fewer = "sentences" if both[0] is missing else "translations"
            raise UserError(
                f"each sentence needs one translation, but the {fewer} end after {paired}"
            )


def _batches(
    by_length: list[int], lengths: dict[int, int], most_sentences: int, most_tokens: int
) -> Iterator[list[int]]:
    """Cut the sentences `by_length`, which has the longest first, into batches."""
    while by_length:
        size = min(most_sentences, max(1, most_tokens // lengths[by_length[0]]))
        yield by_length[:size]
        by_length = by_length[size:]
