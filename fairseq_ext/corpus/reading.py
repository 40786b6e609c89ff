"""Reads the text of each pair or language from RAW into a spool."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rich.progress import Progress

from fairseq_ext.corpus.markup import is_markup, without_title_tags
from fairseq_ext.corpus.raw_folder import RawFolder
from fairseq_ext.corpus.sources import JoinedSource, Source, TextSource
from fairseq_ext.corpus.spool import Sentences, Spool
from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Language, Pair

BLANK = "blank on a side"
MARKUP = "markup and no sentence"

_AnySource = Source | JoinedSource | TextSource


def read_spools(
    raw: RawFolder, pairs: list[Pair] | list[Language], progress: Progress
) -> list[Spool]:
    found: dict[Pair | Language, Mapping[str, _AnySource]] = {}
    for pair in pairs:
        if isinstance(pair, Language):
            found[pair] = raw.text_sources(pair.code, is_only_language=len(pairs) == 1)
        # fairseq reads the files of one direction for the other too.
        elif _paths(sources := raw.sources(pair)) != _paths(found.get(pair.reversed(), {})):
            found[pair] = sources
    return [_spool(raw, pair, found[pair]) for pair in progress.track(found, description="Reading")]


def _spool(raw: RawFolder, pair: Pair | Language, sources: Mapping[str, _AnySource]) -> Spool:
    spool = Spool(pair, raw.scratch)
    for split, source in sources.items():
        rows = source.read(pair, raw.options.encoding)  # type: ignore[arg-type]
        try:
            spool.write(split, rows if split == "test" else _sentences_among(rows, spool))
        except UnicodeEncodeError as error:  # JSON can spell half a character
            raise UserError(
                f"{source.paths[0]} has a broken character in {error.object.strip()[:80]!r}; "
                "mend that sentence, or name the file's encoding with --encoding"
            ) from None
        if not spool.sizes[split]:
            raise UserError(f"{source.paths[0]} holds no sentences; fill it or remove it")
        spool.files[split] = list(dict.fromkeys(map(raw.label, source.paths)))
    return spool


def _paths(sources: Mapping[str, _AnySource]) -> set[Path]:
    return {path for source in sources.values() for path in source.paths}


def _sentences_among(rows: Iterable[Sentences], spool: Spool) -> Iterator[Sentences]:
    for row in rows:
        has_tags = len(row) == 2 and row[0].startswith("<")
        row = without_title_tags(row) if has_tags else row
        if not all(row):
            spool.dropped[BLANK] += 1
        elif has_tags and is_markup(row):
            spool.dropped[MARKUP] += 1
        else:
            yield row
