"""The embedded store: one SQLite file that processes share, or a database in memory."""

import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from threading import Lock

from fleetui.files import taking_turns
from fleetui.stores import refusals
from fleetui.stores.backend import (
    ABSENT,
    PAGE_BYTES,
    Changes,
    Conflict,
    Feed,
    Key,
    ListingPage,
    Stamp,
    StoreError,
    StreamPage,
)
from fleetui.stores.batches import Replacement, batches
from fleetui.stores.dating import LATE_WRITES_KEPT_MS, is_late, next_mtime, now_ms
from fleetui.stores.feeds import PollingFeed, pack, unpack
from fleetui.stores.store import TIMEOUT, Store, changed, current

_FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS fleetui_streams (
    project TEXT NOT NULL, session TEXT NOT NULL, subpath TEXT NOT NULL,
    id INTEGER NOT NULL UNIQUE, length INTEGER NOT NULL, mtime INTEGER NOT NULL, summary BLOB,
    PRIMARY KEY (project, session, subpath)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS fleetui_entries (
    stream INTEGER NOT NULL REFERENCES fleetui_streams (id) ON DELETE CASCADE,
    position INTEGER NOT NULL, entry BLOB NOT NULL, PRIMARY KEY (stream, position));
CREATE TABLE IF NOT EXISTS fleetui_format AS SELECT {_FORMAT} AS version;
COMMIT;
"""
_CHANGES_KEPT = 100_000
_LOGGING = [
    """CREATE TABLE IF NOT EXISTS fleetui_changes (
    number INTEGER PRIMARY KEY, token INTEGER, project TEXT, session TEXT, subpath TEXT)""",
    """CREATE TABLE IF NOT EXISTS fleetui_late (
    project TEXT, session TEXT, mtime INTEGER, PRIMARY KEY (project, session))""",
    """CREATE TABLE IF NOT EXISTS fleetui_spares (
    stream INTEGER PRIMARY KEY, until INTEGER, project TEXT, session TEXT, subpath TEXT)""",
    *(
        f"""CREATE TRIGGER IF NOT EXISTS fleetui_{event} AFTER {event} ON fleetui_streams BEGIN
        INSERT INTO fleetui_changes
        VALUES (NULL, random(), {row}.project, {row}.session, {row}.subpath);
        DELETE FROM fleetui_changes WHERE number <= last_insert_rowid() - {_CHANGES_KEPT}; END"""
        for event, row in (("insert", "new"), ("update", "new"), ("delete", "old"))
    ),
]
"""A log of changes for the feed. It is kept by triggers, so an earlier release's writes count.

`fleetui_spares` lists the entries that are in no stream: a large rewrite's, before it swaps them
in, and those that were replaced or deleted. Any write clears some of those whose time is up.
"""
_STAGED_FOR_MS = 120_000
_STAGE = "INSERT INTO fleetui_spares VALUES (?, ?, ?, ?, ?)"
_GIVE_UP = "UPDATE fleetui_spares SET until = 0 WHERE stream = ?"
_CLEARED_AT_ONCE = 500
_PAUSE = 0.01
"""Between the steps of a long write, since SQLite has no queue for those who wait to write."""
_HAS_TABLE = "SELECT 1 FROM sqlite_master WHERE name = ?"
_PAGE = 500
_VERSION = "id || ':' || length"
"""A stream gets a new random id whenever it is begun or rewritten."""
_SESSION = "project = ? AND session = ?"
_STREAM = f"{_SESSION} AND subpath = ?"


class SqliteStore(Store):
    """A store in SQLite, with a row for each stream and one for each entry."""

    pace = float("inf")

    def __init__(self, path: str | None) -> None:
        """With no path, the database is in memory."""
        if path:
            super().__init__("sqlite", f"sqlite://{os.path.realpath(path)}")
        else:
            super().__init__("memory", f"memory://{os.urandom(8).hex()}")
        self._path = path
        self._lock = Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._logged_on: sqlite3.Connection | None = None
        self._sent = 0

    @property
    def sent(self) -> int:
        return self._sent

    def follow(self, position: str = "", projects: Collection[str] = ()) -> Feed:
        return _SqliteFeed(self, position)

    def written_since(self, since: float, projects: Collection[str] = ()) -> Iterator[list[Key]]:
        writes = "SELECT project, session, mtime FROM fleetui_streams"
        with self.transaction() as database:
            if database.execute(_HAS_TABLE, ("fleetui_late",)).fetchall():
                writes += " UNION ALL SELECT * FROM fleetui_late"
            query = f"""SELECT project, session FROM ({writes}) WHERE mtime >= ?
                GROUP BY 1, 2 ORDER BY max(mtime) DESC"""
            keys = [Key(*row) for row in database.execute(query, (since * 1000,))]
        for start in range(0, len(keys), _PAGE):
            yield keys[start : start + _PAGE]

    def list_page(self, cursor: str = "", projects: Collection[str] = ()) -> ListingPage:
        where = f"(project, session, subpath) > (?, ?, ?) ORDER BY 1, 2, 3 LIMIT {_PAGE}"
        stamps = self._stamps(where, [unpack(cursor, Key) or Key("", "")])
        return ListingPage(stamps, pack([*stamps][-1]) if len(stamps) == _PAGE else None)

    def size(self, projects: Collection[str] = ()) -> int:
        with self.transaction() as database:
            [(count,)] = database.execute("SELECT count(*) FROM fleetui_streams WHERE subpath = ''")
        return int(count)

    def _projects_that_may_hold(self, session: str) -> Iterable[str]:
        return {key.project for key in self._stamps("session = ?", [(session,)])}

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        return self._stamps(_SESSION, [key[:2] for key in sessions])

    def sessions(self, project: str) -> dict[Key, Stamp]:
        return self._stamps("project = ? AND subpath = ''", [(project,)])

    def _stamps(self, where: str, searches: list[tuple[str, ...]]) -> dict[Key, Stamp]:
        query = f"""SELECT project, session, subpath, {_VERSION}, mtime
            FROM fleetui_streams WHERE {where}"""
        with self.transaction() as database:
            return {
                Key(project, session, subpath): Stamp(version, mtime / 1000)
                for values in searches
                for project, session, subpath, version, mtime in database.execute(query, values)
            }

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        query = f"""SELECT session, {_VERSION}, summary
            FROM fleetui_streams WHERE project = ? AND subpath = ''"""
        with self.transaction() as database:
            return current(project, stamps, database.execute(query, (project,)))

    def read_page(self, key: Key, after: str = ABSENT, limit: int = PAGE_BYTES) -> StreamPage:
        query = """SELECT CAST(entry AS BLOB) FROM fleetui_entries
            WHERE stream = ? AND position >= ? ORDER BY position"""
        with self.transaction() as database:
            version, stream, length, _ = _head(database, key)
            earlier, _, known = after.partition(":")
            start = int(known) if earlier == str(stream) and int(known) <= length else 0
            entries: list[bytes] = []
            with closing(database.execute(query, (stream, start))) as rows:
                for (entry,) in rows:
                    entries.append(entry)
                    if (limit := limit - len(entry)) <= 0:
                        break
        more = limit <= 0 and start + len(entries) < length
        version = f"{stream}:{start + len(entries)}" if more else version
        return StreamPage(entries, version, continued=start > 0, more=more)

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, at: int | None
    ) -> str:
        with self.transaction(writing=True) as database:
            found, stream, length, mtime = _head(database, key)
            if found != version:
                raise changed(key)
            end = length + len(lines)
            if is_late(at):
                _note_late_write(database, key)
            _clear_some(database)
            _add_entries(database, stream := stream or _new_id(), length, lines)
            return _put_stream(database, key, stream, end, next_mtime(mtime, at), summary)

    @refusals.writing()
    def _rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        """In short transactions. The last of them swaps the new entries in."""
        stream, staged = _new_id(), 0
        try:
            for batch in batches(lines, self.batch_bytes):
                with self.transaction(writing=True) as database:
                    found, _, _, mtime = _head(database, key)
                    if found != version or (staged and not _unstage(database, stream)):
                        raise changed(key)
                    _add_entries(database, stream, staged, batch)
                    if (staged := staged + len(batch)) < lines.count:
                        until = now_ms() + _STAGED_FOR_MS
                        database.execute(_STAGE, (stream, until, *key))
                    else:
                        _remove_streams(database, _STREAM, key)
                        mtime = max(mtime, lines.made_at) or now_ms()
                        version = _put_stream(database, key, stream, staged, mtime, lines.summary)
                        if not _clear_some(database):
                            return version
                time.sleep(_PAUSE)
        except (Conflict, KeyboardInterrupt):
            with self.transaction(writing=True) as database:
                database.execute(_GIVE_UP, (stream,))
            self._clear_all()
            raise
        self._clear_all()
        return version

    @refusals.writing()
    def delete(self, key: Key) -> None:
        where, values = (_STREAM, key) if key.subpath else (_SESSION, key[:2])
        with self.transaction(writing=True) as database:
            _remove_streams(database, where, values)
            if not key.subpath:
                database.execute(f"DELETE FROM fleetui_late WHERE {where}", values)
            has_more = _clear_some(database)
        if has_more:
            self._clear_all()

    def _clear_all(self) -> None:
        while True:
            with self.transaction(writing=True) as database:
                if not _clear_some(database):
                    return
            time.sleep(_PAUSE)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connect(writing) as database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                self._sent += 1
                is_new = writing and database is not self._logged_on
                for statement in _LOGGING if is_new else ():
                    database.execute(statement)
                yield database
            if is_new:
                self._logged_on = database
        except (sqlite3.Error, OSError, UnicodeError) as error:
            raise StoreError(f"{self._path or self.label}: {error}") from error

    def _connect(self, writing: bool) -> sqlite3.Connection:
        """Until the first write there is no file, and reads go to an empty database in memory."""
        if self._path is None:
            return self._in_memory
        if self._connection and _inode(self._path) != self._inode:
            self._connection.close()
            self._connection = None
        if self._connection is None:
            if writing:
                _prepare(self._path)
            self._inode = _inode(self._path)
            if (writing or self._inode) and _is_ready(database := _open(self._path)):
                self._connection = database
        return self._connection or self._in_memory

    @cached_property
    def _in_memory(self) -> sqlite3.Connection:
        database = _open(":memory:")
        database.executescript(_SCHEMA)
        return database


class _SqliteFeed(PollingFeed):
    """Reads the log of changes. A position is a row's number and token, or 0 before the first."""

    interval = 0.2

    def __init__(self, store: SqliteStore, position: str) -> None:
        super().__init__()
        self._store = store
        self._last = unpack(position, tuple[int, int])
        self._is_lost = bool(position) and self._last is None

    def _poll(self) -> Changes:
        with self._store.transaction() as database:
            if database.execute(_HAS_TABLE, ("fleetui_changes",)).fetchall():
                changes = self._from_log(database)
            else:
                changes = self._without_log(database)
        changes.missed |= self._is_lost
        self._is_lost = False
        return changes

    def _from_log(self, database: sqlite3.Connection) -> Changes:
        query = "SELECT * FROM fleetui_changes WHERE number >= ? ORDER BY number LIMIT ?"
        number, token = self._last or (0, 0)
        rows = database.execute(query, (number, _PAGE)).fetchall()
        start = rows[0][:2] if rows else (0, 0)
        if self._last and (start == self._last or (number == 0 and start[0] <= 1)):
            self._last = rows[-1][:2] if rows else self._last
            keys = {Key(*row[2:]) for row in rows if row[0] > number}
            missed = bool(rows and token and not number)
            return Changes(
                keys=keys, position=pack(self._last), more=len(rows) == _PAGE, missed=missed
            )
        # The log has moved on past the position, or it is the log of another file.
        missed, flushed = self._last is not None, self._last is not None and start[0] <= number
        newest = "SELECT number, token FROM fleetui_changes ORDER BY number DESC LIMIT 1"
        self._last = database.execute(newest).fetchone() or (0, 0)
        return Changes(position=pack(self._last), missed=missed, flushed=flushed)

    def _without_log(self, database: sqlite3.Connection) -> Changes:
        """There is no file, or only an earlier release has written to it. A sum shows a change."""
        query = "SELECT coalesce(sum(id % 1000003 + length), 0) FROM fleetui_streams"
        [(total,)] = database.execute(query)
        before, self._last = self._last, (0, total)
        missed = before not in (None, self._last)
        return Changes(position=pack(self._last), missed=missed, flushed=missed and not total)


def _head(database: sqlite3.Connection, key: Key) -> tuple[str, int, int, int]:
    query = f"SELECT {_VERSION}, id, length, mtime FROM fleetui_streams WHERE {_STREAM}"
    return database.execute(query, key).fetchone() or (ABSENT, 0, 0, 0)


def _note_late_write(database: sqlite3.Connection, key: Key) -> None:
    """Rows that are too old go at each thousandth, since that takes a look at them all."""
    now = now_ms()
    noted = database.execute("REPLACE INTO fleetui_late VALUES (?, ?, ?)", (*key[:2], now))
    if (noted.lastrowid or 0) % 1_000 == 0:
        database.execute("DELETE FROM fleetui_late WHERE mtime < ?", (now - LATE_WRITES_KEPT_MS,))


def _new_id() -> int:
    return int.from_bytes(os.urandom(7)) + 1


def _put_stream(
    database: sqlite3.Connection, key: Key, stream: int, length: int, mtime: int, summary: bytes
) -> str:
    database.execute(
        """INSERT INTO fleetui_streams VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (project, session, subpath) DO UPDATE
        SET length = excluded.length, mtime = excluded.mtime, summary = excluded.summary""",
        (*key, stream, length, mtime, summary),
    )
    return f"{stream}:{length}"


def _add_entries(database: sqlite3.Connection, stream: int, start: int, lines: list[bytes]) -> None:
    rows = ((stream, position, line) for position, line in enumerate(lines, start))
    database.executemany("INSERT INTO fleetui_entries VALUES (?, ?, ?)", rows)


def _unstage(database: sqlite3.Connection, stream: int) -> bool:
    """False if its time ran out or its stream was removed, so that it is being cleared."""
    query = "DELETE FROM fleetui_spares WHERE stream = ? AND until > 0"
    return database.execute(query, (stream,)).rowcount > 0


def _remove_streams(database: sqlite3.Connection, where: str, values: tuple[str, ...]) -> None:
    """Their entries become due for clearing, with any that a rewrite has staged for them."""
    database.execute(f"UPDATE fleetui_spares SET until = 0 WHERE {where}", values)
    spare = f"""INSERT INTO fleetui_spares
        SELECT id, 0, project, session, subpath FROM fleetui_streams WHERE {where}"""
    database.execute(spare, values)
    database.execute(f"DELETE FROM fleetui_streams WHERE {where}", values)


def _clear_some(database: sqlite3.Connection) -> bool:
    """Delete a bounded number of spare entries. Returns whether more may be due."""
    due = f"SELECT stream FROM fleetui_spares WHERE until < ? LIMIT {_CLEARED_AT_ONCE}"
    some = """DELETE FROM fleetui_entries
        WHERE rowid IN (SELECT rowid FROM fleetui_entries WHERE stream = ? LIMIT ?)"""
    left = _CLEARED_AT_ONCE
    for (stream,) in database.execute(due, (now_ms(),)).fetchall():
        left -= max(database.execute(some, (stream, left)).rowcount, 1)
        if not left:
            database.execute(_GIVE_UP, (stream,))
            return True
        database.execute("DELETE FROM fleetui_spares WHERE stream = ?", (stream,))
    return False


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _open(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(
        path, timeout=4 * TIMEOUT, isolation_level=None, check_same_thread=False
    )
    # A cascade would delete a whole stream's entries in one statement.
    database.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA foreign_keys=OFF")
    return database


def _is_ready(database: sqlite3.Connection) -> bool:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'fleetui_format'").fetchall():
        return False
    [(version,)] = database.execute("SELECT version FROM fleetui_format")
    if version > _FORMAT:
        raise sqlite3.DatabaseError(
            f"it has format {version}, from a newer fleetui, and was left untouched; upgrade"
        )
    return True


def _prepare(path: str) -> None:
    """Make the file and its tables. Setting WAL mode fails rather than waits, hence the lock."""
    with taking_turns(os.path.dirname(path)):
        if not os.path.exists(path):
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        with closing(_open(path)) as database:
            if not _is_ready(database):
                database.executescript("PRAGMA journal_mode=WAL;" + _SCHEMA)
