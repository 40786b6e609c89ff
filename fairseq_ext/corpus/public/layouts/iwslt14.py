"""IWSLT14 German and English, by the protocol behind published scores.

That protocol reads the XML line by line and leaves its entities as they are, so this does too.
"""

import logging
import re
from collections.abc import Iterator

from fairseq_ext.corpus.public.layouts.files import Files, Row
from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.lines import clean, read_lines
from fairseq_ext.text.moses import tokenise

logger = logging.getLogger(__name__)

_TRAINING = "train.tags.de-en.{}"
_TEST_SETS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
_METADATA = re.compile("<(url|talkid|keywords)>")
_KEPT_TAGS = re.compile("</?(title|description)>")
_SEGMENT = re.compile(r'<seg id="\d*">(.*?)(?:</seg>|$)')
_MAX_TOKENS, _MAX_RATIO, _VALIDATION_STRIDE = 175, 1.5, 23


def read_iwslt14(files: Files, pairs: list[Pair]) -> Iterator[Row]:
    for pair in (pair for pair in pairs if set(pair) == {"de", "en"}):
        for name in _TEST_SETS:
            yield from (("test", pair, Record(row)) for row in _test_set(files, name, pair))
        if files.find(_TRAINING.format("de")) is None:
            logger.warning("%s has no training part, so only the test set is written", files.origin)
            continue
        kept = 0
        for record in _training_part(files, pair):
            kept += not record.fault
            yield "train" if record.fault or kept % _VALIDATION_STRIDE else "valid", pair, record


def holds_iwslt14(files: Files, pair: Pair) -> bool:
    return files.has((f"IWSLT14.{name}.de-en.{{}}.xml" for name in _TEST_SETS), pair)


def _tokenised(texts: tuple[str, str], pair: Pair) -> tuple[str, str]:
    return tokenise(texts[0], pair.source).lower(), tokenise(texts[1], pair.target).lower()


def _training_part(files: Files, pair: Pair) -> Iterator[Record]:
    for source, target in (record.texts for record in files.side_by_side(_TRAINING, pair)):
        if _METADATA.search(source) or _METADATA.search(target):
            yield Record(fault="a talk's address, id or keywords")
            continue
        row = _tokenised((_KEPT_TAGS.sub("", source), _KEPT_TAGS.sub("", target)), pair)
        shorter, longer = sorted(len(text.split()) for text in row)
        fits = shorter > 0 and longer <= min(_MAX_TOKENS, _MAX_RATIO * shorter)
        yield Record(row, None if fits else "outside IWSLT14's limits of length and ratio")


def _test_set(files: Files, name: str, pair: Pair) -> Iterator[tuple[str, str]]:
    paths = [files.require(f"IWSLT14.{name}.de-en.{language}.xml") for language in pair]
    sources, targets = (
        [
            clean(found[1]).replace("’", "'")
            for found in map(_SEGMENT.search, read_lines(path))
            if found
        ]
        for path in paths
    )
    if len(sources) != len(targets) or not sources:
        raise UserError(
            f"{paths[0].name} has {len(sources)} segments, and {paths[1].name} has {len(targets)}"
        )
    return (_tokenised(texts, pair) for texts in zip(sources, targets, strict=True))
