"""Decides which of the candidates is a split, or says why that cannot be decided."""

import glob
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from fairseq_ext.corpus.discovery.candidates import Candidate, Wish, find_candidates
from fairseq_ext.corpus.discovery.listing import Listing, RawFile
from fairseq_ext.corpus.discovery.names import read_clues
from fairseq_ext.corpus.readers.kinds import UnreadFormat
from fairseq_ext.corpus.readers.request import OtherLanguages, Request
from fairseq_ext.corpus.sources import JoinedSource, Source
from fairseq_ext.errors import UserError

_SHOWN = 12


class Ambiguous(UserError):
    """Several corpora could be the same split."""


class Chooser:
    """Chooses for one pair, and remembers why it passed files over."""

    def __init__(self, listing: Listing, wish: Wish, encoding: str | None) -> None:
        self.listing, self.wish, self.encoding = listing, wish, encoding
        self.objections: dict[RawFile, str] = {}

    def best(self, candidates: list[Candidate], split: str) -> Candidate | None:
        """Return the readable candidate of the lowest rank, and refuse a tie."""
        for _, tied in groupby(candidates, key=lambda candidate: candidate.rank):
            found = [candidate for candidate in tied if self._holds_pair(candidate)]
            if len(found) > 1:
                raise _ambiguous(found, split)
            if found:
                return found[0]
        return None

    def named(self, pattern: str, split: str) -> list[Source | JoinedSource]:
        """Return what a value of ``--train``, ``--valid`` or ``--test`` holds of this pair."""
        parts = [pattern] if Path(pattern).exists() else pattern.split(",")
        selected = [self.listing.select(part) for part in parts]
        for part, files in zip(parts, selected, strict=True):
            if not files:
                raise UserError(
                    f"--{split} {part} matches no file, here or in {self.listing.raw}. "
                    f"That holds {list_names([file.label for file in self.listing.files])}"
                )
        files = [file for each in selected for file in each]
        found = self.candidates_of(files)
        if list(map(len, selected)) == [1, 1] and self._are_bare_sides(files, found):
            return [Source((files[0].path, files[1].path), Request(self.wish.first_direction))]
        if len(parts) > 1:
            return [source for part in parts for source in self.named(part, split)]
        # A pattern that also matches the held-out files must not make them training text.
        found = [each for each in found if each.split == split] or found
        if glob.has_magic(pattern):
            return [candidate.source for candidate in found if self._holds_pair(candidate)]
        best = self.best(found, split)
        return [best.source] if best else []

    def candidates_of(self, named: list[RawFile]) -> list[Candidate]:
        """Read the files that the user names alone. Only one that holds one side gets a partner."""
        if len(named) == 1:
            for candidate in find_candidates(named, self.wish):
                with suppress(UserError):
                    if self._has_a_pair(candidate):
                        return [candidate]
        pool = self.listing.neighbours(named)
        references = [f for f in pool if read_clues(f.label, self.wish.pair).reference]
        if not set(named).isdisjoint(references):
            pool = [file for file in pool if file in named or file not in references]
        found = find_candidates(pool, self.wish)
        sides = [each for each in found if not each.is_table and set(named) & set(each.files)]
        paired = {file for each in sides for file in each.files}
        tables = find_candidates([file for file in named if file not in paired], self.wish)
        return sorted([*sides, *tables], key=lambda candidate: candidate.rank)

    def _are_bare_sides(self, files: list[RawFile], found: list[Candidate]) -> bool:
        """Tell whether two files are plain text that only their order in a flag pairs up."""
        for candidate in found:
            with suppress(UserError):
                if not candidate.is_table or self._has_a_pair(candidate):
                    return False
        return self.wish.is_only_pair and all(file.path.suffix != ".csv" for file in files)

    def _holds_pair(self, candidate: Candidate) -> bool:
        """Look into a table. A fault in one whose name promises this pair or a split is raised."""
        if candidate.is_standard or not candidate.is_table:
            return True
        try:
            return self._has_a_pair(candidate)
        except UserError as error:
            is_promised = candidate.clues.split or candidate.clues.order
            if is_promised and not isinstance(error, OtherLanguages | UnreadFormat):
                raise
            self.objections[candidate.files[0]] = str(error)
            return False

    def _has_a_pair(self, candidate: Candidate) -> bool:
        faults: Counter[str] = Counter()
        for record in candidate.source.read(self.wish.pair, self.encoding):
            if record.fault is None:
                return True
            faults[record.fault] += 1
        if faults:
            reasons = "; ".join(f"{count} {reason}" for reason, count in faults.items())
            raise OtherLanguages(f"{candidate} has no pair that can be used: {reasons}")
        return False


def list_names(names: Sequence[object]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return (", ".join(map(str, names[:_SHOWN])) or "no files") + more


def _ambiguous(found: list[Candidate], split: str) -> Ambiguous:
    first, second = (candidate.files[0].label for candidate in found[:2])
    return Ambiguous(
        f"both {first} and {second} could be the {split} split"
        + (f", among {list_names(found)}" if len(found) > 2 else "")
        + f"; choose with --{split} {first}, and repeat the flag to join several"
    )
