"""The index's table of entry identities. Each append adds a row."""

import sqlite3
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
from fleetui.state.database import Database

TABLES = """
    CREATE TABLE ledgers (
        path TEXT, start INTEGER, ids BLOB, turn_ends BLOB, chain_start INTEGER, chain BLOB);
    CREATE INDEX ledgers_by_path ON ledgers (path, start)"""
_KEPT_IN_MEMORY = 16
_ROWS_PER_LEDGER = 16
_INSERT = "INSERT INTO ledgers VALUES (?, ?, ?, ?, ?, ?)"
_encode = msgspec.msgpack.Encoder().encode
_decode_turn_ends = msgspec.msgpack.Decoder(list[tuple[int, float]]).decode


class Ledgers:
    """Each source's ledger. The last few that were asked for stay in memory."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: dict[str, tuple[tuple[int, int], Ledger]] = {}

    def save(self, reads: list[SourceRead], gone: list[str]) -> None:
        restarted = (read.source.path for read in reads if not read.continued)
        self._database.execute_many(
            "DELETE FROM ledgers WHERE path = ?", [(path,) for path in (*gone, *restarted)]
        )
        self._database.execute_many(
            _INSERT, [_row(read) for read in reads if read.ids or read.chain]
        )

    def of(self, source: Source) -> Ledger | None:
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
        if len(self._recent) >= _KEPT_IN_MEMORY:
            self._recent.clear()
        self._recent[source.path] = digests, ledger
        return ledger

    def _load(self, path: str) -> Ledger:
        """Once a ledger has many rows, they are written back as one."""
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
            with (
                log.tolerating("saving the index", sqlite3.DatabaseError),
                self._database.transaction(),
            ):
                self._database.execute_many(
                    "DELETE FROM ledgers WHERE rowid = ? AND path = ?",
                    [(row[0], path) for row in rows],
                )
                self._database.execute(_INSERT, *merged)
        return ledger


def _row(read: SourceRead) -> tuple[object, ...]:
    start = read.source.facts.entries - read.ids.count(b"\x1e") if read.continued else 0
    return read.source.path, start, read.ids, _encode(read.turn_ends), read.chain_start, read.chain
