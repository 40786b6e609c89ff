"""Translates raw text, in batches, with any engine."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice
from typing import TYPE_CHECKING, NamedTuple, TypedDict, overload

from fairseq_ext.errors import refuse
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import the_only_pair
from fairseq_ext.formats.exported import read_words
from fairseq_ext.formats.languages import Pair
from fairseq_ext.formats.lengths import USUAL_MAX_LENGTH, max_length_for
from fairseq_ext.serving.engine import Engine, SearchSettings
from fairseq_ext.serving.text import InputReader, TextRules

if TYPE_CHECKING:
    from typing_extensions import Unpack

_TOKENS_IN_A_BATCH = 4096


class Translation(NamedTuple):
    text: str
    score: float
    """The log-probability in nats, divided by length^length_penalty."""


class DecodingOptions(TypedDict, total=False):
    """The keyword arguments of `Translator.stream`."""

    beam: int
    length_penalty: float
    nbest: int
    batch_size: int
    buffer_size: int


def check_decoding(beam: int, batch_size: int, nbest: int = 1, buffer_size: int = 1) -> None:
    sizes = {"beam": beam, "nbest": nbest, "batch-size": batch_size, "buffer-size": buffer_size}
    problems = [f"--{name} must be at least 1" for name, size in sizes.items() if size < 1]
    if nbest > beam >= 1:
        problems.append(f"--nbest {nbest} needs a --beam at least as wide, not {beam}")
    refuse("cannot translate with these settings", problems)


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
        check_decoding(beam, batch_size, nbest, buffer_size)
        pair = self.find_pair(source, target)
        search = SearchSettings(
            beam=beam, length_penalty=length_penalty, max_length=USUAL_MAX_LENGTH
        )
        reader = InputReader(self._rules, pair, self.engine.max_source_tokens)
        numbered = enumerate([sentences] if isinstance(sentences, str) else sentences, 1)

        def results() -> Iterator[list[Translation]]:
            while buffer := reader.read(islice(numbered, buffer_size)):
                for found in self._translate_buffer(buffer, pair, search, batch_size):
                    yield found[:nbest]

        return results()

    def find_pair(self, source: str | None, target: str | None) -> Pair:
        engine = self.engine
        return the_only_pair(engine.description.find_pairs(source, target, engine.gates_by))

    def _translate_buffer(
        self, buffer: list[list[str]], pair: Pair, search: SearchSettings, batch_size: int
    ) -> list[list[Translation]]:
        results = [[Translation("", 0.0)] for _ in buffer]
        by_length = sorted(
            (i for i in range(len(buffer)) if buffer[i]), key=lambda i: -len(buffer[i])
        )
        for max_length, group in groupby(by_length, key=lambda i: max_length_for(len(buffer[i]))):
            waiting = list(group)
            while waiting:
                size = min(batch_size, max(1, _TOKENS_IN_A_BATCH // len(buffer[waiting[0]])))
                batch, waiting = waiting[:size], waiting[size:]
                decoded = self.engine.decode(
                    [buffer[i] for i in batch], pair, search._replace(max_length=max_length)
                )
                for index, hypotheses in zip(batch, decoded, strict=True):
                    results[index] = [
                        Translation(self._rules.text(tokens, pair), score)
                        for tokens, score in hypotheses
                    ]
        return results
