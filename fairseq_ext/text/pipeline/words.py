"""What counts as a word, in scripts with spaces and without."""

import regex

UNSPACED = r"[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]"
"""A letter or a digit, of a script that puts spaces between its words."""
UNIT = regex.compile(rf"<unk>|{LETTER}+|\S\p{{M}}*", regex.V1)
"""A word, a punctuation mark, or one character of a script without spaces."""


def units(text: str) -> list[str]:
    return UNIT.findall(text)


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))
