"""Finds a pair's text where some or all of it has no translation, and test sets are several."""

from copy import copy
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from fairseq_ext.corpus.discovery.candidates import Candidate, find_candidates, may_be_text
from fairseq_ext.corpus.discovery.choosing import Chooser
from fairseq_ext.corpus.discovery.listing import Listing, RawFile
from fairseq_ext.corpus.discovery.names import read_clues
from fairseq_ext.corpus.discovery.raw_folder import RawFolder
from fairseq_ext.corpus.filenames import format_of
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.readers.kinds import head_of
from fairseq_ext.corpus.sources import JoinedSource, Source, TextSource
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair

AnySource = Source | JoinedSource | TextSource


class MixedFolder(RawFolder):
    """Parallel text is found as `prepare` finds it, and each lone file of sources is added."""

    def __init__(self, listing: Listing, pair: Pair, is_only_pair: bool, options: PrepareOptions):
        listing = copy(listing)  # as archives are opened for one pair
        super().__init__(listing.raw, listing.scratch, [pair], options, listing)
        self.pair, chooser = pair, self._chooser(pair)
        chooser.wish = replace(chooser.wish, is_only_pair=is_only_pair)

    def find(self, splits: list[str], taken: set[Path]) -> dict[str, list[AnySource]]:
        """List the sources of each of `splits`, among the files that flags have not `taken`."""
        chooser, listing = self._chooser(self.pair), self.listing
        if published := self.known.sources(self.pair):
            return {split: [published[split]] if split in published else [] for split in splits}
        if "train" in splits and not self._lone_files(chooser, listing.files)[0]:
            self._open_archives(chooser)
        free = [file for file in listing.files if file.path.resolve() not in taken]
        named, unnamed = self._lone_files(chooser, free)
        rest = [file for file in free if file not in (*named, *unnamed)]
        is_alone = listing.is_one_file and rest
        offers = chooser.candidates_of(rest) if is_alone else find_candidates(rest, chooser.wish)

        def texts(files: list[RawFile], split: str) -> list[AnySource]:
            own = (f for f in files if (read_clues(f.label, self.pair).split or "train") == split)
            return [TextSource((file.path,)) for file in own]

        # Beside text that names its languages, a file such as notes.txt is no corpus.
        return {
            split: [*self._parallel(chooser, offers, split), *texts(named, split)]
            or texts(unnamed, split)
            for split in splits
        }

    def named(self, pattern: str, split: str) -> list[AnySource]:
        """List what a flag's value holds of the pair: a path, a glob, or ``SOURCE,TARGET``."""
        chooser, is_one = self._chooser(self.pair), "," not in pattern or Path(pattern).exists()
        files = self.listing.select(pattern) if is_one else []
        lone = [file for kind in self._lone_files(chooser, files) for file in kind]
        sources: list[AnySource] = [TextSource((file.path,)) for file in lone]
        if not lone or len(lone) < len(files):
            sources += {each.paths: each for each in chooser.named(pattern, split)}.values()
        return sources

    def _parallel(self, chooser: Chooser, offers: list[Candidate], split: str) -> list[AnySource]:
        """Rivals for training are refused, as `prepare` does. Each test set counts by itself."""
        offers = [each for each in offers if each.split == split]
        groups = [offers]
        if split == "test":
            by_name = sorted(offers, key=lambda each: each.clues.stem)
            groups = [list(same) for _, same in groupby(by_name, lambda each: each.clues.stem)]
        return [best.source for group in groups if (best := chooser.best(group, split))]

    def _lone_files(
        self, chooser: Chooser, files: list[RawFile]
    ) -> tuple[list[RawFile], list[RawFile]]:
        """Pick the files without a partner: those named for the source, and plain unnamed ones."""
        wish = chooser.wish
        sides = (c for c in find_candidates(self.listing.neighbours(files), wish) if not c.is_table)
        paired = {file.path for each in sides for file in each.files}
        named, unnamed = [], []
        for file in files:
            clues = read_clues(file.label, self.pair)
            if file.path in paired or clues.is_foreign or not may_be_text(file, wish):
                continue
            if clues.language == self.pair.source or (clues.role == 0 and not clues.language):
                if clues.order:
                    raise UserError(
                        f"{file.label} has no partner in {self.pair.target}; if it is source text "
                        f"alone, take the pair out of its name, as in train.{self.pair.source}"
                    )
                named += [file] * (format_of(file.label) == "txt" or not _is_table(chooser, file))
            elif format_of(file.label) in ("txt", "") and not (clues.language or clues.role):
                unnamed += [file] * ("\t" not in head_of(file.path))
        return named, unnamed


def _is_table(chooser: Chooser, file: RawFile) -> bool:
    """A file such as ``train.en.jsonl`` may hold both languages, whatever its name says."""
    try:
        return chooser.best(find_candidates([file], chooser.wish), "train") is not None
    except UserError:
        return False
