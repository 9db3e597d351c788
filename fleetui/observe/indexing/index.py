"""The index: what has been read so far, so that an append costs only its new bytes.

It is a cache that a host's processes share. When it is damaged it is made again, and what cannot
be written to it waits in memory. `state/erasure.py` deletes from its tables too.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from threading import Lock
from typing import NamedTuple, TypeVar

import msgspec

from fleetui import log
from fleetui.harnesses.reading import Ledger
from fleetui.model.session import SessionRef
from fleetui.observe.indexing import ledgers, slots
from fleetui.observe.indexing.source import Source, SourceRead
from fleetui.state.database import Database, open_cache
from fleetui.state.erasure import URGENT

T = TypeVar("T")
FORMAT = 9
"""Raise it when a reader, `Source` or a row changes. Each format has files of its own."""
LOCAL = ""
"""The scope of local files. A store's scope is its identity."""

_TABLES = f"""
    CREATE TABLE sources (
        path TEXT PRIMARY KEY, scope TEXT, harness TEXT, id TEXT COLLATE NOCASE, home TEXT,
        project TEXT, version BLOB, modified REAL, read_at REAL, is_main INTEGER, parent TEXT,
        child TEXT, is_limited INTEGER, borrows INTEGER,
        by_sdk INTEGER, sdk_since REAL, cwd TEXT, later_cwd TEXT, source BLOB);
    CREATE INDEX sources_by_id ON sources (id);
    CREATE INDEX sources_by_parent ON sources (parent) WHERE parent IS NOT NULL;
    CREATE INDEX sources_by_child ON sources (child) WHERE child IS NOT NULL;
    CREATE INDEX sources_by_time ON sources (scope, modified) WHERE is_main;
    CREATE INDEX sources_by_sdk ON sources (scope, project, sdk_since) WHERE by_sdk;
    CREATE INDEX sources_at_a_limit ON sources (scope) WHERE is_limited;
    CREATE INDEX sources_that_borrow ON sources (scope) WHERE borrows;
    CREATE INDEX sources_by_cwd ON sources (cwd) WHERE cwd IS NOT NULL;
    CREATE INDEX sources_by_later_cwd ON sources (later_cwd) WHERE later_cwd IS NOT NULL;
    CREATE INDEX files ON sources (path, version, home) WHERE home IS NOT NULL;
    CREATE TABLE folders (
        path TEXT PRIMARY KEY, home TEXT, id TEXT COLLATE NOCASE, stamp TEXT) WITHOUT ROWID;
    CREATE INDEX folders_by_id ON folders (id, home, stamp);
    CREATE TABLE projects (scope TEXT, project TEXT, PRIMARY KEY (scope, project)) WITHOUT ROWID;
    CREATE TABLE changes (
        revision INTEGER PRIMARY KEY AUTOINCREMENT, harness TEXT, id TEXT, rank REAL,
        UNIQUE (id, harness));
    CREATE TABLE memos (name TEXT PRIMARY KEY, value BLOB);
    CREATE TABLE epoch AS SELECT hex(randomblob(8)) AS epoch;
    {ledgers.TABLES};
    {slots.TABLES}"""
_LOG_CHANGE = """REPLACE INTO changes VALUES (NULL, ?1, ?2,
    max(?3, coalesce((SELECT rank FROM changes WHERE harness = ?1 AND id = ?2), 0)))"""
_PAGE = 1_000
_encode = msgspec.msgpack.Encoder().encode
_decode_source = msgspec.msgpack.Decoder(Source).decode

Ranks = dict[SessionRef, float]
"""Sessions, and how soon each matters: when the store's copy was written, or `URGENT` and more."""


class _UnsavedRead(NamedTuple):
    """A reading that is not in the file yet. With no `read`, the source has gone."""

    scope: str
    read: SourceRead | None
    read_at: float

    @property
    def source(self) -> Source | None:
        return self.read.source if self.read else None


