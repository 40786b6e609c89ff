"""The options of decoding as users give them, and their checks."""

from dataclasses import dataclass
from math import isfinite
from typing import TypedDict

from fairseq_ext.decoding.lengths import USUAL_MAX_LENGTH, max_length_for
from fairseq_ext.errors import refuse
from fairseq_ext.serving.engine import Sampling, SearchSettings

_USUAL_BEAM = 5
_SEEDS = 2**32 - 1  # CTranslate2 takes the last 32-bit number for "no seed"


class DecodingOptions(TypedDict, total=False):
    """The keyword arguments of `Translator.stream`, which `Decoding` explains."""

    beam: int | None
    length_penalty: float
    nbest: int
    batch_size: int
    buffer_size: int
    min_len: int
    max_len_a: float | None
    max_len_b: int | None
    no_repeat_ngram_size: int
    sampling: bool
    sampling_topk: int | None
    sampling_topp: float | None
    temperature: float
    seed: int | None


@dataclass(frozen=True)
class Decoding:
    """Each option has the meaning of its flag. Making one checks them all."""

    beam: int | None = None
    """The width of the beam: 5 by default, and `nbest` in sampling."""
    length_penalty: float = 1.0
    nbest: int = 1
    batch_size: int = 64
    buffer_size: int = 2000
    min_len: int = 1
    max_len_a: float | None = None
    """With this or the next, a source of x tokens gets at most a x + b; else 200, or 2 x."""
    max_len_b: int | None = None
    no_repeat_ngram_size: int = 0
    sampling: bool = False
    """Draw `nbest` independent samples in place of searching."""
    sampling_topk: int | None = None
    sampling_topp: float | None = None
    temperature: float = 1.0
    seed: int | None = None
    """Without one, samples differ every time."""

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
        if not isfinite(self.length_penalty):
            problems.append("--lenpen must be a number")
        if self.max_len_a is not None and not (isfinite(self.max_len_a) and self.max_len_a >= 0):
            problems.append("--max-len-a must be at least 0")
        if self.sampling_topp is not None and not 0 < self.sampling_topp <= 1:
            problems.append("--sampling-topp must be above 0 and at most 1")
        if not (isfinite(self.temperature) and self.temperature > 0):
            problems.append("--temperature must be above 0")
        return problems

    def _conflicts(self) -> list[str]:
        problems, width = [], self._width
        if self.sampling and width != self.nbest:
            problems.append(
                f"--sampling draws --nbest samples and has no beam: drop --beam {width}"
            )
        elif self.nbest > width:
            problems.append(f"--nbest {self.nbest} needs a --beam at least as wide, not {width}")
        for name in () if self.sampling else ("sampling_topk", "sampling_topp", "temperature"):
            if getattr(self, name) != getattr(Decoding, name):
                problems.append(f"{_flag(name)} needs --sampling")
        if self.max_len_b is not None and not self.max_len_a:
            if self.max_len_b == 0:
                problems.append("--max-len-b 0 needs a --max-len-a above 0")
            elif self.max_len_b < self.min_len:
                problems.append(f"--min-len {self.min_len} is above --max-len-b {self.max_len_b}")
        return problems

    @property
    def _width(self) -> int:
        return self.beam or (self.nbest if self.sampling else _USUAL_BEAM)

    def flags_unlike(self, other: "Decoding") -> list[str]:
        return [_flag(name) for name, value in vars(self).items() if value != vars(other)[name]]

    def search_for(self, source_tokens: int) -> SearchSettings:
        """Return the settings for one source, on whose length alone its limit depends."""
        if self.max_len_a is None and self.max_len_b is None:
            limit = max_length_for(source_tokens)
        else:
            constant = USUAL_MAX_LENGTH if self.max_len_b is None else self.max_len_b
            limit = int((self.max_len_a or 0) * source_tokens + constant)
        sampling = Sampling(self.sampling_topk, self.sampling_topp, self.temperature)
        return SearchSettings(
            beam=self._width,
            length_penalty=self.length_penalty,
            max_length=max(limit, self.min_len, 1),
            min_length=self.min_len,
            no_repeat_ngram_size=self.no_repeat_ngram_size,
            sampling=sampling if self.sampling else None,
        )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
