"""Carves missing validation and test sets, and keeps held-out pairs out of the training text."""

import heapq
from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b

from fairseq_ext.corpus.readers.record import Record
from fairseq_ext.corpus.spool import Sentences, Spool
from fairseq_ext.errors import UserError
from fairseq_ext.text.subwords import normalise

HELD_OUT = ("test", "valid")
SHARES_HELD_OUT = "shares a sentence with a carved split"
IS_HELD_OUT = "also in the validation or test set"

_GREATEST_SHARE = 20  # a held-out split takes at most one pair in so many
_MAX_CHARACTERS = 1000  # so that every held-out sentence fits fairseq's 1,024 positions
_SPARE_CANDIDATES = 20  # many are passed over, as repeats or as another split's


def hold_out(spools: list[Spool], size: int, seed: int) -> None:
    """Leave each pair with both held-out splits, and with none of their pairs in training."""
    pairs = {_key(row) for spool in spools for row in _held_out_pairs(spool)}
    for spool in (spool for spool in spools if pairs and "train" in spool.sizes):
        spool.write("train", _without_pairs(spool, pairs))
    _carve([spool for spool in spools if spool.sizes.get("train") != 0], size, seed)


def _held_out_pairs(spool: Spool) -> Iterator[Sentences]:
    """Monolingual text has none: it is running text, in which a line may well come again."""
    if len(spool.pair) == 2:
        yield from spool.set_aside
        for split in set(HELD_OUT) & set(spool.sizes):
            for row, further in zip(spool.read(split), spool.further[split], strict=True):
                yield from Record(row, further=further).pairs()


def _key(row: Sentences) -> frozenset[str]:
    """A pair is the same in either direction."""
    return frozenset(map(normalise, row))


def _without_pairs(spool: Spool, pairs: set[frozenset[str]]) -> Iterator[Sentences]:
    for row in spool.read("train"):
        if _key(row) in pairs:
            spool.dropped[IS_HELD_OUT] += 1
        else:
            yield row


def _carve(spools: list[Spool], size: int, seed: int) -> None:
    """Carve so that no sentence of a carved split, on either side, is in another split of any pair.

    Rows are ranked by a hash of the sentence in the language that most pairs have. So pairs that
    share sentences hold out the same ones, and the result does not depend on the file's order.
    """
    owners: dict[str, set[str]] = {}
    for spool in spools:
        for split in set(HELD_OUT) & set(spool.sizes):
            for row in spool.read(split):
                _claim(owners, row, split)
    popularity = Counter(language for spool in spools for language in spool.pair)
    carved: dict[Spool, set[Sentences]] = {spool: set() for spool in spools}
    for spool in sorted(spools, key=lambda each: each.pair):
        spool.carved = [split for split in HELD_OUT if split not in spool.sizes]
        if "train" not in spool.sizes:
            spool.carved = []
        if not spool.carved:
            continue
        wanted = max(1, min(size, spool.sizes["train"] // _GREATEST_SHARE))
        pivot = spool.pair.index(max(spool.pair, key=lambda code: (popularity[code], code)))
        candidates = _ranked(spool, pivot, seed, _SPARE_CANDIDATES * wanted + 1000)
        for split in spool.carved:
            rows = _take(candidates, split, wanted, pivot, owners)
            if not rows:
                raise UserError(
                    f"{spool.pair} has too few distinct sentences to carve a {split} set from; "
                    f"add text, or supply {split} files"
                )
            spool.write(split, rows)
            carved[spool].update(rows)
    banned = {normalise(text) for rows in carved.values() for row in rows for text in row}
    for spool in (spool for spool in spools if banned and "train" in spool.sizes):
        spool.write("train", _without(spool, carved[spool], banned))


def _claim(owners: dict[str, set[str]], row: Sentences, split: str) -> None:
    for text in row:
        owners.setdefault(normalise(text), set()).add(split)


def _ranked(spool: Spool, pivot: int, seed: int, count: int) -> list[Sentences]:
    def rank(row: Sentences) -> tuple[bytes, Sentences]:
        return blake2b(f"{seed} {row[pivot]}".encode(), digest_size=8).digest(), row

    short = (row for row in spool.read("train") if max(map(len, row)) <= _MAX_CHARACTERS)
    return heapq.nsmallest(count, short, key=rank)


def _take(
    candidates: list[Sentences], split: str, wanted: int, pivot: int, owners: dict[str, set[str]]
) -> list[Sentences]:
    taken: dict[str, Sentences] = {}
    for row in candidates:
        is_free = all(owners.get(normalise(text), set()) <= {split} for text in row)
        if is_free and row[pivot] not in taken and len(taken) < wanted:
            taken[row[pivot]] = row
            _claim(owners, row, split)
    return list(taken.values())


def _without(spool: Spool, moved: set[Sentences], banned: set[str]) -> Iterator[Sentences]:
    for row in spool.read("train"):
        if row in moved:
            moved.remove(row)
        elif banned.isdisjoint(map(normalise, row)):
            yield row
        else:
            spool.dropped[SHARES_HELD_OUT] += 1
