"""The one place where each record that was read is either put in a split or counted as dropped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fairseq_ext.corpus.markup import is_markup, without_title_tags
from fairseq_ext.corpus.readers.record import EXTRA_CELLS, MISSING_CELLS, Record
from fairseq_ext.corpus.spool import Sentences, Spool
from fairseq_ext.errors import UserError

BLANK = "blank on a side"
MARKUP = "markup and no sentence"
OTHER_SPLIT = "marked as a split that is not read from this file"

Reading = tuple[Path, Iterable[Record]]
"""The records of a split, and the file by which messages name them."""


def account(spool: Spool, readings: Mapping[str, Reading]) -> dict[str, str]:
    """Fill `spool`, and return for each split the one among `readings` from which it came.

    Training text may mark some of its records as held out. They make that split, unless it has
    files of its own, and are never trained on.
    """
    marked: dict[str, list[Record]] = defaultdict(list)
    origins = {split: split for split in readings}
    for split, (path, records) in readings.items():
        try:
            if split == "train":
                spool.write(split, _training_rows(spool, records, marked))
            else:
                _write_held_out(spool, split, path, _own_records(split, list(records)))
            for other, held_out in marked.items():
                if other in readings:
                    spool.set_aside += (record.texts for record in held_out if not record.fault)
                    spool.read_count += len(held_out)
                    spool.dropped[OTHER_SPLIT] += len(held_out)
                else:
                    _write_held_out(spool, other, path, held_out)
                    origins[other] = split
        except UnicodeEncodeError as error:  # JSON can spell half a character
            raise UserError(
                f"{path} has a broken character in {error.object.strip()[:80]!r}; "
                "mend that sentence, or name the file's encoding with --encoding"
            ) from None
        if not spool.sizes[split] and not marked:
            reasons = "".join(f" ({count}: {reason})" for reason, count in spool.dropped.items())
            raise UserError(f"{path} holds no sentences{reasons}; fill it or remove it")
        marked.clear()
    spool.sizes = {split: size for split, size in spool.sizes.items() if size}
    return {split: origins[split] for split in spool.sizes}


def _training_rows(
    spool: Spool, records: Iterable[Record], marked: dict[str, list[Record]]
) -> Iterator[Sentences]:
    """Each further translation of a sentence is a pair of its own."""
    for record in records:
        if record.split is not None and record.split != "train":
            marked[record.split].append(record)
            continue
        for texts in record.pairs():
            if (row := _kept(spool, texts, record.fault, is_filtered=True)) is not None:
                yield row


def _own_records(split: str, records: list[Record]) -> list[Record]:
    """Of a file that marks several splits, a held-out split takes only its own records."""
    if not any(record.split == split for record in records):
        return records
    return [r if r.split in (None, split) else Record(fault=OTHER_SPLIT) for r in records]


def _write_held_out(spool: Spool, split: str, path: Path, records: list[Record]) -> None:
    rows, further = [], []
    for record in map(Record.with_gaps_filled, records):
        if split == "test" and record.fault in (EXTRA_CELLS, MISSING_CELLS):
            raise UserError(
                f"{path}, line {record.line}, has {record.fault}; "
                "mend the line, since a test set is never filtered"
            )
        if (row := _kept(spool, record.texts, record.fault, split != "test")) is not None:
            rows.append(row)
            further.append(record.further)
    spool.write(split, rows)
    spool.further[split] = further


def _kept(spool: Spool, row: Sentences, fault: str | None, is_filtered: bool) -> Sentences | None:
    spool.read_count += 1
    if is_filtered and fault is None:
        has_tags = len(row) == 2 and row[0].startswith("<")
        row = without_title_tags(row) if has_tags else row
        fault = BLANK if not all(row) else MARKUP if has_tags and is_markup(row) else None
    if fault is None:
        return row
    spool.dropped[fault] += 1
    return None
