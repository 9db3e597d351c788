"""SQLite files that several processes share, each with a format version."""

import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from threading import RLock
from typing import Any

from fleetui import log
from fleetui.files import private_folder, taking_turns
from fleetui.model.errors import FleetuiError

DAMAGED = (
    "It was left as it is. Put back a backup, or move it aside with its -wal file to start "
    "afresh, which forgets its events, tickets and runs"
)
IN_MEMORY = ":memory:"
_POSTPONED_KEPT = 10_000
_PATIENCE = 30
_ROWS_AT_ONCE = 500
_RESERVE = 512 << 10
"""Bytes set aside beside each file, since even opening it needs room."""
_FORMATS = "CREATE TABLE IF NOT EXISTS formats (name TEXT PRIMARY KEY, version INTEGER)"


class NewerFormat(FleetuiError):
    """The data was written by a later release, and is left untouched."""


def discard_cache(path: str, damage: Exception) -> None:
    """Delete a damaged cache, unless the trouble is not the file's, as with a full disk."""
    if isinstance(damage, sqlite3.OperationalError):
        raise damage
    log.failure(f"{path} is damaged, and is being made again", type(damage).__name__)
    remove_database(path)


def open_cache(path: str, name: str, tables: str) -> "Database":
    """A file that is made again if it is damaged. What is deleted from it is overwritten."""

    def opened() -> Database:
        database = Database(path, durable=False)
        database.execute("PRAGMA secure_delete=ON")
        database.require(name, (tables,))
        return database

    try:
        return opened()
    except sqlite3.DatabaseError as damage:
        discard_cache(path, damage)
        return opened()


def remove_database(path: str) -> None:
    for suffix in ("", "-wal", "-shm", "-reserve"):
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


