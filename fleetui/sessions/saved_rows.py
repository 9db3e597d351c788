"""Finished rows, in an SQLite file that the processes with the same settings share.

A row is finished when only a change to its sources, its state or its `Basis` can alter it. The
file says up to which change it is right, and lists the sessions whose rows are still to be made.
It is a cache, and `state/erasure.py` deletes from it too.
"""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from glob import escape, glob
from typing import NamedTuple
from zlib import crc32

import msgspec

from fleetui import log
from fleetui.model.session import Session, SessionRef
from fleetui.model.totals import Totals
from fleetui.observe.indexing.index import FORMAT, Ranks, as_json
from fleetui.sessions.row_columns import (
    BY_URGENCY,
    NAMES,
    TIE_BREAK,
    Columns,
    Condition,
    summed,
)
from fleetui.state.database import IN_MEMORY, open_cache, remove_database
from fleetui.state.erasure import URGENT

_TABLES = f"""
    CREATE TABLE rows (number INTEGER PRIMARY KEY, {NAMES}, cwd, is_own, basis, review_at);
    CREATE UNIQUE INDEX rows_by_id ON rows (id, harness);
    CREATE INDEX rows_by_urgency ON rows ({BY_URGENCY}, {TIE_BREAK});
    CREATE INDEX rows_by_time ON rows (updated);
    CREATE INDEX rows_by_folder ON rows (is_own, cwd, updated);
    CREATE INDEX rows_by_basis ON rows (basis);
    CREATE INDEX rows_to_review ON rows (review_at) WHERE review_at IS NOT NULL;
    CREATE TABLE bodies (number INTEGER PRIMARY KEY, body BLOB);
    CREATE TRIGGER body_goes AFTER DELETE ON rows
        BEGIN DELETE FROM bodies WHERE number = old.number; END;
    CREATE TABLE bases (
        number INTEGER PRIMARY KEY AUTOINCREMENT, about, found, UNIQUE (about, found));
    CREATE TABLE unfinished (harness, id, rank, PRIMARY KEY (id, harness)) WITHOUT ROWID;
    CREATE INDEX unfinished_by_rank ON unfinished (rank);
    CREATE TABLE position AS SELECT 0 AS sources, NULL AS states, '[]' AS homes;
    {summed("rows")}"""
_FILES_KEPT = 4
_MARK = """INSERT INTO unfinished VALUES (?, ?, ?)
    ON CONFLICT DO UPDATE SET rank = max(rank, excluded.rank)"""
_encode = msgspec.json.Encoder().encode
decode_row = msgspec.json.Decoder(Session).decode


class Position(NamedTuple):
    """A moment, as the revisions of the index's log and of the mirror states."""

    sources: int
    states: int


class Basis(NamedTuple):
    """What a row depends on that no log announces, and what that was found to be. Both packed."""

    about: bytes
    found: bytes


class FinishedRow(NamedTuple):
    """A row to save."""

    row: Session
    basis: Basis
    is_own: bool
    """This host knows more of it than the store shows."""
    conditions: list[str]
    """Those that the row alone does not tell."""
    review_at: float | None


