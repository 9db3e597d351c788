"""SQLite files that several processes share, each with a format version."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any

from fleetui.model.errors import FleetuiError
from fleetui.stores.folders import private_folder


class NewerFormat(FleetuiError):
    """The data was written by a later release, and is left untouched."""


class Database:
    """One connection that threads may share.

    A module that owns tables calls `require` with their migrations, so the file holds one format
    version for each such module.
    """

    def __init__(self, path: str, *, durable: bool = True) -> None:
        self.path = path
        private_folder(os.path.dirname(path))
        if not os.path.exists(path):
            # Closing a descriptor drops this process's locks on the file, so only on a new one.
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._lock = RLock()
        self._connection = sqlite3.connect(
            path, timeout=30, isolation_level=None, check_same_thread=False
        )
        self._required: set[str] = set()
        self._use_write_ahead_log()
        self.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
        self.execute("CREATE TABLE IF NOT EXISTS formats (name TEXT PRIMARY KEY, version INTEGER)")

    def _use_write_ahead_log(self) -> None:
        if self.query("PRAGMA journal_mode") == [("wal",)]:
            return
        import fcntl

        # Changing the mode ignores SQLite's busy timeout, so first openers take turns.
        folder = os.open(os.path.dirname(self.path), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self.query("PRAGMA journal_mode=WAL")
        finally:
            os.close(folder)

    def require(self, name: str, migrations: Sequence[str]) -> None:
        """Bring the tables called `name` up to date. Migration n makes format version n + 1."""
        if name in self._required:
            return
        if self._version(name, len(migrations)) < len(migrations):
            with self.transaction():
                for script in migrations[self._version(name, len(migrations)) :]:
                    for statement in script.split(";"):
                        self.execute(statement)
                self.execute("REPLACE INTO formats VALUES (?, ?)", name, len(migrations))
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
            return self._connection.execute(sql, values).fetchall()

    def execute(self, sql: str, *values: object) -> int:
        """Run one statement and return how many rows it changed."""
        with self._lock:
            return self._connection.execute(sql, values).rowcount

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
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def revision(self) -> tuple[int, int]:
        """Differs after any write, by this process or another."""
        return self.query("PRAGMA data_version")[0][0], self._connection.total_changes

    def close(self) -> None:
        with self._lock:
            self._connection.close()
