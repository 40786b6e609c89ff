"""The options of decoding as users give them, and their checks."""

from dataclasses import asdict, dataclass
from math import isfinite
from typing import TypedDict, TypeVar, cast

from fairseq_ext.decoding.lengths import USUAL_MAX_LENGTH, max_length_for
from fairseq_ext.errors import refuse
from fairseq_ext.serving.engine import Sampling, SearchSettings
from fairseq_ext.text.own_search import OwnSampling, OwnSearch, SearchDefaults

_Value = TypeVar("_Value")
_OUR_SEARCH = SearchDefaults(
    beam=5,
    length_penalty=1.0,
    min_length=1,
    max_length=None,
    no_repeat_ngram_size=0,
    repetition_penalty=1.0,
    sampling=None,
)
_SEEDS = 2**32 - 1  # CTranslate2 takes the last 32-bit number for "no seed"


class DecodingOptions(TypedDict, total=False):
    """The keyword arguments of `Translator.stream`, which `Decoding` explains."""

    beam: int | None
    length_penalty: float | None
    nbest: int
    batch_size: int
    buffer_size: int
    min_len: int | None
    max_len_a: float | None
    max_len_b: int | None
    no_repeat_ngram_size: int | None
    repetition_penalty: float | None
    sampling: bool | None
    sampling_topk: int | None
    sampling_topp: float | None
    temperature: float | None
    seed: int | None
    verbatim: bool | None


@dataclass(frozen=True)
class Decoding:
    """Each option has the meaning of its flag. Making one checks them all.

    An option that is None takes the value that the model came with, or else ours.
    """

    beam: int | None = None
    """The width of the beam: at least `nbest` by default, and just that in sampling."""
    length_penalty: float | None = None
    nbest: int = 1
    batch_size: int = 64
    buffer_size: int = 2000
    min_len: int | None = None
    max_len_a: float | None = None
    """With this or the next, a source of x tokens gets at most a x + b."""
    max_len_b: int | None = None
    no_repeat_ngram_size: int | None = None
    repetition_penalty: float | None = None
    sampling: bool | None = None
    """Draw `nbest` independent samples in place of searching. A `beam` asks for a search."""
    sampling_topk: int | None = None
    sampling_topp: float | None = None
    temperature: float | None = None
    seed: int | None = None
    """Without one, samples differ every time."""
    verbatim: bool | None = None
    """Give the model each line as it is. With None, do as `load` was told."""

    def __post_init__(self) -> None:
        refuse("cannot translate with these settings", self._out_of_range() or self._conflicts())

    def _out_of_range(self) -> list[str]:
        problems = []
        ones = "beam", "nbest", "batch_size", "buffer_size", "sampling_topk"
        for name in (*ones, "min_len", "max_len_b", "no_repeat_ngram_size", "seed"):
            value, least = getattr(self, name), int(name in ones)
            if value is not None and not hasattr(value, "__index__"):
                problems.append(f"{_flag(name)} must be a whole number, not {value!r}")
            elif value is not None and value < least:
                problems.append(f"{_flag(name)} must be at least {least}")
        if isinstance(self.seed, int) and self.seed >= _SEEDS:
            problems.append(f"--seed must be below {_SEEDS}")
        if not isfinite(self.length_penalty or 0):
            problems.append("--lenpen must be a number")
        if self.max_len_a is not None and not (isfinite(self.max_len_a) and self.max_len_a >= 0):
            problems.append("--max-len-a must be at least 0")
        if self.sampling_topp is not None and not 0 < self.sampling_topp <= 1:
            problems.append("--sampling-topp must be above 0 and at most 1")
        for name in ("temperature", "repetition_penalty"):
            if (value := getattr(self, name)) is not None and not (isfinite(value) and value > 0):
                problems.append(f"{_flag(name)} must be above 0")
        return problems

    def _conflicts(self) -> list[str]:
        problems = []
        if self.sampling and self.beam not in (None, self.nbest):
            problems.append(
                f"--sampling draws --nbest samples and has no beam: drop --beam {self.beam}"
            )
        elif not self.sampling and self.nbest > (self.beam or _OUR_SEARCH["beam"]):
            given = f", not {self.beam}" if self.beam else ""
            problems.append(f"--nbest {self.nbest} needs a --beam at least as wide{given}")
        for name in () if self.sampling else ("sampling_topk", "sampling_topp", "temperature"):
            if getattr(self, name) not in (None, getattr(Sampling(), name, None)):
                problems.append(f"{_flag(name)} needs --sampling")
        if self.max_len_b is not None and not self.max_len_a:
            if self.max_len_b == 0:
                problems.append("--max-len-b 0 needs a --max-len-a above 0")
            elif self.max_len_b < (self.min_len or 0):
                problems.append(f"--min-len {self.min_len} is above --max-len-b {self.max_len_b}")
        return problems

    def options(self) -> DecodingOptions:
        return cast(DecodingOptions, asdict(self))

    def flags_unlike(self, other: "Decoding") -> list[str]:
        theirs = asdict(other)
        return [_flag(name) for name, value in asdict(self).items() if value != theirs[name]]

    def search_for(self, source_tokens: int, own: OwnSearch | None = None) -> SearchSettings:
        """Return the settings for one source, on whose length alone its limit depends.

        An option that is not given comes from `own`, which is the model's `Description.search`.
        """
        usual: SearchDefaults = own or _OUR_SEARCH
        if self.max_len_a is None and self.max_len_b is None:
            limit = usual["max_length"] or max_length_for(source_tokens)
        else:
            constant = _either(self.max_len_b, USUAL_MAX_LENGTH)
            limit = int((self.max_len_a or 0) * source_tokens + constant)
        limit, sampling = max(limit, self.min_len or 1), self._sampling(usual["sampling"])
        return SearchSettings(
            beam=self.nbest if sampling else self.beam or max(usual["beam"], self.nbest),
            length_penalty=_either(self.length_penalty, usual["length_penalty"]),
            max_length=limit,
            min_length=_either(self.min_len, min(usual["min_length"], limit)),
            no_repeat_ngram_size=_either(self.no_repeat_ngram_size, usual["no_repeat_ngram_size"]),
            repetition_penalty=_either(self.repetition_penalty, usual["repetition_penalty"]),
            sampling=sampling,
            rules=own["rules"] if own else None,
        )

    def _sampling(self, own: OwnSampling | None) -> Sampling | None:
        if not _either(self.sampling, own is not None and self.beam is None):
            return None
        usual = Sampling(**own) if own else Sampling()
        return Sampling(
            self.sampling_topk or usual.topk,
            self.sampling_topp or usual.topp,
            self.temperature or usual.temperature,
        )


def _either(given: _Value | None, usual: _Value) -> _Value:
    return usual if given is None else given


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
