"""Language codes and pairs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fairseq_ext.errors import UserError

# CLDR names one member as the written standard of most macrolanguages, such as pes for fa. These
# members also stand for theirs: Bokmål, Southern Pashto, Nigerian Fulfulde and Ayacucho Quechua.
_MACROLANGUAGES = {"nb": "no", "pbt": "ps", "fuv": "ff", "quy": "qu"}


class Pair(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"

    @classmethod
    def parse(cls, text: str) -> "Pair":
        """Read ``en-es``. A regional code loses its hyphen: ``en-pt-br`` gives ``en-pt_br``."""
        parts = text.strip().split("-")
        if len(parts) < 2 or not all(re.fullmatch(r"\w+", part) for part in parts):
            raise UserError(f"'{text}' is not a language pair; write pairs as in en-es,en-fr")
        halves = [(parts[:i], parts[i:]) for i in range(1, len(parts))]
        if len(halves) > 1:
            halves = [two for two in halves if all(map(_is_plausible, two))]
        cuts = [cls(*map("_".join, two)) for two in halves]
        if len(cuts) != 1:
            raise UserError(
                f"cannot tell the two languages of '{text}' apart; "
                "join a code's own parts with an underscore, as in en-pt_br"
            )
        return cuts[0]

    @property
    def label(self) -> str:
        """A language model's pair of a language with itself is called by that language."""
        return self.target if self.source == self.target else str(self)

    def reversed(self) -> "Pair":
        return Pair(self.target, self.source)


class Language(NamedTuple):
    """The language of monolingual text, which stands wherever parallel text has a pair."""

    code: str

    def __str__(self) -> str:
        return self.code


def parse_pairs(text: str) -> list[Pair]:
    """Read ``en-es,en-fr``, in order and without repeats."""
    listed = [item for item in text.split(",") if item.strip()] or [text]
    return list(dict.fromkeys(map(Pair.parse, listed)))


def parse_languages(text: str) -> list[str]:
    """Read ``en,pt-br``, in order and without repeats."""
    codes = [item.strip().replace("-", "_") for item in text.split(",") if item.strip()]
    if not codes or not all(re.fullmatch(r"\w+", code) for code in codes):
        raise UserError(f"'{text}' is not a list of languages; write it as in en,de")
    return list(dict.fromkeys(codes))


def list_pairs(pairs: Iterable[Pair]) -> str:
    return ", ".join(map(str, pairs))


def fold(code: str) -> str:
    """Return the form of a code in which ``pt-BR`` and ``pt_br`` are equal."""
    return code.lower().replace("-", "_")


def spell_like(code: str, known: Iterable[str]) -> str:
    """Return `code` as it is spelt among the `known` codes, if it is there."""
    typed = code.replace("-", "_")
    alike = [name for name in known if fold(name) == fold(code)]
    return alike[0] if alike and typed not in alike else typed


def standard_code(code: str) -> str:
    """Return the language alone, by its shortest code: ``zho_Hans`` and ``cmn`` give ``zh``."""
    from babel.core import get_global

    language = fold(code).partition("_")[0]
    return get_global("language_aliases").get(language, language).partition("_")[0]


def english_name(code: str) -> str | None:
    """Name the language alone, if CLDR knows it: ``de`` and ``deu_Latn`` give German."""
    from babel import Locale

    return Locale("en").languages.get(standard_code(code))


def script_of(code: str) -> str | None:
    """Return the ISO 15924 script that a code names, or else its language's usual one."""
    from babel.core import get_global

    usual = get_global("likely_subtags").get(standard_code(code), "")
    subtags = [*fold(code).split("_")[1:], *usual.split("_")[1:]]
    return next((tag.title() for tag in subtags if len(tag) == 4 and tag.isalpha()), None)


def is_one_language(code: str) -> bool:
    """Tell ``zho`` and ``pt_BR`` from groups such as ``mul``, ``ROMANCE`` and ``ces_slk``."""
    from babel.core import get_global

    is_known = code != "und" and standard_code(code) in get_global("likely_subtags")
    return is_known and code[0].islower() and _is_plausible(re.split("[-_]", code))


def same_language(one: str, other: str) -> bool:
    """Tell whether two codes name one language, in whatever scripts and regions."""
    first, second = (_MACROLANGUAGES.get(code, code) for code in map(standard_code, (one, other)))
    return first == second


def readings(code: str, known: Iterable[str]) -> list[str]:
    """List the `known` codes that `code` may stand for. Several mean that it is ambiguous.

    Among NLLB's codes, ``fa`` is ``pes_Arab`` and ``zh_TW`` is ``zho_Hant``, while ``zh`` is either
    script. ``pt_BR`` is none of them, since it asks for more than ``por_Latn`` promises.
    """
    from babel.core import get_global

    language, *subtags = _in_full(code)
    found = [each for each in known if same_language(code, each)]
    if subtags:
        asked = set(subtags)
        if len({script_of(each) for each in found}) > 1:  # then a region says which script
            regional = get_global("likely_subtags").get(f"{language}_{subtags[0].upper()}", code)
            asked = {fold(script_of(regional) or "")}
        found = [each for each in found if asked <= {*_in_full(each), fold(script_of(each) or "")}]

    def distance(each: str) -> tuple[int, ...]:
        own, *rest = _in_full(each)
        varieties = [part for part in rest if len(part) != 4 and part not in subtags]
        spelt, typed = (fold(name).partition("_")[0] for name in (each, code))
        return spelt != typed, own != language, len(varieties), not spelt.startswith(typed)

    nearest = min(map(distance, found), default=None)
    return [each for each in found if distance(each) == nearest]


def _in_full(code: str) -> list[str]:
    """Return the language and the subtags that a code implies: ``prs_Arab`` is fa, af and arab."""
    from babel.core import get_global

    language, *subtags = fold(code).split("_")
    return [*fold(get_global("language_aliases").get(language, language)).split("_"), *subtags]


def _is_plausible(parts: list[str]) -> bool:
    """Tell whether these are a language, then perhaps a script or a region that speaks it.

    What the user has joined to the language with an underscore, as in ``en_XX``, is trusted.
    """
    from babel.languages import get_official_languages

    language = parts[0].lower().partition("_")[0]
    subtags = [subtag for part in parts[1:] for subtag in part.lower().split("_")]

    def fits(subtag: str) -> bool:
        spoken = get_official_languages(subtag, regional=True, de_facto=True)
        is_script_or_area = len(subtag) == 4 or subtag.isdigit()
        return is_script_or_area or language in {name.split("_")[0] for name in spoken}

    return len(language) <= 3 and all(map(fits, subtags))