class Index:
    """Each source's facts and entry identities, and a log of the sessions that have changed."""

    def __init__(self, cache_folder: str) -> None:
        self.database: Database = open_cache(
            os.path.join(cache_folder, f"index-{FORMAT}.db"), "index", _TABLES
        )
        self.epoch: str = self.database.query("SELECT epoch FROM epoch")[0][0]
        """It differs each time the index is made, so revisions compare only within one."""
        self.slots = slots.Slots(self.database)
        self._ledgers = ledgers.Ledgers(self.database)
        self._unsaved: dict[str, _UnsavedRead] = {}
        """Replaced and never changed, since other threads read it."""
        self._unlogged: Ranks = {}
        self._saving = Lock()

    @property
    def is_behind(self) -> bool:
        """Whether this process knows more than it could write, as on a full disk."""
        return bool(self._unsaved)

    def source(self, path: str) -> Source | None:
        if unsaved := self._unsaved.get(path):
            return unsaved.source
        return next(iter(self._select("path = ?", path)), None)

    def related(self, ref: SessionRef, scope: str) -> list[Source]:
        """The sources, local or in one store, that are its own or name it as parent or child."""
        unsaved = self._unsaved
        found = self._select(
            "(id = ?1 OR parent = ?1 OR child = ?1) AND +harness = ?2 AND +scope IN ('', ?3)",
            *(ref.id, ref.harness, scope),
        )
        if not unsaved:
            return found
        return [source for source in found if source.path not in unsaved] + [
            read.source
            for its_scope, read, _ in unsaved.values()
            if read and its_scope in (LOCAL, scope) and ref in _concerned(read.source)
        ]

    def latest(self, scope: str, since: float = 0) -> Iterator[Source]:
        """The main transcripts written since a time, the latest first."""
        query = """SELECT modified, rowid, source FROM sources WHERE is_main AND scope = ?
            AND modified >= ? AND (modified, rowid) < (?, ?)
            ORDER BY modified DESC, rowid DESC LIMIT ?"""
        last, size = (float("inf"), 0), 32
        while rows := self.database.query(query, scope, since, *last, size):
            yield from (_decode_source(row[2]) for row in rows if row[2])
            last, size = rows[-1][:2], _PAGE

    def sample(self, scope: str, number: int) -> list[Source]:
        """About this many main transcripts, chosen by chance: ids are random."""
        where = "id >= lower(hex(randomblob(4))) AND +is_main AND +scope = ? ORDER BY id LIMIT ?"
        return self._select(where, scope, number)

    def sessions(self, where: str, *values: object) -> list[SessionRef]:
        """The owners of the saved sources of which an SQL condition holds."""
        query = f"SELECT DISTINCT harness, id FROM sources WHERE +id != '' AND {where}"
        return [SessionRef(*row) for row in self.database.query(query, *values)]

    def sessions_in(self, is_wanted: Callable[[str], bool], scope: str) -> set[SessionRef]:
        """The owners of the sources, local or in one store, that record a wanted cwd."""
        found = {
            source.owner
            for source in self.unsaved_sources()
            for cwd in (source.facts.moved_to or source.facts.cwd, source.facts.later_cwd)
            if cwd and source.place.id and is_wanted(cwd)
        }
        for column in ("cwd", "later_cwd"):
            # It steps from one cwd to the next, where DISTINCT would go through every session.
            each = f"""WITH RECURSIVE next (name) AS (SELECT '' UNION ALL
                SELECT (SELECT min({column}) FROM sources WHERE {column} > name)
                FROM next WHERE name IS NOT NULL) SELECT name FROM next WHERE name != ''"""
            for cwd in (cwd for (cwd,) in self.database.query(each) if is_wanted(cwd)):
                found.update(self.sessions(f"{column} = ? AND +scope IN ('', ?)", cwd, scope))
        return found

    def unsaved_sources(self) -> list[Source]:
        return [read.source for _, read, _ in self._unsaved.values() if read]

    def unsaved_owners(self) -> list[SessionRef]:
        return [source.owner for source in self.unsaved_sources() if source.place.id]

    def unseen_since(self, scope: str, moment: float) -> Iterator[str]:
        """The paths of the streams that no process has seen in the store since then."""
        query = """SELECT path, read_at < ? AND scope = ? FROM sources
            WHERE path > ? AND path < ? ORDER BY path LIMIT ?"""
        last, end = starting_with(stream_path(scope, ""))
        while rows := self.database.query(query, moment, scope, last, end, _PAGE):
            yield from (path for path, is_unseen in rows if is_unseen)
            last = rows[-1][0]

    def has_streams(self, scope: str) -> bool:
        query = "SELECT 1 FROM sources WHERE path > ? AND path < ? AND scope = ? LIMIT 1"
        return bool(self.database.query(query, *starting_with(stream_path(scope, "")), scope))

    def versions(self, paths: Collection[str]) -> dict[str, str]:
        """Of those of these stored streams that have been read."""
        query = "SELECT value, version FROM json_each(?) JOIN sources ON sources.path = value"
        rows = self.database.query(query, as_json(paths))
        unsaved = self._unsaved
        return {path: version for path, version in rows if path not in unsaved} | {
            path: str(read.source.version) for path, (_, read, _) in unsaved.items() if read
        }

    def mark_seen(self, paths: Collection[str], moment: float) -> None:
        update = """UPDATE sources SET read_at = max(read_at, ?)
            WHERE path IN (SELECT value FROM json_each(?))"""
        with _saving():
            self.database.execute(update, moment, as_json(paths))

    def projects(self, scope: str) -> set[str]:
        """Every project that has had a session, here or in this store."""
        query = "SELECT project FROM projects WHERE scope IN ('', ?)"
        return {project for (project,) in self.database.query(query, scope)}

    def has_sdk_sessions(self, scope: str, *project: str) -> bool:
        """In one project, or in any."""
        where = "by_sdk AND scope = ?" + (" AND project = ?" if project else "")
        query = f"SELECT 1 FROM sources WHERE {where} LIMIT 1"
        return bool(self.database.query(query, scope, *project))

    def sdk_since(self, scope: str, project: str) -> float | None:
        """When the first of an SDK's sessions in this project began."""
        query = "SELECT min(sdk_since) FROM sources WHERE by_sdk AND scope = ? AND project = ?"
        since: float | None = self.database.query(query, scope, project)[0][0]
        return since

    def _select(self, where: str, *values: object) -> list[Source]:
        rows = self.database.query(f"SELECT source FROM sources WHERE {where}", *values)
        return [_decode_source(source) for (source,) in rows if source]

    def ledger(self, source: Source) -> Ledger | None:
        """A source's entries; None if those kept here no longer match its digest."""
        return self._ledgers.of(source)

    def save_ledger(self, read: SourceRead) -> None:
        """Of a source that is saved already, and has been read again from its start."""
        with _saving(), self.database.transaction():
            self._ledgers.save([read], [])

    def logged(self, after: int, limit: int) -> tuple[Ranks, int]:
        """The sessions that any process has changed since a revision, and the last one's."""
        query = "SELECT * FROM changes WHERE revision > ? ORDER BY revision LIMIT ?"
        rows = self.database.query(query, after, limit)
        ranks = {SessionRef(harness, id): rank for _, harness, id, rank in rows}
        return ranks, rows[-1][0] if rows else after

    def take_unlogged(self) -> Ranks:
        """The sessions that this process has changed, and could not log."""
        if not self._unlogged:
            return {}
        with self._saving:
            ranks, self._unlogged = self._unlogged, {}
        return ranks

    def set_aside(self, gone: Iterable[Source]) -> None:
        """Answer as if these files had gone. Their ledgers stay until the next `save`."""
        with self._saving:
            removals = {}
            for source in gone:
                removals[source.path] = _UnsavedRead(LOCAL, None, 0)
                self._unlogged |= _changed(source, None)
            self._unsaved = self._unsaved | removals

    def save(
        self, scope: str, reads: list[SourceRead], read_at: float, gone: Iterable[str] = ()
    ) -> None:
        """`read_at` is when the reading began. It never replaces another process's later one."""
        news = {read.source.path: _UnsavedRead(scope, read, read_at) for read in reads}
        news |= dict.fromkeys(gone, _UnsavedRead(scope, None, read_at))
        if not (news or self._unsaved):
            return
        with self._saving:
            try:
                with self.database.transaction():
                    self._write(self._unsaved | news)
                self._unsaved = {}
            except sqlite3.OperationalError as error:
                log.failure("saving the index", error)
                for path, unsaved in news.items():
                    self._unlogged |= _changed(self.source(path), unsaved.source)
                self._unsaved = self._unsaved | news

    def _write(self, unsaved: dict[str, _UnsavedRead]) -> None:
        many, now, changed = self.database.execute_many, time.time(), Ranks()
        query = (
            "SELECT value, read_at, source FROM json_each(?) JOIN sources ON sources.path = value"
        )
        found = self.database.query(query, as_json(unsaved))
        held = {path: (read_at, source) for path, read_at, source in found}
        gone, reads, rows, projects = [], [], [], set()
        for path, (scope, read, read_at) in unsaved.items():
            held_at, packed = held.get(path, (0, None))
            if read and read_at < held_at <= now:
                continue
            changed |= _changed(packed and _decode_source(packed), unsaved[path].source)
            if read:
                reads.append((scope, read))
                rows.append(_row(scope, read.source, read_at))
                projects.add((scope, read.source.place.project))
            else:
                gone.append(path)
        many("DELETE FROM sources WHERE path = ?", [(path,) for path in gone])
        many(f"REPLACE INTO sources VALUES ({', '.join('?' * 19)})", rows)
        many("INSERT OR IGNORE INTO projects VALUES (?, ?)", list(projects))
        many(_LOG_CHANGE, [(*ref, rank) for ref, rank in changed.items()])
        self._ledgers.save([read for _, read in reads], gone)
        self.slots.save(reads)

    def put_out_of_reach(self, sources: list[Source]) -> None:
        """These files cannot be seen, which says nothing of whether they are there."""
        with _saving(), self.database.transaction():
            for source in sources:
                self.database.execute(
                    "UPDATE sources SET version = NULL, source = ? WHERE path = ?",
                    *(_encode(msgspec.structs.replace(source, is_in_reach=False)), source.path),
                )
                changed = [(*ref, rank) for ref, rank in _changed(source, None).items()]
                self.database.execute_many(_LOG_CHANGE, changed)

    def memo(self, name: str, memo_type: type[T]) -> T | None:
        with log.tolerating("reading the index", sqlite3.DatabaseError, msgspec.DecodeError):
            for (value,) in self.database.query("SELECT value FROM memos WHERE name = ?", name):
                return msgspec.msgpack.decode(value, type=memo_type)
        return None

    def remember(self, name: str, value: object) -> None:
        with _saving():
            self.database.execute("REPLACE INTO memos VALUES (?, ?)", name, _encode(value))

    def change_memo(self, name: str, change: Callable[[], object]) -> None:
        """Remember what `change` returns, with no other writer in between."""
        with _saving(), self.database.transaction():
            self.remember(name, change())

    def close(self) -> None:
        self.database.close()


