"""Every prompt and reply, kept apart from the bulk of the transcripts. It is a cache.

What was said is a few hundredths of what is on disk, so looking through all of it is quick. That
finds any part of a word in any script, which an index of tokens could not.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import msgspec

from fleetui.files import taking_turns
from fleetui.model.session import SessionRef
from fleetui.observe.cursor import Cursor
from fleetui.observe.indexing.parallel import read_all
from fleetui.observe.indexing.source import Source
from fleetui.state.context import Context
from fleetui.state.database import Database, discard_cache
from fleetui.state.folders import search_lock
from fleetui.stores.backend import StoreError
from fleetui.transcripts.passages import Passage, SpokenText, read_file, read_stored

FORMAT = 1
"""Raise it when what is indexed changes. Each format has a file of its own.

`state/erasure.py` deletes from these tables too.
"""

_TABLES = """
    CREATE TABLE marks (path TEXT PRIMARY KEY, harness TEXT, id TEXT, mark BLOB);
    CREATE TABLE passages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT, prompts BLOB, replies BLOB
    );
    CREATE INDEX passages_by_path ON passages (path);
    CREATE TABLE originals (id INTEGER PRIMARY KEY, said BLOB)"""
_BYTES_KEPT = 48 << 20
_ROWS_AT_ONCE = 32
_decode_cursor = msgspec.msgpack.Decoder(Cursor).decode
_decode_said = msgspec.msgpack.Decoder(list[SpokenText]).decode

DAMAGE = (sqlite3.DatabaseError, msgspec.DecodeError)
FoldedPassage = tuple[int, str, bytes, bytes]
"""A passage's id, its source's path, and its folded prompts and replies."""


class Searchable(NamedTuple):
    """A transcript to search, and the session in which its hits are shown."""

    session: SessionRef
    source: Source
    subagent: str | None


class SearchIndex:
    """The text of every transcript. It belongs to one thread, and its file to all processes."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._path = _path(context)
        self._open()

    def _open(self) -> None:
        self._kept: list[FoldedPassage] = []
        self._room = _BYTES_KEPT
        self._revision: object = None
        try:
            self._database = Database(self._path, durable=False)
            self._database.execute("PRAGMA secure_delete=ON")
            self._database.require("text", (_TABLES,))
        except sqlite3.DatabaseError as error:
            self.start_over(error)

    def start_over(self, damage: Exception) -> None:
        discard_cache(self._path, damage)
        self._open()

    def catch_up(
        self, wanted: Mapping[str, Searchable], progress: Callable[[tuple[int, int]], None] | None
    ) -> str | None:
        """Read what is new in these sources. Returns the store's error, if it left any unread."""
        with self._alone():
            rows = self._database.query("SELECT path, mark FROM marks")
            cursors = {path: _decode_cursor(cursor) for path, cursor in rows}
            # A file that is not wanted may merely be in a home that these settings do not name.
            self._drop(
                [path for path in cursors.keys() - wanted.keys() if not os.path.exists(path)]
            )
            stale = [
                (source, cursor)
                for path, (_, source, _) in wanted.items()
                if not (cursor := cursors.get(path)) or cursor.version != source.version
            ]
            done = 0
            try:
                for passages in self._read(stale):
                    self._save(passages, wanted)
                    done += sum(not passage.unfinished for passage in passages)
                    if progress:
                        progress((done, len(stale)))
            except StoreError as error:
                return str(error)
        return None

    def _read(self, stale: list[tuple[Source, Cursor | None]]) -> Iterator[list[Passage]]:
        files = [(source, cursor) for source, cursor in stale if source.home]
        sources = {source.path: source for source, _ in files}
        while reading := files:
            files = []
            for passages in read_all(reading, _unread, _read_file, Passage):
                files += (
                    (sources[passage.path], passage.cursor)
                    for passage in passages
                    if passage.unfinished
                )
                yield passages
        for source, cursor in stale:
            if source.home is None:
                yield [read_stored(self._context.store, source, cursor)]

    def _alone(self) -> AbstractContextManager[None]:
        """A second process waits for the first to finish, and then has nothing to read."""
        return taking_turns(search_lock(self._context))

    def _save(self, passages: list[Passage], wanted: Mapping[str, Searchable]) -> None:
        execute = self._database.execute
        with self._database.transaction():
            self._drop([passage.path for passage in passages if not passage.continued])
            for passage in passages:
                session, cursor = (
                    wanted[passage.path].session,
                    msgspec.msgpack.encode(passage.cursor),
                )
                execute("REPLACE INTO marks VALUES (?, ?, ?, ?)", passage.path, *session, cursor)
                if passage.said:
                    folded = (passage.path, passage.prompts, passage.replies)
                    execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", *folded)
                    execute("INSERT INTO originals VALUES (last_insert_rowid(), ?)", passage.said)

    def _drop(self, paths: list[str]) -> None:
        if not paths:
            return
        with self._database.transaction():
            for rows in (
                "originals WHERE id IN (SELECT id FROM passages WHERE path = ?)",
                "passages WHERE path = ?",
                "marks WHERE path = ?",
            ):
                self._database.execute_many(f"DELETE FROM {rows}", [(path,) for path in paths])

    def passages(self) -> Iterator[FoldedPassage]:
        """All of them. As many as there is room for stay in memory."""
        if self._revision != (revision := self._database.revision()):
            self._revision = revision
            alive = {id for (id,) in self._database.query("SELECT id FROM passages")}
            self._kept = [row for row in self._kept if row[0] in alive]
            self._room = _BYTES_KEPT - sum(len(row[2]) + len(row[3]) for row in self._kept)
        yield from self._kept
        last = self._kept[-1][0] if self._kept else 0
        newer = "SELECT * FROM passages WHERE id > ? ORDER BY id LIMIT ?"
        while rows := self._database.query(newer, last, _ROWS_AT_ONCE):
            last = rows[-1][0]
            self._room -= sum(len(row[2]) + len(row[3]) for row in rows)
            if self._room > 0:
                self._kept += rows
            yield from rows

    def said(self, path: str) -> Iterator[SpokenText]:
        """A source's prompts and replies, as they were written."""
        query = self._database.query
        for (id,) in query("SELECT id FROM passages WHERE path = ? ORDER BY id", path):
            for (said,) in query("SELECT said FROM originals WHERE id = ?", id):
                yield from _decode_said(said)

    def close(self) -> None:
        self._database.close()


def _path(context: Context) -> str:
    return context.path("cache", f"text-{FORMAT}.db")


def _unread(job: tuple[Source, Cursor | None]) -> int:
    source, cursor = job
    return max(0, source.offset - (cursor.offset if cursor else 0))


def _read_file(job: tuple[Source, Cursor | None]) -> Passage:
    return read_file(*job)
