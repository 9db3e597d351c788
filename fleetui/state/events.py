"""This host's event log."""

import time
from collections.abc import Iterable
from math import inf

import msgspec

from fleetui.model.event import Event, EventKind, Turn
from fleetui.model.session import SessionRef
from fleetui.model.text import one_line, redact
from fleetui.state.database import Database

_MIGRATIONS = (
    """CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, kind TEXT NOT NULL,
        harness TEXT, id TEXT, detail TEXT NOT NULL);
    CREATE TABLE events_once (key TEXT UNIQUE NOT NULL);
    CREATE INDEX events_by_kind ON events (kind, seq);
    CREATE INDEX events_by_session ON events (id, seq)""",
)
# A table of its own, since a keeper of an older release may still be adding to `events`.
_FACTS_MIGRATIONS = ("CREATE TABLE event_facts (seq INTEGER PRIMARY KEY, actor TEXT, turns BLOB)",)
_COLUMNS = "seq, time, kind, harness, id, detail, actor, turns"
_decode_turns = msgspec.json.Decoder(tuple[Turn, ...]).decode
_TURNS_KEPT = 200
DETAIL_LIMIT = 1_000
KEPT = 100_000
"""Of each kind of event, so that a flood of one pushes out no other; and of `once` keys."""
_PRUNE_EVERY = 1_000


class EventLog:
    """Records events in the database, and reads them back."""

    def __init__(self, database: Database, host: str) -> None:
        database.require("events", _MIGRATIONS)
        database.require("event_facts", _FACTS_MIGRATIONS)
        self._database = database
        self._host = host

    def record(
        self,
        kind: EventKind,
        ref: SessionRef | None = None,
        detail: str = "",
        *,
        once: str | None = None,
        actor: str | None = None,
        turns: Iterable[Turn] = (),
    ) -> bool:
        """Add an event. Of all that share a `once` key, from any process, only the first counts."""
        harness, session_id = ref or (None, None)
        detail = one_line(redact(detail[: DETAIL_LIMIT * 4]), DETAIL_LIMIT)
        with self._database.transaction():
            if once and not self.first_time(once):
                return False
            self._database.execute(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)",
                *(time.time(), kind, harness, session_id, detail),
            )
            seq = self._database.query("SELECT last_insert_rowid()")[0][0]
            if actor or (turns := list(turns)):
                self._put_facts(seq, actor, turns)
            if seq % _PRUNE_EVERY == 0:
                self._prune()
            return True

    def _put_facts(self, seq: int, actor: str | None, turns: Iterable[Turn]) -> None:
        packed = msgspec.json.encode(sorted(turns)[:_TURNS_KEPT])
        self._database.execute("REPLACE INTO event_facts VALUES (?, ?, ?)", seq, actor, packed)

    def open_alarm(self, ref: SessionRef) -> Event | None:
        """The session's latest `mirror.dropped` or `mirror.lost`, unless it has healed since."""
        kinds = "kind IN ('mirror.dropped', 'mirror.lost', 'mirror.healed')"
        found = self._select(
            f"WHERE id = ? AND harness = ? AND +{kinds} ORDER BY seq DESC LIMIT 1",
            *(ref.id, ref.harness),
        )
        return next((event for event in found if event.kind != "mirror.healed"), None)

    def lacks_turns(self, ref: SessionRef, turns: Iterable[Turn]) -> bool:
        return self._widened(ref, turns) is not None

    def add_turns(self, ref: SessionRef, turns: Iterable[Turn]) -> None:
        """An alarm is recorded once, though further turns may be dropped while it is open."""
        if widened := self._widened(ref, turns):
            self._put_facts(widened[0], None, widened[1])

    def _widened(self, ref: SessionRef, turns: Iterable[Turn]) -> tuple[int, list[Turn]] | None:
        if not (alarm := self.open_alarm(ref)):
            return None
        known = {turn.answered_at: turn for turn in (*alarm.turns, *turns)}
        has_grown = len(alarm.turns) < min(len(known), _TURNS_KEPT)
        return (alarm.seq, [*known.values()]) if has_grown else None

    def _prune(self) -> None:
        database = self._database
        for kind, number in database.query("SELECT kind, count(*) FROM events GROUP BY kind"):
            oldest = "SELECT seq FROM events WHERE kind = ? ORDER BY seq LIMIT ?"
            database.execute(
                f"DELETE FROM events WHERE seq IN ({oldest})", kind, max(0, number - KEPT)
            )
        database.execute("DELETE FROM event_facts WHERE seq NOT IN (SELECT seq FROM events)")
        newest = "SELECT max(rowid) FROM events_once"
        database.execute(f"DELETE FROM events_once WHERE rowid <= ({newest}) - ?", KEPT)

    def first_time(self, key: str) -> bool:
        """True once for each key, among all processes and across restarts."""
        return bool(self._database.execute("INSERT OR IGNORE INTO events_once VALUES (?)", key))

    def after(self, seq: int = 0, limit: int = -1) -> list[Event]:
        """The events that follow `seq`, oldest first."""
        return self._select("WHERE seq > ? ORDER BY seq LIMIT ?", seq, limit)

    def since(self, when: float) -> list[Event]:
        return self._select("WHERE time >= ? ORDER BY seq", when)

    def last_before(self, when: float, kinds: Iterable[EventKind]) -> list[Event]:
        """Of each kind, the latest that is older than this."""
        clause = "WHERE kind = ? AND time < ? ORDER BY seq DESC LIMIT 1"
        return [event for kind in kinds for event in self._select(clause, kind, when)]

    def last_of(self, *kinds: EventKind) -> Event | None:
        return max(self.last_before(inf, kinds), key=lambda event: event.seq, default=None)

    def latest(self, limit: int, ref: SessionRef | None = None) -> list[Event]:
        """The last events of one session, or of all, oldest first."""
        where = "WHERE harness = ? AND id = ?" if ref else ""
        return self._select(f"{where} ORDER BY seq DESC LIMIT ?", *(ref or ()), limit)[::-1]

    def _select(self, clause: str, *values: object) -> list[Event]:
        query = f"SELECT {_COLUMNS} FROM events LEFT JOIN event_facts USING (seq) {clause}"
        rows = self._database.query(query, *values)
        return [
            Event(
                seq=seq,
                time=at,
                kind=kind,
                harness=harness,
                id=id,
                host=self._host,
                detail=text,
                actor=actor,
                turns=_decode_turns(turns) if turns else (),
            )
            for seq, at, kind, harness, id, text, actor, turns in rows
        ]
