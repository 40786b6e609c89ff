"""Groups files into the corpora that they could be: two sides, one table, or its shards."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import PurePath

from fairseq_ext.corpus.archives import is_archive
from fairseq_ext.corpus.discovery.listing import RawFile
from fairseq_ext.corpus.discovery.names import (
    SPLIT_NAMES,
    Clues,
    is_shard,
    read_clues,
)
from fairseq_ext.corpus.filenames import format_of, plain_name
from fairseq_ext.corpus.public import manythings
from fairseq_ext.corpus.readers.kinds import KINDS, UNREAD_SUFFIXES, Kind, kind_of
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.corpus.sources import JoinedSource, Source
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair, fold

logger = logging.getLogger(__name__)

_OTHER_FORMATS = set(
    "bin idx ids id scores score md rst py sh log html htm model vocab codes mo "
    "png jpg wav mp3 pdf doc docs align alignments meta url urls md5 sha256".split()
)
_OTHER_NAMES = set(
    "readme license licence citation dict vocab metadata dataset_info dataset_infos "
    "dataset_dict state _about requirements".split()
)
_OTHER_FOLDERS = {"system-outputs", "metadata"}  # beside WMT's sources and references
_BILINGUAL = (Kind.TABLE, Kind.WORKBOOK, Kind.TMX, Kind.XLIFF, Kind.WMT_XML)


@dataclass(frozen=True)
class Wish:
    """The pair that is looked for, and what the rest of the command says about it."""

    pair: Pair
    first_direction: Pair
    """Files named ``src`` and ``tgt`` follow this direction, the one that was listed first."""
    is_only_pair: bool
    folder_order: Pair | None
    """The pair as the name of RAW itself writes it."""
    columns: dict[str, str]
    """The user's choice of column, by language."""
    columns_name_languages: bool = False


@dataclass(frozen=True)
class Candidate:
    """Files that could be a split of the pair."""

    files: tuple[RawFile, ...]
    source: Source | JoinedSource
    clues: Clues
    is_standard: bool
    """It has one of the names that the docs ask for, such as ``train.en-es.tsv``."""
    rank: tuple[int, ...]
    """Among the candidates for a split, the lowest rank wins."""

    @property
    def is_table(self) -> bool:
        return self.clues.language is None and self.clues.role is None

    @cached_property
    def split(self) -> str:
        """Text that comes with references, or in the formats of WMT's test sets, is a test set."""
        is_test = self.clues.reference or _kind(self.files[0]) in (Kind.SGML, Kind.WMT_XML)
        is_test = is_test or any("references" in file.label.parts for file in self.files)
        return self.clues.split or ("test" if is_test else "train")

    def __str__(self) -> str:
        return " with ".join(str(file.label) for file in self.files[: 1 if self.is_table else 2])


def find_candidates(files: list[RawFile], wish: Wish) -> list[Candidate]:
    """Return each corpus that the names of `files` suggest, the best first."""
    clues = {file: read_clues(file.label, wish.pair) for file in files if may_be_text(file, wish)}
    groups: dict[tuple[str, ...], list[RawFile]] = defaultdict(list)
    for file, each in clues.items():
        if not each.is_foreign or (file.is_on_top and _is_standard(file.label, wish.pair)):
            groups[tuple(each.stem)].append(file)
    found: list[Candidate] = []
    for group in groups.values():
        sides = list(_sides(group, clues, wish))
        paired = {file for each in sides for file in each.files}
        rest = [f for f in group if f not in paired and (not sides or _kind(f) in _BILINGUAL[1:])]
        found += [*sides, *_tables(rest, clues, wish)]
    return sorted(found, key=lambda candidate: candidate.rank)


def lone_side(files: list[RawFile], pair: Pair, split: str) -> RawFile | None:
    """Find a file such as ``train.en-es.en``, whose name promises a partner."""
    orders = pair, pair.reversed()
    names = {fold(f"{n}.{o}.{side}") for n in SPLIT_NAMES[split] for o in orders for side in pair}
    return next((f for f in files if f.is_on_top and plain_name(f.path.name) in names), None)


def may_be_text(file: RawFile, wish: Wish) -> bool:
    kind, first_word = format_of(file.label), file.label.name.lower().partition(".")[0]
    is_other = kind in _OTHER_FORMATS and kind not in map(str.lower, wish.pair)
    is_other |= not _OTHER_FOLDERS.isdisjoint(file.label.parts[:-1])
    return not (is_other or first_word in _OTHER_NAMES or is_archive(file.path))


def _kind(file: RawFile) -> Kind | None:
    """Judge by the suffix, but for XML, which may hold one language or both."""
    if format_of(file.label) == "xml":
        with suppress(UserError):  # it is reported if the file is chosen
            return kind_of(file.path)
    return KINDS.get(format_of(file.label))


