"""The embedded store: one SQLite file that processes share, or a database in memory."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from threading import Lock

from fleetui.files import taking_turns
from fleetui.stores import refusals
from fleetui.stores.backend import ABSENT, Key, Stamp, StoreError, StreamPage
from fleetui.stores.store import TIMEOUT, Store, changed, current, next_mtime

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
_VERSION = "id || ':' || length"
"""A stream gets a new random id whenever it is begun or rewritten."""
_SESSION = "project = ? AND session = ?"
_STREAM = f"{_SESSION} AND subpath = ?"


class SqliteStore(Store):
    """A store in SQLite, with a row for each stream and one for each entry."""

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

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        return self._stamps("TRUE", [()])

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        return self._stamps(_SESSION, [key[:2] for key in sessions])

    def sessions(self, project: str) -> dict[Key, Stamp]:
        return self._stamps("project = ? AND subpath = ''", [(project,)])

    def _stamps(self, where: str, searches: list[tuple[str, ...]]) -> dict[Key, Stamp]:
        query = f"""SELECT project, session, subpath, {_VERSION}, mtime
            FROM fleetui_streams WHERE {where}"""
        with self._transaction() as database:
            return {
                Key(project, session, subpath): Stamp(version, mtime / 1000)
                for values in searches
                for project, session, subpath, version, mtime in database.execute(query, values)
            }

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        query = f"""SELECT session, {_VERSION}, summary
            FROM fleetui_streams WHERE project = ? AND subpath = ''"""
        with self._transaction() as database:
            return current(project, stamps, database.execute(query, (project,)))

    def read(self, key: Key, after: str = ABSENT) -> StreamPage:
        query = """SELECT CAST(entry AS BLOB) FROM fleetui_entries
            WHERE stream = ? AND position >= ? ORDER BY position"""
        with self._transaction() as database:
            version, stream, length, _ = _head(database, key)
            earlier, _, known = after.partition(":")
            start = int(known) if earlier == str(stream) and int(known) <= length else 0
            entries = [row[0] for row in database.execute(query, (stream, start))]
        return StreamPage(entries, version, continued=start > 0)

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, *, rewrite: bool
    ) -> str:
        with self._transaction(writing=True) as database:
            found, stream, length, mtime = _head(database, key)
            if found != version:
                raise changed(key)
            if rewrite and found:
                database.execute(f"DELETE FROM fleetui_streams WHERE {_STREAM}", key)
                return _put(database, key, 0, 0, mtime, lines, summary)
            return _put(database, key, stream, length, next_mtime(mtime), lines, summary)

    @refusals.writing()
    def delete(self, key: Key) -> None:
        where, values = (_STREAM, key) if key.subpath else (_SESSION, key[:2])
        with self._transaction(writing=True) as database:
            database.execute(f"DELETE FROM fleetui_streams WHERE {where}", values)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connect(writing) as database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield database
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


def _head(database: sqlite3.Connection, key: Key) -> tuple[str, int, int, int]:
    query = f"SELECT {_VERSION}, id, length, mtime FROM fleetui_streams WHERE {_STREAM}"
    return database.execute(query, key).fetchone() or (ABSENT, 0, 0, 0)


def _put(
    database: sqlite3.Connection,
    key: Key,
    stream: int,
    start: int,
    mtime: int,
    lines: list[bytes],
    summary: bytes,
) -> str:
    stream, length = stream or int.from_bytes(os.urandom(7)) + 1, start + len(lines)
    database.execute(
        """INSERT INTO fleetui_streams VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (project, session, subpath) DO UPDATE
        SET length = excluded.length, mtime = excluded.mtime, summary = excluded.summary""",
        (*key, stream, length, mtime, summary),
    )
    rows = ((stream, position, line) for position, line in enumerate(lines, start))
    database.executemany("INSERT INTO fleetui_entries VALUES (?, ?, ?)", rows)
    return f"{stream}:{length}"


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _open(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(
        path, timeout=4 * TIMEOUT, isolation_level=None, check_same_thread=False
    )
    database.executescript("PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")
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
