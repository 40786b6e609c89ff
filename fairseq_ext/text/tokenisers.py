"""Chooses sacreBLEU's tokeniser for a target language.

The default never depends on what is installed: sacreBLEU's own choice for Japanese and Korean
needs MeCab, so those are scored by character unless the user names MeCab.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import regex
from sacrebleu.metrics import BLEU

from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import script_of, standard_code

BY_SPACES, BY_CHARACTER, CHINESE = "13a", "char", "zh"

# ISO 15924 codes of the scripts in which spaces do not part the words that BLEU should count.
_HAN = ("Hans", "Hant", "Hani")
_UNSPACED = "Hira Kana Hang Thai Laoo Khmr Mymr Tibt Yiii Lana Talu Tale Tavt Java Bali".split()
_MIXTURES = ("Jpan", "Hrkt", "Kore")


@dataclass(frozen=True)
class TokeniserChoice:
    """The tokenisers that a user asked for: one for every language, or one for each of some."""

    for_all: str | None = None
    by_language: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str | None, flag: str = "--tokenize") -> "TokeniserChoice":
        """Read ``char`` or ``ja=ja-mecab,ko=ko-mecab``, and refuse a tokeniser that cannot run."""
        names: dict[str, str] = {}
        for item in [] if text is None else text.split(","):
            language, _, name = item.strip().rpartition("=")
            require_tokeniser(name, flag)
            if names.setdefault(standard_code(language), name) != name:
                raise UserError(
                    f"{flag} {text} names two tokenisers for one language; "
                    "write one name, or one for each language, as in ja=ja-mecab,ko=ko-mecab"
                )
        return cls(names.pop("", None), names)

    def require_among(self, targets: Sequence[str], flag: str = "--tokenize") -> None:
        """Refuse a choice for a language that is no target, which would silently do nothing."""
        if unused := self.by_language.keys() - set(map(standard_code, targets)):
            raise UserError(
                f"{flag} names {', '.join(sorted(unused))}, "
                f"but the target languages are {', '.join(dict.fromkeys(targets))}"
            )

    def named_for(self, language: str) -> str | None:
        return self.by_language.get(standard_code(language), self.for_all)

    def choose(self, language: str, references: Sequence[str]) -> str:
        return self.named_for(language) or default_tokeniser(language, references)


def default_tokeniser(language: str, references: Sequence[str] = ()) -> str:
    """Choose by the language's script; the references decide for a code such as ``tgt``."""
    script = script_of(language)
    if script in _HAN:
        return BY_CHARACTER if standard_code(language) in ("ja", "ko") else CHINESE
    if script in (*_UNSPACED, *_MIXTURES):
        return BY_CHARACTER
    text = "".join(references)
    han, others = _count(text, "Hani"), _count(text, *_UNSPACED)
    # One such character stands for about two Latin letters, so a third of them is most of a text.
    if 3 * (han + others) <= _count(text, "Letter", "Mark"):
        return BY_SPACES
    return CHINESE if han > 9 * others else BY_CHARACTER


def _count(text: str, *properties: str) -> int:
    members = "".join(rf"\p{{{name}}}" for name in properties)
    return len(regex.findall(f"[{members}]", text))


def require_tokeniser(name: str, flag: str) -> None:
    """Refuse a tokeniser that is unknown or cannot run here; the message starts with `flag`."""
    if name not in BLEU.TOKENIZERS:
        raise UserError(f"{flag} is one of {', '.join(BLEU.TOKENIZERS)}, not '{name}'")
    try:
        BLEU(tokenize=name)
    except (RuntimeError, ImportError, OSError) as error:
        if name.endswith("-mecab"):
            raise UserError(
                f"{flag} {name} needs MeCab: pip install 'sacrebleu[{name[:2]}]'"
            ) from None
        raise UserError(
            f"{flag} {name} needs a model that sacreBLEU could not fetch ({error}); "
            "run it once with a network, or choose another tokeniser"
        ) from None