def _sides(group: list[RawFile], clues: dict[RawFile, Clues], wish: Wish) -> Iterator[Candidate]:
    """Pair the files of `group`, by their languages or else by ``src`` and ``tgt``."""
    texts = [file for file in group if _kind(file) not in _BILINGUAL]
    named_order = clues[group[0]].order or wish.folder_order
    order = named_order or wish.first_direction
    for by_language in (True, False) if named_order or wish.is_only_pair else (True,):
        first, second = (
            _best_for(side, order[side] if by_language else None, texts, clues) for side in (0, 1)
        )
        if not (first and second):
            continue
        if len(first) == len(second) and _are_shards(first):
            parts = tuple(
                Source((a.path, b.path), Request(order)) for a, b in zip(first, second, strict=True)
            )
            files = tuple(file for two in zip(first, second, strict=True) for file in two)
            yield _candidate(files, JoinedSource(parts), clues[first[0]], wish)
            return
        for ones, others in product(_references(first, clues), _references(second, clues)):
            files = (ones[0], others[0], *(others[1:] or ones[1:]))
            both = replace(
                clues[ones[0]],
                likeness=min(clues[file].likeness for file in files),
                reference=max(clues[file].reference for file in files),
            )
            source = Source(tuple(f.path for f in files), Request(order), int(len(others) > 1))
            yield _candidate(files, source, both, wish)
        return


def _best_for(
    side: int, language: str | None, files: list[RawFile], clues: dict[RawFile, Clues]
) -> list[RawFile]:
    """Return the files that hold one side."""
    ranks = {
        file: (-each.likeness, each.role not in (None, side), len(file.label.parts))
        for file, each in ((file, clues[file]) for file in files)
        if each.language == language and (language is not None or each.role == side)
    }
    return [file for file, rank in ranks.items() if rank == min(ranks.values())]


def _references(files: list[RawFile], clues: dict[RawFile, Clues]) -> list[list[RawFile]]:
    """``ref.A`` and ``ref.B`` are one side together. Any other two files are rivals."""
    if len({clues[file].reference for file in files}) < len(files):
        return [[file] for file in files]
    return [sorted(files, key=lambda file: clues[file].reference.zfill(4))]


def _tables(group: list[RawFile], clues: dict[RawFile, Clues], wish: Wish) -> Iterator[Candidate]:
    tables = []
    for file in group:
        each = clues[file]
        is_one_side = each.language is not None or each.role is not None
        if order := manythings.table_order(plain_name(file.path.name), wish.pair):
            each = replace(each, order=order, split="train", looseness=-1, language=None)
        elif _kind(file) in (None, Kind.SGML) and format_of(file.label) not in UNREAD_SUFFIXES:
            is_text = format_of(file.label) in ("txt", "xml")
            has_lost_its_partner = is_one_side and (each.order or each.split or not is_text)
            if has_lost_its_partner or not (is_text or each.order):
                continue
        tables.append((file, _table(file, each, wish), replace(each, language=None, role=None)))
    files = [file for file, _, _ in tables]
    if _are_shards(files):
        each = tables[0][2]
        if each.shards not in (None, len(files)):
            logger.warning(
                "%s is one of %d shards; %d are read", files[0].label, each.shards, len(files)
            )
        yield _candidate(tuple(files), JoinedSource(tuple(t[1] for t in tables)), each, wish)
    else:
        yield from (_candidate((file,), source, each, wish) for file, source, each in tables)


def _are_shards(files: list[RawFile]) -> bool:
    return bool(files) and all(is_shard(file.label) for file in files)


def _table(file: RawFile, clues: Clues, wish: Wish) -> Source:
    named_order = clues.order or wish.folder_order
    source, target = order = named_order or wish.first_direction
    applies = wish.columns and (named_order or wish.is_only_pair or wish.columns_name_languages)
    # Under a name such as train.en.jsonl, only the fields themselves can say that both are there.
    is_one_side = clues.language is not None and _kind(file) in (Kind.JSON, Kind.PARQUET)
    request = Request(
        languages=order,
        is_named=named_order is not None and not is_one_side,
        is_only_pair=wish.is_only_pair,
        columns=(wish.columns[source], wish.columns[target]) if applies else None,
        named_language=clues.language,
    )
    return Source((file.path,), request)


def _candidate(
    files: tuple[RawFile, ...], source: Source | JoinedSource, clues: Clues, wish: Wish
) -> Candidate:
    """Standard names come first; then sure splits; then this direction, the other, and none."""
    is_standard = all(file.is_on_top and _is_standard(file.label, wish.pair) for file in files)
    rank = (
        not is_standard,
        0 if is_standard else clues.looseness,
        clues.order is None and clues.language is None and clues.role is None,
        -clues.likeness,
        [wish.pair, wish.pair.reversed(), None].index(clues.order),
        len(files) == 1 and format_of(files[0].label) not in (*KINDS, "txt", "xml"),
        len(files[0].label.parts),
    )
    return Candidate(files=files, source=source, clues=clues, is_standard=is_standard, rank=rank)


def _is_standard(label: PurePath, pair: Pair) -> bool:
    split, _, rest = plain_name(label.name).partition(".")
    endings = [*pair, "tsv", "csv", "txt"]
    named = [f"{order}.{ending}" for order in (pair, pair.reversed()) for ending in endings]
    is_split = any(split in names for names in SPLIT_NAMES.values())
    return is_split and rest in map(fold, [*pair, *named])
