"""The index: what has been read so far, so that an append costs only its new bytes.

It is a cache. When it is damaged it is made again, and when it cannot be written nothing is lost.
"""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TypeVar
from zlib import crc32

import msgspec

from fleetui import log
from fleetui.harnesses.reading import ChainEvent, Ledger
from fleetui.observe.indexing.source import (
    Source,
    SourceRead,
    pack_chain,
    pack_ids,
    unpack_chain,
    unpack_ids,
)
from fleetui.state.database import Database, discard_cache

T = TypeVar("T")
FORMAT = 3
"""Raise it when a reader or `Source` changes. Each format has a file of its own."""
LOCAL = ""
"""The scope of local files. A store's scope is its identity."""

_TABLES = """
    CREATE TABLE sources (path TEXT PRIMARY KEY, scope TEXT, source BLOB);
    CREATE TABLE ledgers (
        path TEXT, start INTEGER, ids BLOB, turn_ends BLOB, chain_start INTEGER, chain BLOB);
    CREATE INDEX ledgers_by_path ON ledgers (path, start);
    CREATE TABLE memos (name TEXT PRIMARY KEY, value BLOB)"""
_LEDGERS_KEPT = 16
_ROWS_PER_LEDGER = 16
_encode = msgspec.msgpack.Encoder().encode
_decode_source = msgspec.msgpack.Decoder(Source).decode
_decode_turn_ends = msgspec.msgpack.Decoder(list[tuple[int, float]]).decode


class Index:
    """Each source's facts and entry identities, in an SQLite file that processes share."""

    def __init__(self, cache_folder: str) -> None:
        self._path = os.path.join(cache_folder, f"index-{FORMAT}.db")
        self._recent: dict[str, tuple[tuple[int, int], Ledger]] = {}
        try:
            self._open()
        except sqlite3.DatabaseError as damage:
            self._start_over(damage)

    def _open(self) -> None:
        self._database = Database(self._path, durable=False)
        self._database.execute("PRAGMA secure_delete=ON")  # A source's facts hold its title.
        self._database.require("index", (_TABLES,))

    def _start_over(self, damage: Exception) -> None:
        discard_cache(self._path, damage)
        self._open()

    def sources(self, scope: str) -> dict[str, Source]:
        try:
            rows = self._database.query("SELECT source FROM sources WHERE scope = ?", scope)
            return {(source := _decode_source(row[0])).path: source for row in rows}
        except sqlite3.OperationalError as error:
            log.failure("reading the index", error)
            return {}
        except (sqlite3.DatabaseError, msgspec.DecodeError) as damage:
            self._start_over(damage)
            return {}

    def save(self, scope: str, reads: list[SourceRead], gone: Iterable[str] = ()) -> None:
        removed = [(path,) for path in gone]
        if not reads and not removed:
            return
        restarted = [(read.source.path,) for read in reads if not read.continued]
        sources = [(read.source.path, scope, _encode(read.source)) for read in reads]
        ledgers = [
            (
                read.source.path,
                _start(read),
                read.ids,
                _encode(read.turn_ends),
                read.chain_start,
                read.chain,
            )
            for read in reads
            if read.ids or read.chain
        ]
        with _saving(), self._database.transaction():
            self._database.execute_many("DELETE FROM sources WHERE path = ?", removed)
            self._database.execute_many("DELETE FROM ledgers WHERE path = ?", removed + restarted)
            self._database.execute_many("REPLACE INTO sources VALUES (?, ?, ?)", sources)
            self._database.execute_many("INSERT INTO ledgers VALUES (?, ?, ?, ?, ?, ?)", ledgers)

    def ledger(self, source: Source) -> Ledger | None:
        """A source's entries; None if those kept here no longer match its digest."""
        facts = source.facts
        digests = facts.digest, facts.chain_digest
        kept = self._recent.get(source.path)
        if kept and kept[0] == digests:
            return kept[1]
        ledger = Ledger()
        with log.tolerating("reading the index", sqlite3.DatabaseError, ValueError):
            ledger = self._load(source.path).as_of(facts)
        if (crc32(pack_ids(ledger.ids)), crc32(pack_chain(ledger.chain))) != digests:
            return None
        if len(self._recent) >= _LEDGERS_KEPT:
            self._recent.clear()
        self._recent[source.path] = digests, ledger
        return ledger

    def _load(self, path: str) -> Ledger:
        """Each append adds a row. Once there are many, they are written back as one."""
        rows = self._database.query(
            "SELECT rowid, start, ids, turn_ends, chain_start, chain FROM ledgers WHERE path = ? "
            "ORDER BY start, chain_start",
            path,
        )
        ids: list[str] = []
        chain: list[ChainEvent] = []
        turn_ends: dict[int, float] = {}
        # Processes that read the same file in different steps leave rows that overlap.
        for _, start, packed, ends, chain_start, events in rows:
            ids += unpack_ids(packed)[max(0, len(ids) - start) :]
            chain += unpack_chain(events)[max(0, len(chain) - chain_start) :]
            turn_ends.update(_decode_turn_ends(ends))
        ledger = Ledger(ids, sorted(turn_ends.items()), chain)
        if len(rows) > _ROWS_PER_LEDGER:
            merged = (path, 0, pack_ids(ids), _encode(ledger.turn_ends), 0, pack_chain(chain))
            with _saving(), self._database.transaction():
                self._database.execute_many(
                    "DELETE FROM ledgers WHERE rowid = ? AND path = ?",
                    [(row[0], path) for row in rows],
                )
                self._database.execute("INSERT INTO ledgers VALUES (?, ?, ?, ?, ?, ?)", *merged)
        return ledger

    def memo(self, name: str, memo_type: type[T]) -> T | None:
        with log.tolerating("reading the index", sqlite3.DatabaseError, msgspec.DecodeError):
            for (value,) in self._database.query("SELECT value FROM memos WHERE name = ?", name):
                return msgspec.msgpack.decode(value, type=memo_type)
        return None

    def remember(self, name: str, value: object) -> None:
        with _saving():
            self._database.execute("REPLACE INTO memos VALUES (?, ?)", name, _encode(value))

    def empty_log(self) -> None:
        self._database.empty_log()

    def close(self) -> None:
        self._database.close()


def _saving() -> AbstractContextManager[None]:
    return log.tolerating("saving the index", sqlite3.DatabaseError)


def _start(read: SourceRead) -> int:
    return read.source.facts.entries - read.ids.count(b"\x1e") if read.continued else 0
