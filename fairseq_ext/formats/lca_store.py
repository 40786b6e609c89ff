"""The LCA store: one SQLite file in the run folder. docs/lca.md describes its tables."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import replacing_file
from fairseq_ext.formats.versions import check_version
from fairseq_ext.methods.lca.records import Window

logger = logging.getLogger(__name__)

VERSION = 1
FILE = "lca.sqlite"

_APPLICATION = 0x4C434121
_SCHEMA = (
    "CREATE TABLE parts (tensor TEXT, kind TEXT, scalars INT, head TEXT, bucket INT, tokens INT)",
    "CREATE TABLE windows (loss TEXT, start INT, stop INT, rule TEXT, residual REAL, sums BLOB,"
    " helped BLOB, hurt BLOB, moved BLOB, flipped BLOB, PRIMARY KEY (loss, stop))",
    "CREATE TABLE checks (loss TEXT, at INT, arriving REAL, leaving REAL, PRIMARY KEY (loss, at))",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
_ARRAYS = ("sums", "helped", "hurt", "moved", "flipped")


class Part(NamedTuple):
    tensor: str
    kind: str
    """``sparse`` for an embedding table, else ``dense``."""
    scalars: int
    head: str | None = None
    bucket: int | None = None
    """For rows of a vocabulary: they were counted from 2^(bucket - 1) to 2^bucket - 1 times."""
    tokens: int | None = None
    """The words of those rows were counted so many times in all."""


class Check(NamedTuple):
    """The loss on the fixed set. Where the gates commit, it jumps from `arriving` to `leaving`."""

    loss: str
    at: int
    arriving: float | None
    """None where the record begins."""
    leaving: float


class LossRecord(NamedTuple):
    """One loss over W windows; the five arrays of figures are [W, parts]."""

    starts: np.ndarray
    stops: np.ndarray
    rules: list[str]
    residuals: list[float | None]
    sums: np.ndarray
    helped: np.ndarray
    hurt: np.ndarray
    moved: np.ndarray
    flipped: np.ndarray
    checks: list[Check]


class Store:
    """Each call is one transaction, so a reader or a kill never meets half a record."""

    def __init__(self, path: Path) -> None:
        self.path = path / FILE if path.is_dir() else path
        self._pending: list[tuple[str, list[tuple[Any, ...]]]] = []
        if not self.path.is_file():
            raise UserError(f"there is no LCA store at {self.path}; train with --lca")
        with self._transaction() as db:
            application, version = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version")
            )
            known = {"format_version": version} if application == _APPLICATION else {}
            check_version(known, VERSION, str(self.path))
            self.parts = [Part(*row) for row in db.execute("SELECT * FROM parts ORDER BY rowid")]

    @classmethod
    def resume(cls, folder: Path, parts: list[Part], update: int) -> "Store":
        """Open the store, and forget what was recorded after `update`, which the run repeats."""
        path = folder / FILE
        if path.exists() and cls(path).parts != parts:
            aside = next(p for n in count(1) if not (p := folder / f"lca.{n}.sqlite").exists())
            logger.warning("%s is of another model or corpus, and is now %s", path, aside)
            path.rename(aside)
        if not path.exists():
            _create(path, parts)
        store = cls(path)
        with store._transaction() as db:
            db.execute("DELETE FROM windows WHERE stop > ?", (update,))
            db.execute("DELETE FROM checks WHERE at > ? OR ? = 0", (update, update))
        return store

    @contextmanager
    def _transaction(self, patience: float = 60) -> Iterator[sqlite3.Connection]:
        # No write-ahead log: it does not work on the network disks of a cluster.
        try:
            with closing(sqlite3.connect(self.path, patience, isolation_level=None)) as db:
                db.execute("BEGIN")
                yield db
                db.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise UserError(f"cannot use {self.path} as an LCA store: {error}") from error

    def add_window(self, window: Window) -> None:
        rows = []
        for loss, each in window.losses.items():
            arrays = each.sums, each.helped, each.hurt, window.moved, window.flipped
            blobs = (array.astype("<f8").tobytes() for array in arrays)
            rows.append((loss, window.start, window.end, window.rule, each.residual, *blobs))
        self._pending.append(("INSERT OR REPLACE INTO windows VALUES (?,?,?,?,?,?,?,?,?,?)", rows))
        self.flush()

    def add_checks(self, checks: list[Check]) -> None:
        """The first check of a loss at an update stands, but a second jump there adds to it."""
        jump = "ON CONFLICT (loss, at) DO UPDATE SET leaving = excluded.leaving"
        jump += " WHERE excluded.leaving != excluded.arriving"
        self._pending.append((f"INSERT INTO checks VALUES (?,?,?,?) {jump}", list(checks)))
        self.flush()

    def flush(self, patience: float = 5) -> None:
        """A reader that keeps the file locked must not end the run: the records wait."""
        try:
            with self._transaction(patience) as db:
                for statement, rows in self._pending:
                    db.executemany(statement, rows)
        except UserError as error:
            if "locked" not in str(error.__cause__):
                raise
            logger.warning("a reader keeps %s locked; new records wait in memory", self.path)
        else:
            self._pending = []

    def last_updates(self) -> dict[str, int]:
        """Return the last recorded update of each loss."""
        with self._transaction() as db:
            return dict(db.execute("SELECT loss, MAX(stop) FROM windows GROUP BY loss"))

    def history(self, loss: str) -> LossRecord:
        with self._transaction() as db:
            rows = db.execute(
                "SELECT * FROM windows WHERE loss = ? ORDER BY stop", [loss]
            ).fetchall()
            checks = db.execute(
                "SELECT * FROM checks WHERE loss = ? ORDER BY at", [loss]
            ).fetchall()
        _, starts, stops, rules, residuals, *blobs = zip(*rows, strict=True) if rows else [()] * 10
        arrays = {
            name: np.frombuffer(b"".join(column), "<f8").reshape(len(rows), len(self.parts))
            for name, column in zip(_ARRAYS, blobs, strict=True)
        }
        return LossRecord(
            np.array(starts),
            np.array(stops),
            list(rules),
            list(residuals),
            **arrays,
            checks=[Check(*row) for row in checks],
        )


def _create(path: Path, parts: list[Part]) -> None:
    with replacing_file(path) as partial:
        for database in (partial, path):  # SQLite would play an old journal into the new file
            Path(f"{database}-journal").unlink(missing_ok=True)
        with closing(sqlite3.connect(partial)) as db, db:
            for statement in _SCHEMA:
                db.execute(statement)
            db.executemany("INSERT INTO parts VALUES (?,?,?,?,?,?)", parts)
