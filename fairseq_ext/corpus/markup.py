"""Removes the markup that Europarl and IWSLT leave between their sentences."""

import re

from fairseq_ext.corpus.spool import Sentences

_STRUCTURE = re.compile(
    r"</?(doc|p|chapter|speaker)(\s+\w+=[^<>]*)?>"
    r"|<(url|talkid|keywords|speaker|reviewer|translator)\b[^<>]*>[^<>]*</\3>",
    re.IGNORECASE,
)
_TITLE = re.compile(r"<(title|description)>([^<>]*)</\1>")


def is_markup(row: Sentences) -> bool:
    return all(map(_STRUCTURE.fullmatch, row))


def without_title_tags(row: Sentences) -> Sentences:
    titles = [found[2].strip() for found in map(_TITLE.fullmatch, row) if found]
    return tuple(titles) if len(titles) == len(row) else row