def stream_path(scope: str, *key: str) -> str:
    """The name of a stored stream, in place of a file's path."""
    return "/".join((f"store:{scope}", *key))


def starting_with(prefix: str) -> tuple[str, str]:
    """The bounds of all texts with this prefix, for a search that uses an SQL index."""
    return prefix, prefix + "\U0010ffff"


def as_json(texts: Iterable[object]) -> str:
    """A list as one SQL value, for `json_each`."""
    return msgspec.json.encode(list(texts)).decode()


def _saving() -> AbstractContextManager[None]:
    return log.tolerating("saving the index", sqlite3.OperationalError)


def _row(scope: str, source: Source, read_at: float) -> tuple[object, ...]:
    facts, place, home = source.facts, source.place, source.home
    cwd = facts.moved_to or facts.cwd
    version = source.version if home is None else None if facts.error else _encode(source.version)
    return (
        *(source.path, scope, source.harness, place.id, home and home.path, place.project),
        *(version, source.modified or 0, read_at),
        source.is_transcript and not (place.part or facts.parent),
        *(facts.parent, facts.child, facts.turn == "limited", facts.borrows_history),
        facts.sdk or facts.sdk_entries > 0,
        (facts.sdk and facts.created_at) or None,
        *(cwd, None if facts.later_cwd == cwd else facts.later_cwd, _encode(source)),
    )


def _concerned(source: Source) -> list[SessionRef]:
    facts = source.facts
    ids = (source.place.id, *filter(None, (facts.parent, facts.child)))
    return [SessionRef(source.harness, id) for id in ids]


def _changed(before: Source | None, after: Source | None) -> Ranks:
    """The sessions whose rows may differ, now that a source does."""
    if before == after or not (source := after or before):
        return {}
    rank = (source.modified or 0) + (URGENT if source.home or not after else 0)
    refs = [ref for each in (before, after) if each for ref in _concerned(each) if ref.id]
    was, now = ((each and each.facts.titles) or {} for each in (before, after))
    refs += (SessionRef(source.harness, id) for id, _ in was.items() ^ now.items())
    return dict.fromkeys(refs, rank)
