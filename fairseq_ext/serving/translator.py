"""Translates raw text and scores given translations, with any engine."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, NamedTuple, cast, overload

from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import EOS, the_only_pair
from fairseq_ext.formats.exported import read_words
from fairseq_ext.serving.batching import in_batches, score_in_batches
from fairseq_ext.serving.decoding import Decoding, DecodingOptions
from fairseq_ext.serving.engine import Engine, Tokens
from fairseq_ext.serving.one_input import OneInput
from fairseq_ext.serving.text import InputReader, TextRules
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.pipeline.glossary import Rows, Terms, glossary_of, read_terms

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger(__name__)


class _TextAndScore(NamedTuple):
    text: str
    score: float
    """The log-probability in nats, divided by length^length_penalty, over all of its sentences."""


class Translation(_TextAndScore):
    """It unpacks as ``text, score``, and also says what is wrong with it."""

    faults: tuple[str, ...] = ()
    """Any of ``loop``, ``cut off``, ``empty``, ``guessed`` and ``shortened``."""

    def __new__(cls, text: str, score: float, faults: tuple[str, ...] = ()) -> "Translation":
        self = super().__new__(cls, text, score)
        self.faults = faults
        return self

    def __repr__(self) -> str:
        return f"Translation(text={self.text!r}, score={self.score!r}, faults={self.faults!r})"


class TranslationOptions(DecodingOptions, total=False):
    """Beside those of decoding, a call may name another glossary than `load` was given."""

    glossary: Terms | None


class TargetScore(NamedTuple):
    """How likely the model finds a given translation."""

    score: float
    """The log-probability in nats, divided by length^length_penalty, as for a `Translation`."""
    tokens: list[str]
    """The translation's subwords, and then ``</s>``."""
    log_probs: list[float]
    """The log-probability of each of those, in nats."""


