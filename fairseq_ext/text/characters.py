"""The plain forms of typographic characters, for models that were trained without them.

The punctuation follows Moses's normaliser, through which OPUS-MT's and NLLB's text went.
"""

import unicodedata
from collections.abc import Callable, Collection

DOUBLE_QUOTES = '"“”„‟«»「」《》'
_FULL_WIDTH = "！％（），．：；？～０１２３４５６７８９"
_LIGATURES = "ﬀﬁﬂﬃﬄ"
_MOST_LISTED = 20

# Each plain form, with the characters that it can stand for. A character takes the first of its
# forms that the model can spell, so quotations keep their marks in a model without any '"'.
_FORMS = [
    ('"', f"{DOUBLE_QUOTES}″"),
    ("'", f"‘’‚‛‹›′´ʼ{DOUBLE_QUOTES}"),
    ("-", "‐‑‒–−"),
    (" - ", "—―"),
    ("...", "…"),
    (".", "。"),
    (",", "、"),
    (" ", "\t\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000"),
    ("", "\u00ad\u200b\u2060\ufeff"),  # marks for breaking lines, and the byte order mark
    *((unicodedata.normalize("NFKC", each), each) for each in _FULL_WIDTH + _LIGATURES),
]


def plain_forms(lacks: Callable[[str], bool]) -> dict[str, str]:
    """Map each character that a model `lacks` to its plain form, if the model can spell one."""
    found: dict[str, str] = {}
    for form, characters in _FORMS:
        if not any(map(lacks, form.strip())):
            found |= {each: form for each in characters if each not in found and lacks(each)}
    return found


def list_characters(characters: Collection[str]) -> str:
    """Name the first few for a message, with their code points, since some cannot be seen."""
    named = [
        f"{each} (U+{ord(each):04X})" if each.isprintable() else f"U+{ord(each):04X}"
        for each in list(characters)[:_MOST_LISTED]
    ]
    more = len(characters) - len(named)
    return ", ".join(named) + f", and {more:,} more" * bool(more)
