"""A public corpus, as it is published, to a RAW folder for `prepare`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple, TextIO

from rich.progress import Progress

from fairseq_ext.corpus.archives import unpack
from fairseq_ext.corpus.public.downloads import CORPORA
from fairseq_ext.corpus.public.layouts import multi30k
from fairseq_ext.corpus.public.layouts.files import Files, Row
from fairseq_ext.corpus.public.layouts.iwslt14 import holds_iwslt14, read_iwslt14
from fairseq_ext.corpus.public.layouts.ted import holds_ted, read_ted
from fairseq_ext.errors import UserError
from fairseq_ext.formats import extracted
from fairseq_ext.formats.folders import replacing, write_manifest
from fairseq_ext.formats.staging import scratch_for
from fairseq_ext.text.languages import Pair, list_pairs

logger = logging.getLogger(__name__)

Counts = dict[Pair, Counter[str]]


class PublishedLayout(NamedTuple):
    """How a public corpus is read, and how it is recognised."""

    read: Callable[[Files, list[Pair]], Iterator[Row]]
    tokenised: bool
    holds: Callable[[Files, Pair], bool] = lambda files, pair: False


def _named_layout(stems: dict[str, str], tokenised: bool) -> PublishedLayout:
    patterns = {split: f"{stem}.{{}}" for split, stem in stems.items()}
    return PublishedLayout(
        read=lambda files, pairs: (row for pair in pairs for row in files.splits(patterns, pair)),
        tokenised=tokenised,
        holds=lambda files, pair: files.has(patterns.values(), pair),
    )


_MULTI30K = _named_layout(
    {"train": "train", "valid": "val", "test": "test_2016_flickr"}, tokenised=False
)
LAYOUTS = {
    "ted": PublishedLayout(read=read_ted, tokenised=True, holds=holds_ted),
    "iwslt14": PublishedLayout(read=read_iwslt14, tokenised=True, holds=holds_iwslt14),
    "iwslt15": _named_layout(
        {"train": "train", "valid": "tst2012", "test": "tst2013"}, tokenised=True
    ),
    "multi30k": _MULTI30K,
    "multi30k-tokenised": PublishedLayout(
        read=lambda files, pairs: multi30k.as_published(_MULTI30K.read(files, pairs)),
        tokenised=True,
    ),
}


def extract(
    corpus: str, source: Path, pairs: list[Pair], out: Path, progress: Progress | None = None
) -> Counts:
    """Extract from an archive or a folder, and return the size of each split of each pair."""
    if corpus not in LAYOUTS:
        raise UserError(f"there is no corpus '{corpus}' to extract; there are {', '.join(LAYOUTS)}")
    if not source.exists():
        raise UserError(f"there is no folder or archive at {source}")
    layout, progress = LAYOUTS[corpus], progress or Progress(disable=True)
    with (
        replacing(out, extracted.MANIFEST, extracted.VERSION, inputs=[source]) as folder,
        scratch_for(folder) as scratch,
    ):
        archive = _archive_in(source, corpus) if source.is_dir() else source
        root = source.resolve() if archive is None else unpack(archive, Path(scratch, archive.name))
        rows = layout.read(Files(root, source), pairs)
        sizes, dropped = write_rows(progress.track(rows, description="Extracting"), folder)
        for pair, reasons in dropped.items():
            for reason, count in reasons.items():
                logger.info("%s: dropped %d: %s", pair, count, reason)
        if not sizes:
            raise UserError(f"{source} has none of {list_pairs(pairs)} in the layout of {corpus}")
        if missing := [pair for pair in pairs if pair not in sizes]:
            logger.warning("%s has no %s", source, list_pairs(missing))
        content = {
            "corpus": corpus,
            "pairs": [str(pair) for pair in pairs if pair in sizes],
            "tokenised": layout.tokenised,
        }
        write_manifest(folder / extracted.MANIFEST, extracted.VERSION, content)
    return sizes


def _archive_in(folder: Path, corpus: str) -> Path | None:
    """Find the archive that `download` put in `folder`."""
    names = (name for key, each in CORPORA.items() if key.startswith(corpus) for name in each.files)
    archives = (folder / name for name in names if name.endswith((".tgz", ".tar.gz")))
    return next((path for path in archives if path.is_file()), None)


def write_rows(rows: Iterable[Row], folder: Path) -> tuple[Counts, Counts]:
    """Write each side under its standard name. Count the rows by split, and the rest by reason."""
    sizes: Counts = defaultdict(Counter)
    dropped: Counts = defaultdict(Counter)
    with ExitStack() as stack:

        @cache
        def file(name: str) -> TextIO:
            return stack.enter_context((folder / name).open("w", encoding="utf-8", newline="\n"))

        for split, pair, record in rows:
            if record.fault:
                dropped[pair][record.fault] += 1
                continue
            sizes[pair][split] += 1
            for language, text in zip(pair, record.texts, strict=True):
                print(text, file=file(f"{split}.{pair}.{language}"))
    return dict(sizes), dict(dropped)
