"""The index's list of local files and folders, by which a sweep costs one `stat` for each.

A folder is listed again only when its stamp differs, since that is when a name may be new in it.
"""

import os
import re
import sqlite3
import time
from collections.abc import Iterable
from typing import NamedTuple

from fleetui import log
from fleetui.harnesses.layout import UUID
from fleetui.observe.indexing.index import Index, as_json, starting_with

_SETTLED_AFTER = 2_000_000_000
"""Nanoseconds. A second change within one tick of a coarse clock leaves the same stamp."""
_find_id = re.compile(f"/({UUID})(?:/|$)").search


class Part(NamedTuple):
    """Some of the known files and folders, as an SQL condition on their `path` or their `id`."""

    where: str
    values: tuple[str, ...] = ()

    @classmethod
    def under(cls, folder: str) -> "Part":
        return cls("(path = ? OR path > ? AND path < ?)", (folder, *starting_with(folder + "/")))

    @classmethod
    def of_sessions(cls, prefix: str) -> "Part":
        return cls("id >= ? AND id < ?", starting_with(prefix))


ALL_FILES = Part("path > ''")
OF_NO_SESSION = Part("id = ''")


class KnownFiles:
    """Each file's version and each folder's stamp, as they were when last read."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._query = index.database.query

    def files(self, part: Part) -> list[tuple[str, bytes | None, str]]:
        """Each one's path, packed version and home."""
        query = f"SELECT path, version, home FROM sources WHERE home IS NOT NULL AND {part.where}"
        files = self._query(query, *part.values)
        if unsaved := {s.path: s.home.path for s in self._index.unsaved_sources() if s.home}:
            files = [file for file in files if file[0] not in unsaved]
            files += ((path, None, home) for path, home in unsaved.items())
        return files

    def folders(self, part: Part) -> list[tuple[str, str | None, str]]:
        """Each one's path, stamp and home."""
        query = f"SELECT path, stamp, home FROM folders WHERE {part.where}"
        return self._query(query, *part.values)

    def unknown(self, table: str, paths: list[str]) -> list[str]:
        """Those of these paths that are not among the `sources`, or the `folders`."""
        query = f"SELECT value FROM json_each(?) WHERE value NOT IN (SELECT path FROM {table})"
        return [path for (path,) in self._query(query, as_json(paths))] if paths else []

    def save_folders(self, listed: dict[str, tuple[str, str | None]], gone: Iterable[str]) -> None:
        """`listed` has each one's home and stamp. All their files must have been saved."""
        database, removed = self._index.database, [(path,) for path in gone]
        if self._index.is_behind or not (listed or removed):
            return
        rows = [
            (path, home, found[1] if (found := _find_id(path, len(home))) else "", stamp)
            for path, (home, stamp) in listed.items()
        ]
        with log.tolerating("saving the index", sqlite3.OperationalError), database.transaction():
            database.execute_many("DELETE FROM folders WHERE path = ?", removed)
            database.execute_many("REPLACE INTO folders VALUES (?, ?, ?, ?)", rows)


def stamp_of(folder: str) -> str | None:
    """None if there is no such folder, and empty if it cannot be trusted to show a change."""
    try:
        status = os.stat(folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""
    if time.time_ns() - status.st_ctime_ns < _SETTLED_AFTER:
        return ""
    return f"{status.st_ino} {status.st_ctime_ns}"
