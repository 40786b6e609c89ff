"""Raw text in, raw text out."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple, overload

from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.description import the_only_pair
from fairseq_ext.formats.languages import Pair
from fairseq_ext.formats.subwords import Subwords, join_tokens, subword_marker
from fairseq_ext.serving.engine import Engine, Search

logger = logging.getLogger(__name__)

_USUAL_MAX_LENGTH = 200  # fairseq-generate's default
_TOKENS_IN_A_BATCH = 4096


class Translation(NamedTuple):
    text: str
    score: float
    """Log-probability in nats, over length^length_penalty."""


class Translator:
    """Made by `fairseq_ext.load`. `source` and `target` may be left out if only one pair fits."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        model = engine.description.subword_model
        self._subwords = None if model is None else Subwords(model)
        self._marker = subword_marker(engine.description.target_words)

    @property
    def pairs(self) -> list[str]:
        return [str(pair) for pair in self.engine.description.pairs]

    @overload
    def translate(
        self, sentences: str, source: str | None = ..., target: str | None = ..., **options: Any
    ) -> str: ...

    @overload
    def translate(
        self,
        sentences: Iterable[str],
        source: str | None = ...,
        target: str | None = ...,
        **options: Any,
    ) -> list[str]: ...

    def translate(
        self,
        sentences: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: Any,
    ) -> str | list[str]:
        """The best translation of each sentence, or of a lone string. Options as in `stream`."""
        if isinstance(sentences, str):
            return self.translate([sentences], source, target, **options)[0]
        return [found[0].text for found in self.stream(sentences, source, target, **options)]

    def stream(
        self,
        sentences: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        beam: int = 5,
        length_penalty: float = 1.0,
        nbest: int = 1,
        batch_size: int = 64,
        buffer_size: int = 2000,
    ) -> Iterator[list[Translation]]:
        """Yield the `nbest` translations of each sentence, in order; a blank one has one, blank.

        Only `buffer_size` sentences are held at a time, and batched by length.
        """
        sizes = {"beam": beam, "nbest": nbest, "batch-size": batch_size, "buffer-size": buffer_size}
        problems = [f"--{name} must be at least 1" for name, size in sizes.items() if size < 1]
        if nbest > beam >= 1:
            problems.append(f"--nbest {nbest} needs a --beam at least as wide, not {beam}")
        refuse("cannot translate with these settings", problems)
        pair = self.find_pair(source, target)
        search = Search(beam, length_penalty, _USUAL_MAX_LENGTH)
        numbered = enumerate([sentences] if isinstance(sentences, str) else sentences, 1)

        def results() -> Iterator[list[Translation]]:
            while buffer := [self._tokens(*line) for line in islice(numbered, buffer_size)]:
                for found in self._translate_buffer(buffer, pair, search, batch_size):
                    yield found[:nbest]

        return results()

    def find_pair(self, source: str | None, target: str | None) -> Pair:
        engine = self.engine
        return the_only_pair(engine.description.find_pairs(source, target, engine.gates_by))

    def _tokens(self, number: int, text: str) -> list[str]:
        if not isinstance(text, str):
            raise UserError(f"sentence {number} is {text!r}, not text")
        tokens = text.split() if self._subwords is None else self._subwords.split(text)
        limit = self.engine.max_source_tokens
        if len(tokens) > limit:
            logger.warning(
                "line %d is too long: only the first %d of its %d tokens are translated",
                number,
                limit,
                len(tokens),
            )
        return tokens[:limit]

    def _translate_buffer(
        self, buffer: list[list[str]], pair: Pair, search: Search, batch_size: int
    ) -> list[list[Translation]]:
        results = [[Translation("", 0.0)] for _ in buffer]
        by_length = sorted(
            (i for i in range(len(buffer)) if buffer[i]), key=lambda i: -len(buffer[i])
        )
        for max_length, group in groupby(by_length, key=lambda i: _max_length(len(buffer[i]))):
            waiting = list(group)
            while waiting:
                size = min(batch_size, max(1, _TOKENS_IN_A_BATCH // len(buffer[waiting[0]])))
                batch, waiting = waiting[:size], waiting[size:]
                decoded = self.engine.decode(
                    [buffer[i] for i in batch], pair, search._replace(max_length=max_length)
                )
                for index, hypotheses in zip(batch, decoded, strict=True):
                    results[index] = [
                        Translation(join_tokens(tokens, self._marker), score)
                        for tokens, score in hypotheses
                    ]
        return results


def _max_length(source_tokens: int) -> int:
    """At least twice the source, in steps, so that it never depends on the rest of the batch."""
    return _USUAL_MAX_LENGTH * -(-2 * source_tokens // _USUAL_MAX_LENGTH)