class Translator:
    """A model that translates raw text, as `fairseq_ext.load` returns it.

    Its methods need no `source` or `target` where only one pair fits.
    """

    def __init__(
        self,
        engine: Engine,
        rules: TextRules | None = None,
        *,
        verbatim: bool = False,
        terms: Rows | None = None,
    ) -> None:
        self.engine = engine
        self._rules = rules or TextRules(engine.description)
        self._verbatim = verbatim
        self._glossary_for = cache(partial(glossary_of, terms))

    def for_corpus(self, data: DataBin) -> "Translator":
        """Return a verbatim translator for `data`, whose text is not tokenised or split again."""
        description = self.engine.description
        is_numbered_only = not data.manifest  # as fairseq-preprocess leaves it
        if is_numbered_only or data.is_tokenised:
            description = replace(description, moses=None)
        sources = {p.source for p in description.pairs_among(data.pairs)} & set(data.languages)
        words = (word for language in sources for word in read_words(data.folder, language))
        if is_numbered_only and set(description.source_words).issuperset(words):
            description = replace(description, subword_model=None, bpe_codes=None)
        return Translator(self.engine, TextRules(description, trusts_input=True), verbatim=True)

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
        **options: "Unpack[TranslationOptions]",
    ) -> str: ...

    @overload
    def translate(
        self,
        sentences: Iterable[str],
        source: str | None = ...,
        target: str | None = ...,
        **options: "Unpack[TranslationOptions]",
    ) -> list[str]: ...

    def translate(
        self,
        sentences: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: "Unpack[TranslationOptions]",
    ) -> str | list[str]:
        """Return the best translation of each line, or of a lone string.

        The options are those of `stream`.
        """
        if isinstance(sentences, str):
            return self.translate([sentences], source, target, **options)[0]
        return list(self.stream_texts(sentences, source, target, **options))

    def stream_texts(
        self,
        sentences: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: "Unpack[TranslationOptions]",
    ) -> Iterator[str]:
        """Yield what `translate` returns. It is faster than `stream`, as it needs no scores."""
        results = self._decode(sentences, source, target, options, needs_scores=False)
        return (found[0].text for found in results)

    def stream(
        self,
        sentences: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: "Unpack[TranslationOptions]",
    ) -> Iterator[list[Translation]]:
        """Yield the `nbest` translations of each line, in order; a blank one has one, blank.

        The options are the flags of ``fairseq-ext translate``, such as `beam`, `length_penalty`,
        `sampling`, `verbatim` and `glossary`. Only `buffer_size` lines are held at a time.
        """
        return self._decode(sentences, source, target, options, needs_scores=True)

    @overload
    def score(  # type: ignore[overload-overlap]  # a str is an Iterable[str] too
        self,
        sentences: str,
        translations: str,
        source: str | None = ...,
        target: str | None = ...,
        *,
        length_penalty: float | None = ...,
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
        length_penalty: float | None = ...,
        batch_size: int = ...,
    ) -> list[TargetScore]: ...

    def score(
        self,
        sentences: Iterable[str],
        translations: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        length_penalty: float | None = None,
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
        length_penalty: float | None = None,
        batch_size: int = 64,
        buffer_size: int = 2000,
    ) -> Iterator[TargetScore]:
        """Yield what `score` returns, holding only `buffer_size` sentences at a time."""
        given = Decoding(
            length_penalty=length_penalty, batch_size=batch_size, buffer_size=buffer_size
        )
        exponent = given.search_for(1, self.engine.description.search).length_penalty
        pair = self.find_pair(source, target)
        reader = InputReader(self._rules, pair, self.engine.max_source_tokens)
        numbered = _in_step(_lines(sentences), _lines(translations))

        def results() -> Iterator[TargetScore]:
            while buffer := list(islice(numbered, buffer_size)):
                sources = reader.read((number, text) for number, text, _ in buffer)
                targets = [self._target(number, text, pair) for number, _, text in buffer]
                scores = score_in_batches(self.engine, sources, targets, pair, batch_size)
                for tokens, log_probs in zip(targets, scores, strict=True):
                    score = sum(log_probs) / len(log_probs) ** exponent
                    yield TargetScore(score, tokens, log_probs)

        return results()

    def find_pair(self, source: str | None, target: str | None) -> Pair:
        engine = self.engine
        return the_only_pair(engine.description.find_pairs(source, target, engine.gates_by))

    def source_batches(self, sentences: Iterable[str], pair: Pair) -> Iterator[list[Tokens]]:
        """Yield the tokens of the sentences that are not blank, in batches, the longest first."""
        reader = InputReader(self._rules, pair, self.engine.max_source_tokens)
        return in_batches(reader.read(enumerate(sentences, 1)))

    def _decode(
        self,
        lines: Iterable[str],
        source: str | None,
        target: str | None,
        options: TranslationOptions,
        needs_scores: bool,
    ) -> Iterator[list[Translation]]:
        pair = self.find_pair(source, target)
        if "glossary" in options:
            glossary = glossary_of(read_terms(options.pop("glossary")), pair)
        else:
            glossary = self._glossary_for(pair)
        decoding = Decoding(**cast(DecodingOptions, options))
        exponent = decoding.search_for(1, self.engine.description.search).length_penalty
        found = OneInput(
            self.engine,
            self._rules,
            pair,
            decoding,
            verbatim=self._verbatim if decoding.verbatim is None else decoding.verbatim,
            glossary=glossary,
            needs_scores=needs_scores,
        ).translate(_lines(lines))
        return (
            [Translation(h.text, h.log_prob / max(h.length, 1) ** exponent, h.faults) for h in each]
            for each in found
        )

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


def _lines(text: Iterable[str]) -> Iterable[str]:
    return [text] if isinstance(text, str) else text


def _in_step(
    sentences: Iterable[str], translations: Iterable[str]
) -> Iterator[tuple[int, str, str]]:
    """Pair the lines up. Either side may end in further blank ones."""
    paired = 0
    for sentence, translation in zip_longest(enumerate(sentences), enumerate(translations)):
        if sentence and translation:
            paired += 1
            yield paired, sentence[1], translation[1]
        elif any(rest and rest[1].strip() for rest in (sentence, translation)):
            fewer = "translations" if sentence else "sentences"
            raise UserError(
                f"each sentence needs one translation, but the {fewer} end after {paired}"
            )
