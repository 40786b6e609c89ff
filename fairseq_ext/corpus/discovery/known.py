"""Recognises a public corpus in RAW, and reads it as ``extract`` would."""

from collections import Counter
from pathlib import Path

from fairseq_ext.corpus.discovery.listing import Listing
from fairseq_ext.corpus.public.extract import LAYOUTS, write_rows
from fairseq_ext.corpus.public.layouts.files import Files
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.corpus.sources import Source
from fairseq_ext.text.languages import Pair


class KnownCorpus:
    """The corpus of `LAYOUTS` that RAW holds, if any. One pass extracts all of `pairs`."""

    def __init__(self, listing: Listing, pairs: list[Pair]) -> None:
        self.listing, self.pairs = listing, pairs
        self.name: str | None = None
        self.used: set[Path] = set()
        self.labels: dict[Path, str] = {}
        """This maps each extracted file to the name by which messages call it."""
        self.dropped: dict[Path, Counter[str]] = {}
        """What the protocol dropped of a pair, under the first file that was extracted for it."""
        self._sources: dict[frozenset[str], dict[str, Source]] = {}

    @property
    def is_tokenised(self) -> bool:
        return self.name is not None and LAYOUTS[self.name].tokenised

    def sources(self, pair: Pair) -> dict[str, Source]:
        """Return the splits that the corpus's protocol gives `pair`, or none."""
        if frozenset(pair) not in self._sources:
            self._extract(pair)
        return self._sources.get(frozenset(pair), {})

    def _extract(self, pair: Pair) -> None:
        raw = self.listing.raw
        files = Files(raw, raw, [file.path for file in self.listing.files])
        name = next((name for name, each in LAYOUTS.items() if each.holds(files, pair)), None)
        if name is None:
            return
        waiting = {frozenset(each): each for each in reversed([pair, *self.pairs])}
        pairs = [each for key, each in waiting.items() if key not in self._sources]
        pairs = [each for each in pairs if LAYOUTS[name].holds(files, each)]
        folder = self.listing.scratch / name
        folder.mkdir(parents=True, exist_ok=True)
        sizes, dropped = write_rows(LAYOUTS[name].read(files, pairs), folder)
        self.name = name
        self.used |= files.used
        for each in pairs:
            sources = self._sources[frozenset(each)] = {}
            for split in sizes.get(each, ()):
                paths = tuple(folder / f"{split}.{each}.{language}" for language in each)
                sources[split] = Source(paths, Request(each))
                self.labels |= dict.fromkeys(paths, name)
                self.dropped[paths[0]] = dropped.pop(each, Counter())
