"""This host's event log."""

import time

from fleetui.model.event import Event
from fleetui.model.session import SessionRef
from fleetui.model.text import one_line, redact
from fleetui.state.database import Database

_MIGRATIONS = (
    """CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, kind TEXT NOT NULL,
        harness TEXT, id TEXT, detail TEXT NOT NULL);
    CREATE TABLE events_once (key TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE INDEX events_by_session ON events (id, seq)""",
)
_COLUMNS = "seq, time, kind, harness, id, detail"
DETAIL_LIMIT = 1_000


class EventLog:
    def __init__(self, database: Database, host: str) -> None:
        database.require("events", _MIGRATIONS)
        self._database = database
        self._host = host

    def record(
        self, kind: str, ref: SessionRef | None = None, detail: str = "", *, once: str | None = None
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
            return True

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