class SavedRows:
    """One such file. If it cannot be made, an empty one in memory stands in."""

    def __init__(self, path: str) -> None:
        try:
            if path != IN_MEMORY and not os.path.exists(path):
                _remove_unused(os.path.dirname(path))
            self.database = open_cache(path, "rows", _TABLES)
        except (OSError, sqlite3.OperationalError) as error:
            log.failure("opening the saved rows", error)
            self.database = open_cache(IN_MEMORY, "rows", _TABLES)
        self._query = self.database.query

    @property
    def path(self) -> str | None:
        return None if self.database.path == IN_MEMORY else self.database.path

    def get(self, ref: SessionRef) -> Session | None:
        return next(self.select(Condition("harness = ? AND id = ?", ref)), None)

    def select(self, where: Condition, order: str = "") -> Iterator[Session]:
        return (decode_row(body) for _, _, body in self.packed(where, order))

    def packed(self, where: Condition, order: str = "") -> Iterator[tuple[str, str, bytes]]:
        """Each row's harness, id and JSON."""
        query = (
            f"SELECT harness, id, body FROM rows CROSS JOIN bodies USING (number) WHERE {where.sql}"
        )
        return self.database.each(f"{query} ORDER BY {order}" if order else query, *where.values)

    def refs(self, where: Condition) -> Iterator[SessionRef]:
        query = f"SELECT harness, id FROM rows WHERE {where.sql}"
        return map(SessionRef._make, self.database.each(query, *where.values))

    def count(self, where: Condition) -> int:
        number: int = self._query(f"SELECT count(*) FROM rows WHERE {where.sql}", *where.values)[0][
            0
        ]
        return number

    def extent(self) -> int:
        """How many rows there are."""
        return int(self._query("SELECT total(sessions) FROM rows_totals")[0][0])

    def totals(self, without: Collection[SessionRef] = ()) -> Totals:
        totals = Totals()
        for figures in self._query("SELECT * FROM rows_totals"):
            totals.add(*figures)
        where = among(without)
        query = f"SELECT conditions, -1, -tokens, -cost FROM rows WHERE {where.sql}"
        for figures in self._query(query, *where.values) if without else ():
            totals.add(*figures)
        return totals

    def position(self) -> Position | None:
        """None for a new file."""
        [(sources, states)] = self._query("SELECT sources, states FROM position")
        return None if states is None else Position(sources, states)

    def unfinished(self, after: tuple[float, str, str], limit: int) -> list[tuple[float, str, str]]:
        """The next sessions whose rows are to be made, by rank, id and harness, the last first."""
        query = """SELECT rank, id, harness FROM unfinished WHERE (rank, id, harness) < (?, ?, ?)
            ORDER BY rank DESC, id DESC, harness DESC LIMIT ?"""
        return self._query(query, *after, limit)

    def count_unfinished(self, least_rank: float) -> int:
        number: int = self._query("SELECT count(*) FROM unfinished WHERE rank >= ?", least_rank)[0][
            0
        ]
        return number

    def save(
        self,
        rows: Mapping[SessionRef, FinishedRow | None],
        unfinished: Ranks,
        since: Position,
        now: Position,
    ) -> bool:
        """The rows are as of `now`, and with `unfinished` they cover every change from `since`.

        If another process has got further, the position goes back, so that a row of ours that is
        older than its own is made again. Returns whether they were saved.
        """
        many = self.database.execute_many
        try:
            with self.database.transaction():
                many("DELETE FROM unfinished WHERE harness = ? AND id = ?", list(rows))
                many(_MARK, [(*ref, rank) for ref, rank in unfinished.items()])
                many("DELETE FROM rows WHERE harness = ? AND id = ?", list(rows))
                self._insert(list(filter(None, rows.values())))
                steps = zip(self.position() or since, since, now, strict=True)
                position = (new if held >= old else held for held, old, new in steps)
                self.database.execute("UPDATE position SET sources = ?, states = ?", *position)
        except sqlite3.OperationalError as error:
            log.failure("saving rows", error)
            return False
        return True

    def _insert(self, rows: list[FinishedRow]) -> None:
        many, bases = self.database.execute_many, {finished.basis for finished in rows}
        many("INSERT OR IGNORE INTO bases VALUES (NULL, ?, ?)", list(bases))
        query = "SELECT number FROM bases WHERE about = ? AND found = ?"
        basis_numbers = {basis: self._query(query, *basis)[0][0] for basis in bases}
        first = (self._query("SELECT max(number) FROM rows")[0][0] or 0) + 1
        values = [
            (
                number,
                *Columns.of(row, *conditions),
                *(row.cwd, is_own, basis_numbers[basis], review_at),
            )
            for number, (row, basis, is_own, conditions, review_at) in enumerate(rows, first)
        ]
        many(f"INSERT INTO rows VALUES (?{', ?' * (len(Columns._fields) + 4)})", values)
        bodies = [(number, _encode(finished.row)) for number, finished in enumerate(rows, first)]
        many("INSERT INTO bodies VALUES (?, ?)", bodies)

    def unfounded(self, holds: Callable[[bytes, bytes], bool], now: float) -> list[SessionRef]:
        """The sessions whose basis no longer holds, or whose time for a review has come."""
        bases = self._query("SELECT number, about, found FROM bases")
        numbers = [number for number, about, found in bases if not holds(about, found)]
        refs = list(self.refs(Condition("review_at <= ?", (now,))))
        if numbers:
            of_these = "IN (SELECT value FROM json_each(?))"
            refs += self.refs(Condition(f"basis {of_these}", (as_json(numbers),)))
            unused = "NOT EXISTS (SELECT 1 FROM rows WHERE basis = bases.number)"
            with log.tolerating("saving rows", sqlite3.OperationalError):
                self.database.execute(
                    f"DELETE FROM bases WHERE number {of_these} AND {unused}", as_json(numbers)
                )
        return refs

    def exchange_homes(
        self, homes: set[str], owners: Callable[[set[str]], list[SessionRef]]
    ) -> bool:
        """The sessions in a home that has come or gone since the last call are to be made again."""
        [(packed,)] = self._query("SELECT homes FROM position")
        if differing := homes ^ msgspec.json.decode(packed, type=set[str]):
            marks = [(*ref, URGENT) for ref in owners(differing)]
            with (
                log.tolerating("saving rows", sqlite3.OperationalError),
                self.database.transaction(),
            ):
                self.database.execute_many(_MARK, marks)
                self.database.execute("UPDATE position SET homes = ?", as_json(homes))
        return bool(differing)


def rows_path(cache_folder: str, circumstances: bytes) -> str:
    return os.path.join(cache_folder, f"rows-{FORMAT}-{crc32(circumstances):08x}.db")


def among(refs: Collection[SessionRef]) -> Condition:
    pairs = "SELECT json_extract(value, '$[1]'), json_extract(value, '$[0]') FROM json_each(?)"
    return Condition(f"(id, harness) IN ({pairs})", (as_json(refs),))


def _remove_unused(cache_folder: str) -> None:
    """Each change of settings leaves a file behind."""
    paths = sorted(glob(escape(cache_folder) + "/rows-*.db"), key=_last_written)
    for path in paths[: 1 - _FILES_KEPT]:
        remove_database(path)


def _last_written(path: str) -> float:
    return max(map(os.path.getmtime, glob(escape(path) + "*")), default=0)
