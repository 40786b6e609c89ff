"""Times and scores one translator on one pair's sentences."""

from statistics import median
from time import perf_counter

from fairseq_ext.analysis.scoring.scores import read_split
from fairseq_ext.analysis.tradeoff.options import TradeoffOptions
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.serving.engine import SearchSettings
from fairseq_ext.serving.translator import Translator
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.scoring import Scorer, as_scored
from fairseq_ext.text.tokenisers import TokeniserChoice

_WARM_UP = SearchSettings(beam=2, length_penalty=1.0, max_length=5)


class Trial:
    """The same sentences of one pair and split, for every depth and engine."""

    def __init__(
        self, model: Translator, data: DataBin, split: str, pair: Pair, options: TradeoffOptions
    ) -> None:
        self.pair, self._data, self._options = pair, data, options
        sources, references = read_split(model, data, split, pair)
        tokeniser = TokeniserChoice.parse(options.tokenize).choose(pair.target, references)
        self._scorer = Scorer(tokeniser)
        self.sources = _spaced(sources, options.sentences)
        every = [references, *data.further_references(split, pair)]
        self._references = [self._as_scored(_spaced(lines, options.sentences)) for lines in every]
        self.signatures: dict[str, str] = {}

    def translate(self, translator: Translator) -> tuple[list[str], float]:
        """Return the translations of all the sentences, and the seconds that they took."""
        translator = translator.for_corpus(self._data)
        translator.engine.decode([["<unk>"]], self.pair, _WARM_UP)  # which loads the model
        return self._timed(translator, self.sources)

    def latency(self, translator: Translator) -> float:
        """Return the median seconds that a sentence takes on its own."""
        translator = translator.for_corpus(self._data)
        lines = _spaced(self.sources, self._options.latency_sentences)
        return median(self._timed(translator, [line])[1] for line in lines)

    def score(self, metric: str, translations: list[str]) -> float:
        hypotheses = self._as_scored(translations)
        score, self.signatures[metric] = self._scorer.score(metric, hypotheses, *self._references)
        return score

    def _timed(self, translator: Translator, lines: list[str]) -> tuple[list[str], float]:
        options, start = self._options, perf_counter()
        translations = translator.translate(
            lines,
            self.pair.source,
            self.pair.target,
            beam=options.beam,
            length_penalty=options.length_penalty,
            batch_size=options.batch_size,
            sampling=False,
            verbatim=options.verbatim,
        )
        return translations, perf_counter() - start

    def _as_scored(self, lines: list[str]) -> list[str]:
        return as_scored(lines, self.pair.target, self._data.is_tokenised)


def _spaced(lines: list[str], most: int | None) -> list[str]:
    count = min(len(lines), most or len(lines))
    return [lines[index * len(lines) // count] for index in range(count)]
