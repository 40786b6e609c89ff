"""Finds the parts of a line that must come out as they went in."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

import regex

from fairseq_ext.text.pipeline.words import LETTER


class Role(Enum):
    WORD = auto()
    """It plays a part in the sentence, as a placeholder does, so the model reads a stand-in."""
    MARK = auto()
    """The sentence is whole without it, as without an emoji, so the model does not see it."""
    TAG = auto()
    """A mark that may have a partner, and takes no space of its own."""
    BREAK = auto()
    """No sentence runs across it."""


@dataclass(eq=False)
class Span:
    text: str
    """What is written for it in the translation."""
    role: Role
    is_positional: bool = False
    """A program fills it in by its order, as it does ``%s``."""
    is_unknown_word: bool = False
    partner: "Span | None" = field(default=None, repr=False)

    @property
    def opens(self) -> bool:
        return self.partner is not None and not self.text.startswith("</")

    @property
    def closes(self) -> bool:
        return self.partner is not None and not self.opens


Parts = list[str | Span]

_PICTURE = r"\p{Emoji_Presentation}|\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]"
_EMOJI = (
    rf"(?:[\d#*]\ufe0f?\u20e3|{_PICTURE})"
    r"(?:[\ufe0f\U000e0020-\U000e007f]|\u200d\p{Extended_Pictographic})*"
)
_ATTRIBUTE = r"""\s++[\w:@.-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s<>]++))?"""
_TAG = rf"</?(?P<name>\w[\w:.-]*+)(?:(?=[^<>=]*+=)(?:{_ATTRIBUTE}){{1,50}}+|\s\w++)?\s*+/?>"
_IN_ADDRESS = r"""[^\s<>"()\[\]“”«»\u3000-\u303f\uff00-\uff65\p{Emoji_Presentation}]"""
_ADDRESS = rf"(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*+\)|\[{_IN_ADDRESS}*+\])+(?<![.,;:!?'’…])"
_FORMAT = r"[-+#]?\d*+(?:\.\d++)?(?:ll?|z)?[sdifuxXeEgGcr@]"
_ESCAPES = r"\\(?=[nrt])"
_WORDS = (
    r"<(?P<code>code|kbd|script|style)\b[^<>]*+>(?:[^<]++|<(?!/?(?P=code)\b))*+</(?P=code)>",
    rf"(?<![A-Za-z])(?i:(?:https?|s?ftp|file)://|mailto:|www\.|[a-z]:\\){_ADDRESS}",
    r"(?<![\p{Latin}\d_.+-])[\p{Latin}\d_.+-]++@[\p{Latin}\d-]++(?:\.[\p{Latin}\d-]++)++",
    rf"(?<![\w\\])(?:\\\\)?\w++(?:{_ESCAPES}\w++)*?\\(?![nrt])\w++(?:[\\.]\w++)*+",  # paths
    rf"(?<![\w\\])\w++(?:{_ESCAPES}\w*+)++\.\p{{Ll}}{{2,4}}\b",  # docs\readme.txt holds no \r
    r"\{\{\{[^{}]*+\}\}\}|\$?\{\{[^{}]*+\}\}|\{%[^%]*+%\}|\$\{[^{}]*+\}",
    r"\{\w++, ?\w++(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}",  # ICU's plurals and choices
    rf"(?P<positional>\{{(?:[:!][^\s{{}}]*+)?\}}|(?<!\d)%{_FORMAT})",
    rf"[%#]?\{{ ?[^\s{{}}]++ ?\}}|%(?:\d++\$|\(\w++\)){_FORMAT}|%%",
)
_PROTECTED = regex.compile(
    rf"(?P<WORD>{'|'.join(_WORDS)})|(?P<TAG>{_TAG}|<[!?][^<>]*+>)"
    rf"|(?P<MARK>(?:{_EMOJI})++|\p{{Cs}}++)|(?P<BREAK>(?:\\[nrt])++)"
)
_BLOCKS = frozenset(
    "blockquote br button caption dd div dl dt h1 h2 h3 h4 h5 h6 hr li ol option p section table "
    "td th title tr ul".split()
)
_INVISIBLE = regex.compile(r"[[\p{Default_Ignorable_Code_Point}\p{Cc}]--\s]", regex.V1)
_ALPHABET = r"[\p{Latin}\p{Greek}\p{Cyrillic}]"
_IN_ALPHABETIC_WORD = regex.compile(rf"(?<={_ALPHABET})[\u00ad\u200b-\u200d\u2060]+(?={_ALPHABET})")
_JOINER = regex.compile(rf"(?<=[[\p{{L}}\p{{M}}]--{_ALPHABET}])[\u200c\u200d\u180e]", regex.V1)
_WORD_OR_SIGN = regex.compile(rf"\p{{S}}?\d[\d.,]*(?<=\d)\p{{S}}?(?!\w)|{LETTER}+|\X", regex.V1)


def find_protected(line: str) -> Parts:
    """Cut a line into text and its placeholders, addresses, tags and emoji."""
    parts: Parts = []
    unclosed: dict[str, list[Span]] = defaultdict(list)
    done = 0
    for found in _PROTECTED.finditer(line):
        name = (found["name"] or "").lower()
        role = Role.BREAK if name in _BLOCKS else next(k for k in Role if found[k.name])
        span = Span(found[0], role, is_positional=bool(found["positional"]))
        if role is Role.TAG and name and not span.text.endswith("/>"):
            if not span.text.startswith("</"):
                unclosed[name].append(span)
            elif unclosed[name]:
                span.partner = unclosed[name].pop()
                span.partner.partner = span
        parts += [line[done : found.start()], span]
        done = found.end()
    return [part for part in (*parts, line[done:]) if part]


def without_invisibles(text: str, lacks: Callable[[str], bool]) -> str:
    """Remove those that a model lacks, or that only hint where a word may break.

    A joiner stays after a letter of a script that spells with joiners, as Persian does.
    """

    def kept(found: "regex.Match[str]") -> str:
        return found[0] if _JOINER.match(found.string, found.start()) or not lacks(found[0]) else ""

    return unicodedata.normalize("NFC", _INVISIBLE.sub(kept, _IN_ALPHABETIC_WORD.sub("", text)))


def find_lacking(text: str, lacks: Callable[[str], bool]) -> Iterator[str | Span]:
    """Cut out each word or number that holds a character which a model lacks, and each such sign.

    A capital is not lacking if the model has its small letter.
    """
    lacking = {
        each
        for each in set(text)
        if lacks(each) and any(map(lacks, each.lower())) and not _INVISIBLE.match(each)
    }
    done = 0
    for found in _WORD_OR_SIGN.finditer(text) if lacking else ():
        if not lacking.isdisjoint(word := found[0]) and not word.isspace():
            role = Role.WORD if any(map(str.isalnum, word)) else Role.MARK
            yield text[done : found.start()]
            yield Span(word, role, is_unknown_word=word[0].isalpha())
            done = found.end()
    yield text[done:]
