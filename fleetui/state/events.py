"""This host's event log."""

import time

from fleetui.model.event import Event, EventKind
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
_COLUMNS = "seq, time, kind, harness, id, detail"
DETAIL_LIMIT = 1_000
KEPT = 100_000
"""Of each kind of event, so that a flood of one pushes out no other; and of `once` keys."""
_PRUNE_EVERY = 1_000


class EventLog:
    """Records events in the database, and reads them back."""

    def __init__(self, database: Database, host: str) -> None:
        database.require("events", _MIGRATIONS)
        self._database = database
        self._host = host

    def record(
        self,
        kind: EventKind,
        ref: SessionRef | None = None,
        detail: str = "",
        *,
        once: str | None = None,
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
            if self._database.query("SELECT last_insert_rowid()")[0][0] % _PRUNE_EVERY == 0:
                self._prune()
            return True

    def _prune(self) -> None:
        database = self._database
        for kind, number in database.query("SELECT kind, count(*) FROM events GROUP BY kind"):
            oldest = "SELECT seq FROM events WHERE kind = ? ORDER BY seq LIMIT ?"
            database.execute(
                f"DELETE FROM events WHERE seq IN ({oldest})", kind, max(0, number - KEPT)
            )
        newest = "SELECT max(rowid) FROM events_once"
        database.execute(f"DELETE FROM events_once WHERE rowid <= ({newest}) - ?", KEPT)

    def first_time(self, key: str) -> bool:
        """True once for each key, among all processes and across restarts."""
        return bool(self._database.execute("INSERT OR IGNORE INTO events_once VALUES (?)", key))

    def after(self, seq: int = 0, limit: int = -1) -> list[Event]:
        """The events that follow `seq`, oldest first."""
        return self._select("WHERE seq > ? ORDER BY seq LIMIT ?", seq, limit)

    def latest(self, limit: int, ref: SessionRef | None = None) -> list[Event]:
        """The last events of one session, or of all, oldest first."""
        where = "WHERE harness = ? AND id = ?" if ref else ""
        return self._select(f"{where} ORDER BY seq DESC LIMIT ?", *(ref or ()), limit)[::-1]

    def _select(self, clause: str, *values: object) -> list[Event]:
        rows = self._database.query(f"SELECT {_COLUMNS} FROM events {clause}", *values)
        return [
            Event(seq=seq, time=at, kind=kind, harness=harness, id=id, host=self._host, detail=text)
            for seq, at, kind, harness, id, text in rows
        ]