class Database:
    """One connection that threads may share.

    A module that owns tables calls `require` with their migrations, so the file holds one format
    version for each such module.
    """

    def __init__(self, path: str, *, durable: bool = True) -> None:
        self.path = path
        self.trouble: str | None = None
        """Why postponed writes are waiting, while any is."""
        self._postponed: deque[Callable[[], object]] = deque()
        self._durable = durable
        if path != IN_MEMORY:
            _make_file(path)
        self._lock = RLock()
        self._connection = sqlite3.connect(
            path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
        )
        self._required: set[str] = set()
        self._reserve = path + "-reserve"
        if path == IN_MEMORY:
            self.execute(_FORMATS)
            return
        self._set_up(self._begin)
        if _size(self._reserve) < _RESERVE:
            with (
                log.tolerating("setting disk space aside", OSError),
                open(_private_file(self._reserve), "wb") as reserve,
            ):
                reserve.write(bytes(_RESERVE))

    def _begin(self) -> None:
        self.execute("PRAGMA fullfsync=ON")  # As `system.flush_to_disk`, whenever it syncs at all.
        with self._without_fsync():
            self._use_write_ahead_log()
            self.execute(_FORMATS)

    def _set_up(self, step: Callable[[], None]) -> None:
        """Run a step of opening. On a full disk, free the reserve and try once more."""
        is_alone = not self._connection.in_transaction
        try:
            step()
        except sqlite3.OperationalError:
            if not (is_alone and _size(self._reserve)):
                raise
            os.truncate(self._reserve, 0)
            step()

    @contextmanager
    def _without_fsync(self) -> Iterator[None]:
        """For writes that can be made again, and so need not wait for the disk."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.execute(f"PRAGMA synchronous={'NORMAL' if self._durable else 'OFF'}")
            try:
                yield
            finally:
                self.execute(f"PRAGMA synchronous={'FULL' if self._durable else 'OFF'}")

    def _use_write_ahead_log(self) -> None:
        if self.query("PRAGMA journal_mode") == [("wal",)]:
            return
        # Changing the mode ignores SQLite's busy timeout, so first openers take turns.
        with taking_turns(os.path.dirname(self.path)):
            self.query("PRAGMA journal_mode=WAL")

    def require(self, name: str, migrations: Sequence[str]) -> None:
        """Bring the tables called `name` up to date. Migration n makes format version n + 1."""
        if name in self._required:
            return

        def migrate() -> None:
            with self._without_fsync(), self.transaction():
                for script in migrations[self._version(name, len(migrations)) :]:
                    self.run(script)
                self.execute("REPLACE INTO formats VALUES (?, ?)", name, len(migrations))

        with self._lock:
            if self._version(name, len(migrations)) < len(migrations):
                self._set_up(migrate)
            if not self._connection.in_transaction:  # An outer one may yet take the tables back.
                self._required.add(name)

    def _version(self, name: str, newest: int) -> int:
        rows = self.query("SELECT version FROM formats WHERE name = ?", name)
        version: int = rows[0][0] if rows else 0
        if version > newest:
            raise NewerFormat(
                f"{self.path}: {name} has format {version}, from a newer fleetui, and was left "
                f"untouched; this one reads up to format {newest}. Upgrade fleetui."
            )
        return version

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._connection.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from error

    def execute(self, sql: str, *values: object) -> int:
        """Run one statement and return how many rows it changed."""
        with self._lock:
            try:
                return self._connection.execute(sql, values).rowcount
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from error

    def _explained(self, error: sqlite3.DatabaseError) -> sqlite3.DatabaseError:
        is_damage = type(error) is sqlite3.DatabaseError
        return type(error)(f"{self.path}: {error}" + (f". {DAMAGED}" if is_damage else ""))

    def run(self, script: str) -> None:
        """Several statements, within the transaction if there is one."""
        for statement in _statements(script):
            self.execute(statement)

    def each(self, sql: str, *values: object) -> Iterator[Any]:
        """As `query`, for more rows than should be in memory at once."""
        with self._lock:
            cursor = self._connection.execute(sql, values)
        with closing(cursor):
            while True:
                with self._lock:
                    rows = cursor.fetchmany(_ROWS_AT_ONCE)
                if not rows:
                    return
                yield from rows

    def define(self, name: str, function: Callable[..., Any]) -> None:
        """Let SQL call a function of Python's."""
        self._connection.create_function(name, -1, function, deterministic=True)

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        with self._lock:
            self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and alone among writers. An inner transaction joins the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.execute("COMMIT")
            finally:
                self._connection.rollback()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Queries see the file as it was at one moment. Only temporary tables may be written."""
        with self._lock:
            self.execute("BEGIN")
            try:
                yield
            finally:
                self._connection.commit()

    def eventually(self, write: Callable[[], object]) -> None:
        """Run `write` in a transaction: now or, if the disk is full, at a later `catch_up`."""
        with self._lock:
            if len(self._postponed) < _POSTPONED_KEPT:
                self._postponed.append(write)
            if not self.trouble:
                self.catch_up()

    def catch_up(self) -> None:
        """Make the postponed writes, in their order, as far as that is possible."""
        with self._lock:
            while self._postponed:
                write = self._postponed.popleft()
                try:
                    with self.transaction():
                        write()
                except sqlite3.OperationalError as error:
                    self._postponed.appendleft(write)
                    self.trouble = str(error)
                    log.failure("saving the state", error)
                    return
            self.trouble = None

    def empty_log(self) -> None:
        """Deleted rows stay readable in the write-ahead log until this."""
        [(is_busy, *_)] = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        # A checkpoint of another process's is not waited for, as its reads and writes are.
        deadline = time.monotonic() + _PATIENCE
        while is_busy:
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError(f"{self.path}: another process is keeping it busy")
            time.sleep(0.01)
            [(is_busy, *_)] = self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def revision(self) -> tuple[int, int]:
        """Differs after any write, by this process or another."""
        return self.query("PRAGMA data_version")[0][0], self._connection.total_changes

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _statements(script: str) -> Iterator[str]:
    """A trigger has semicolons within it."""
    statement = ""
    for part in script.split(";"):
        if sqlite3.complete_statement(statement := f"{statement}{part};"):
            yield statement
            statement = ""


def _make_file(path: str) -> None:
    private_folder(os.path.dirname(path))
    if not os.path.exists(path):
        # Closing a descriptor drops this process's locks on the file, so only on a new one.
        os.close(_private_file(path))
    elif _size(path + "-wal") and not _size(path):  # SQLite would delete the log.
        raise sqlite3.DatabaseError(f"{path}: it has been emptied. {DAMAGED}")


def _private_file(path: str) -> int:
    return os.open(path, os.O_CREAT | os.O_WRONLY, 0o600)


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
