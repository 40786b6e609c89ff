"""Reads the user's text: sources with or without translations, and the sets that are held out."""

import heapq
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.corpus.accounting import BLANK, MARKUP
from fairseq_ext.corpus.discovery.choosing import list_names
from fairseq_ext.corpus.discovery.listing import Listing, naming_archives
from fairseq_ext.corpus.discovery.mixed_folder import AnySource, MixedFolder
from fairseq_ext.corpus.holdout import IS_HELD_OUT
from fairseq_ext.corpus.markup import is_markup
from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.corpus.reading import in_plain_codes
from fairseq_ext.corpus.sources import Source, TextSource
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.errors import UserError
from fairseq_ext.shrinking.options import TextOptions
from fairseq_ext.text.languages import Language, Pair
from fairseq_ext.text.subwords import normalise

REPEATED = "a repeat of an earlier line"
_GREATEST_SHARE = 10  # a carved set takes at most one sentence in so many


class Lesson(NamedTuple):
    pair: Pair
    source: str
    target: str
    """It is empty while the source has no translation."""


@dataclass
class HeldOut:
    name: str
    pair: Pair
    sources: list[str]
    references: list[list[str]]
    """Each reference has a line for every source. Source text alone has none."""
    is_judged: bool = True

    def sample(self, most: int) -> "HeldOut":
        """Keep so many evenly spaced sentences."""
        count = min(most, len(self.sources))
        return self._at([index * len(self.sources) // count for index in range(count)])

    def without(self, seen: Collection[str]) -> "HeldOut":
        """Leave out the sentences whose normalised source is among those `seen`."""
        return self._at([i for i, line in enumerate(self.sources) if normalise(line) not in seen])

    def _at(self, places: list[int]) -> "HeldOut":
        sides = ([side[place] for place in places] for side in (self.sources, *self.references))
        return HeldOut(self.name, self.pair, next(sides), list(sides), self.is_judged)


@dataclass
class StudyText:
    """The training text waits on disk, in the splits ``train`` and ``general`` of its spools."""

    spools: dict[Pair, Spool] = field(default_factory=dict)
    valid: list[HeldOut] = field(default_factory=list)
    tests: list[HeldOut] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    general_files: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    digest: str = ""
    """It stands for the training text as it was read, whatever is then held out of it."""

    def rows(self, pair: Pair, split: str = "train") -> Iterator[Lesson]:
        return (Lesson(pair, *row) for row in self.spools[pair].read(split))

    def shuffled(self, most: int) -> list[Lesson]:
        """Draw at most so many rows of each pair's own text, and no more general ones than own."""
        rows: list[Lesson] = []
        for pair in self.spools:
            own = heapq.nsmallest(most // len(self.spools), self.rows(pair), key=_rank)
            rows += own + heapq.nsmallest(len(own), self.rows(pair, "general"), key=_rank)
        random.Random(0).shuffle(rows)
        return rows


def read_text(
    raw: Path, pairs: list[Pair], options: TextOptions, scratch: Path, out: Path
) -> StudyText:
    """Read TEXT, but for `out`, which may lie in it. No held-out source stays in training."""
    text, used, unique = StudyText(), set[Path](), len(pairs) == 1
    with naming_archives(scratch):
        listing = Listing(raw, scratch)
        listing.files = [f for f in listing.files if out.resolve() not in f.path.resolve().parents]
        readers = [_Reader(listing, pair, unique, options, text) for pair in pairs]
        for flag in ("train", "valid", "test", "also_test", "general"):
            for pattern in getattr(options, flag):
                if not sum(reader.follow(flag, pattern) for reader in readers):
                    raise UserError(
                        f"--{flag.replace('_', '-')} {pattern} gives no text for "
                        f"{list_names(pairs)}; name a file of sources, as in text."
                        f"{pairs[0].source}, or both sides, as in SOURCE,TARGET"
                    )
        for reader in readers:
            used |= reader.read(scratch)
    read = (row for p in pairs for split in ("train", "general") for row in text.rows(p, split))
    text.digest = f"{sum(int.from_bytes(_digest(repr(row)), 'big') for row in read):x}"
    for pair in pairs:
        _carve(text, pair, options.held_out)
    banned = {normalise(line) for each in (*text.valid, *text.tests) for line in each.sources}
    for pair, spool in text.spools.items():
        for split in ("train", "general"):
            spool.write(split, _without(text.rows(pair, split), banned, text.dropped))
        if not spool.sizes["train"]:
            raise UserError(f"all the text of {pair} is held out; add training text")
    text.unused = [str(file.label) for file in listing.files if file.path.resolve() not in used]
    return text


class _Reader:
    """Adds one pair's text to `text`."""

    def __init__(
        self,
        listing: Listing,
        pair: Pair,
        is_only_pair: bool,
        options: TextOptions,
        text: StudyText,
    ) -> None:
        self._pair, self._encoding, self._text = pair, options.encoding, text
        # A model's own code, such as de_DE, may have files with the plain de.
        (plain,) = in_plain_codes([pair], pair)
        self._folders = [
            MixedFolder(listing, Pair(*names), is_only_pair, options.for_reading())
            for names in dict.fromkeys((pair, plain))
        ]
        self._found: dict[str, list[tuple[MixedFolder, AnySource]]] = {}

    def follow(self, flag: str, pattern: str) -> bool:
        """Take the files that a flag names, and tell whether any is of this pair."""
        split = {"also_test": "test", "general": "train"}.get(flag, flag)
        found = _richest([(f, each) for each in f.named(pattern, split)] for f in self._folders)
        self._found.setdefault(flag, []).extend(found)
        return bool(found)

    def read(self, scratch: Path) -> set[Path]:
        """Read the files that flags named or that TEXT suggests, and return their paths."""
        found, text, pair = self._found, self._text, self._pair
        if missing := [split for split in ("train", "valid", "test") if not found.get(split)]:
            taken = self._paths()
            suggested = {folder: folder.find(missing, taken) for folder in self._folders}
            for split in missing:
                found[split] = _richest([(f, s) for s in by[split]] for f, by in suggested.items())
        if not found["train"]:
            listing = self._folders[0].listing
            raise UserError(
                f"{listing.raw} has no training text for {pair}. Give it with --train, or name it "
                f"train.{pair.source}, with or without a train.{pair.target} beside it. "
                f"Found: {list_names([file.label for file in listing.files])}"
            )
        marked: dict[str, list[Record]] = {"valid": [], "test": []}
        spool = text.spools[pair] = Spool(pair, scratch)
        for split, names in (("train", text.files), ("general", text.general_files)):
            sources = found.get(split, [])
            spool.write(split, self._training_rows(sources, marked if split == "train" else {}))
            names += [name for each in sources if (name := _name(*each)) not in names]
        for flag, sets in (("valid", text.valid), ("test", text.tests), ("also_test", text.tests)):
            for each in found.get(flag, []):
                sets.append(self._held_out(_name(*each), self._records(*each), flag))
            if marked.get(flag):
                sets.append(self._held_out(f"marked as {flag}", marked[flag], flag))
        return self._paths() | {p.resolve() for f in self._folders for p in f.known.used}

    def _paths(self) -> set[Path]:
        sources = (source for each in self._found.values() for _, source in each)
        return {path.resolve() for source in sources for path in source.paths}

    def _records(self, folder: MixedFolder, source: AnySource) -> Iterator[Record]:
        if isinstance(source, TextSource):
            return source.read(Language(self._pair.source), self._encoding)
        return source.read(folder.pair, self._encoding)

    def _training_rows(
        self, sources: list[tuple[MixedFolder, AnySource]], marked: dict[str, list[Record]]
    ) -> Iterator[tuple[str, str]]:
        seen: set[bytes] = set()
        for record in chain.from_iterable(self._records(*each) for each in sources):
            if record.split not in (None, "train"):
                marked.get(str(record.split), []).append(record)
                continue
            source, target = (*record.texts, "", "")[:2]
            key = _digest(f"{source}\t{target}")
            fault = record.fault or (BLANK if not source else REPEATED if key in seen else None)
            if fault := fault or (MARKUP if target and is_markup((source, target)) else None):
                self._text.dropped[fault] += 1
            else:
                seen.add(key)
                yield source, target

    def _held_out(self, name: str, records: Iterable[Record], flag: str) -> HeldOut:
        split, rows = flag.removeprefix("also_"), list(map(Record.with_gaps_filled, records))
        rows = [r for r in rows if r.split == split] or rows  # one file may mark several splits
        kept = [r for r in rows if not r.fault and r.texts[0]]
        self._text.dropped.update(r.fault or BLANK for r in rows if r.fault or not r.texts[0])
        if not kept:
            raise UserError(f"{name} holds no sentences; fill it or remove it")
        targets = (r.texts[1:] + (r.further[1] if r.further else ()) for r in kept)
        references = [list(each) for each in zip_longest(*targets, fillvalue="") if any(each)]
        sources = [record.texts[0] for record in kept]
        return HeldOut(name, self._pair, sources, references, is_judged=flag != "also_test")


def _richest(
    findings: Iterable[list[tuple[MixedFolder, AnySource]]],
) -> list[tuple[MixedFolder, AnySource]]:
    """Of the findings under each spelling of a pair, take the first that has the most files."""
    return max(findings, key=lambda found: sum(len(source.paths) for _, source in found))


def _name(folder: MixedFolder, source: AnySource) -> str:
    """Call text after its file of sources."""
    is_reversed = isinstance(source, Source) and source.request.languages != folder.pair
    name = folder.label(source.paths[:2][-1 if is_reversed else 0])
    return Path(name).name if Path(name).is_absolute() else name


def _carve(text: StudyText, pair: Pair, size: int) -> None:
    """Take any missing set from the training text, by preference from rows with references."""
    spool = text.spools[pair]
    wanted = max(1, min(size, spool.sizes["train"] // _GREATEST_SHARE))
    for sets, rivals in ((text.tests, text.valid), (text.valid, text.tests)):
        if any(each.pair == pair and each.is_judged for each in sets):
            continue
        taken = {normalise(line) for each in rivals for line in each.sources}
        free = (row for row in text.rows(pair) if normalise(row.source) not in taken)
        rows = heapq.nsmallest(wanted, free, key=lambda row: (not row.target, _rank(row)))
        if not rows:
            raise UserError(f"{pair} has too few sentences to hold some out; add text")
        rows = [row for row in rows if bool(row.target) == bool(rows[0].target)]
        references = [[row.target for row in rows]] if rows[0].target else []
        sets.append(HeldOut("carved from train", pair, [row.source for row in rows], references))


def _without(
    rows: Iterable[Lesson], banned: Collection[str], dropped: Counter[str]
) -> Iterator[tuple[str, str]]:
    for _, source, target in rows:
        if normalise(source) in banned or (target and normalise(target) in banned):
            dropped[IS_HELD_OUT] += 1
        else:
            yield source, target


def _rank(row: Lesson) -> tuple[bytes, str]:
    """Order rows by chance, in a way that does not depend on the order of the files."""
    return _digest(row.source), row.target


def _digest(line: str) -> bytes:
    return blake2b(line.encode(errors="replace"), digest_size=8).digest()
