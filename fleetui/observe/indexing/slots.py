"""The index's table of what each session did in each slot of the last day."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from fleetui.harnesses.reading import Tariff
from fleetui.model.session import SessionRef, Tokens
from fleetui.model.shift import KEPT_FOR, Doing, slot_of
from fleetui.observe.indexing.source import SourceRead
from fleetui.state.database import Database

TABLES = """
    CREATE TABLE slots (
        path TEXT, start INTEGER, scope TEXT, harness TEXT, id TEXT, part TEXT, model TEXT,
        doing TEXT, cost REAL, usage BLOB, PRIMARY KEY (path, start)) WITHOUT ROWID;
    CREATE INDEX slots_by_time ON slots (start)"""
THE_WATCH = SessionRef("", "")
"""Its slots are those in which a dashboard or node was running."""
_SEEN = "seen"
"""The `part` of what a watch saw in a row, where the others are of transcripts."""
_encode = msgspec.msgpack.Encoder().encode
_decode_usage = msgspec.msgpack.Decoder(dict[Tariff, Tokens]).decode

Seen = Mapping[tuple[SessionRef, Doing | None], float]
"""What each session was seen doing, and what it spent meanwhile that no transcript here tells."""


class SavedSlot(NamedTuple):
    """One slot of one copy of one of a session's transcripts, or of what was seen of it."""

    path: str
    start: int
    ref: SessionRef
    """A subagent's is its session's."""
    stream: tuple[str, str]
    """The same for each copy."""
    model: str | None
    doing: Doing | None
    cost: float | None
    usage: dict[Tariff, Tokens] | None
    """None for what was seen."""


class Slots:
    """A transcript's slots outlast it, since what it spent stays spent."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pruned_at = 0

    def save(self, reads: list[tuple[str, SourceRead]]) -> None:
        """Each read comes with its scope."""
        reads = [(scope, read) for scope, read in reads if read.slots]
        rows: list[tuple[object, ...]] = []
        for scope, read in reads:
            source = read.source
            about = scope, *source.owner, source.place.part, source.facts.model
            rows += (
                (source.path, slot.start, *about, slot.doing, slot.cost, _encode(slot.usage))
                for slot in read.slots
            )
        if restarted := [(read.source.path,) for _, read in reads if not read.continued]:
            self._database.execute_many("DELETE FROM slots WHERE path = ?", restarted)
        if rows:
            self._database.execute_many(f"REPLACE INTO slots VALUES (?{', ?' * 9})", rows)
            self._prune()

    def save_seen(self, start: int, seen: Seen) -> None:
        """Several watches may see the same, so the greatest figure stands."""
        insert = f"""INSERT INTO slots VALUES (?, ?, '', ?, ?, '{_SEEN}', NULL, ?, ?, NULL)
            ON CONFLICT DO UPDATE SET cost = max(cost, excluded.cost)"""
        rows = [
            (f"{_SEEN} {doing} {' '.join(ref)}", start, *ref, doing, spent)
            for (ref, doing), spent in seen.items()
        ]
        with self._database.transaction():
            self._database.execute_many(insert, rows)
            self._prune()

    def _prune(self) -> None:
        if (oldest := slot_of(time.time() - KEPT_FOR)) != self._pruned_at:
            self._database.execute("DELETE FROM slots WHERE start < ?", oldest)
            self._pruned_at = oldest

    def since(self, start: int, scope: str) -> Iterator[SavedSlot]:
        """The local ones and those of one store, each path's together and in order."""
        query = """SELECT path, start, harness, id, part, model, doing, cost, usage
            FROM slots INDEXED BY slots_by_time WHERE start >= ? AND scope IN ('', ?)
            ORDER BY path, start"""
        owners: dict[tuple[str, str], SessionRef | None] = {}
        for path, at, harness, id, part, model, doing, cost, packed in self._database.each(
            query, start, scope
        ):
            if (harness, id) not in owners:
                owners[harness, id] = self._session_of(SessionRef(harness, id))
            if ref := owners[harness, id]:
                usage = _decode_usage(packed) if packed else None
                yield SavedSlot(path, at, ref, (id, part), model, doing, cost, usage)

    def _session_of(self, ref: SessionRef) -> SessionRef | None:
        """None for a subagent that only its parent names, whose figures include it."""
        query, line = self._database.query, [ref.id]
        if query("SELECT 1 FROM sources WHERE child = ? LIMIT 1", ref.id):
            return None
        parent = "SELECT parent FROM sources WHERE id = ? AND +parent IS NOT NULL LIMIT 1"
        while (found := query(parent, line[-1])) and found[0][0] not in line:
            line.append(found[0][0])
        return SessionRef(ref.harness, line[-1])
