"""Postgres, in the table of either SDK's example adapter or in any with a row for each entry."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial

from fleetui.stores import postgres_catalog, postgres_feed, refusals
from fleetui.stores.address import take_options
from fleetui.stores.backend import (
    ABSENT,
    PAGE_BYTES,
    Doubt,
    Feed,
    Key,
    ListingPage,
    Stamp,
    StreamPage,
    Unsupported,
)
from fleetui.stores.batches import Replacement
from fleetui.stores.dating import now_ms
from fleetui.stores.places import Discovery, PlaceMemory, choices
from fleetui.stores.postgres_catalog import PYTHON_TABLE, TYPESCRIPT_TABLE, TableOptions, option
from fleetui.stores.postgres_link import OPTIONS, Link, Rejected, Rows, Statement
from fleetui.stores.postgres_reads import RowTally, TableReader
from fleetui.stores.postgres_table import PostgresTable
from fleetui.stores.postgres_writes import BATCH_BYTES, TableWriter
from fleetui.stores.store import Store, changed, current

_NO_SUCH_TABLE = "42P01"
_READ_ATTEMPTS = 3
_SUMMARIES_AT_ONCE = 500
_ROW_COUNT = """SELECT sum(
        CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples / relpages ELSE 20 END
        * pg_relation_size(oid) / current_setting('block_size')::int)
    FROM pg_class WHERE oid = $1::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1))"""
"""As the planner estimates it, with a usual density for a table that was never analysed."""


def from_url(url: str, memory: PlaceMemory | None) -> "PostgresStore":
    return PostgresStore(Link(url), TableOptions.parse(take_options(url, *OPTIONS)[1]), memory)


class PostgresStore(Store):
    """A store in one Postgres table, with a row for each entry."""

    batch_bytes = BATCH_BYTES

    def __init__(self, link: Link, layout: TableOptions, memory: PlaceMemory | None) -> None:
        """With no `memory` this is a service's own store, which needs no sign of where to write."""
        super().__init__("postgres", link.location + (option(layout.name) if layout.name else ""))
        self.link = link
        self._layout, self._name = layout, layout.name
        self._is_watcher = memory is not None
        self._discovery = Discovery(memory or PlaceMemory(), self.identity, option, PYTHON_TABLE)
        self.discovery = self._discovery if memory and not layout.name else None
        self._table: PostgresTable | None = None
        self._last_dated: dict[tuple[Key, str], int] = {}
        self._is_table_made = False
        self._referring_table = cache(partial(postgres_catalog.referring_table, link))

    @property
    def sent(self) -> int:
        return self.link.sent

    @property
    def rivals(self) -> Sequence[str]:
        return self._discovery.rivals

    def doubt(self) -> Doubt | None:
        if self._name:
            return None
        candidates = self._candidates()
        options = choices([option(PYTHON_TABLE), option(TYPESCRIPT_TABLE)])
        fix = f"add the service's table to its URL: one of {options}"
        if self.rivals:
            return Doubt("rivals", fix)
        if self._discovery.place is None:
            # fleetui remembers a table before it makes one, so this one is the service's.
            return None if len(candidates) == 1 else Doubt("unseen", fix)
        return Doubt("default", fix) if candidates == [PYTHON_TABLE] else None

    def recall_place(self) -> bool:
        if has_changed := self._discovery.recall_again():
            self._table, self._is_table_made = None, False
        return has_changed

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        table = self.table()
        if table and not table.is_example and (other := self._referring_table(table.name)):
            return f"rows of table {other} refer to those of {table.name}"
        return None

    def follow(self, position: str = "", projects: Collection[str] = ()) -> Feed:
        return postgres_feed.PostgresFeed(self.table, self._run, position)

    def written_since(self, since: float, projects: Collection[str] = ()) -> Iterator[list[Key]]:
        if table := self.table():
            yield from postgres_feed.written_since(table, self._run, since)

    def list_page(self, cursor: str = "", projects: Collection[str] = ()) -> ListingPage:
        # The other example's table may have come into use, in this one's place or as a rival.
        reader = self._reader(afresh=not cursor)
        return reader.list_page(cursor) if reader else ListingPage({}, None)

    def size(self, projects: Collection[str] = ()) -> int:
        page = self.list_page()
        sessions = len({key[:2] for key in page.stamps})
        if page.cursor is None or not (table := self.table()):
            return sessions
        rows = sum(RowTally.of(stamp.version).rows for stamp in page.stamps.values())
        [(all_rows,)] = self._run((_ROW_COUNT, [table.name]))
        return max(sessions, round(float(all_rows) * sessions / rows))

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        return reader.stamps(sessions) if (reader := self._reader()) else {}

    def _projects_that_may_hold(self, session: str) -> Iterable[str]:
        return reader.projects(session) if (reader := self._reader()) else ()

    def sessions(self, project: str) -> dict[Key, Stamp]:
        reader, stamps = self._reader(), {}
        cursor: str | None = ""
        while reader and cursor is not None:
            page = reader.list_page(cursor, project)
            stamps.update({key: stamp for key, stamp in page.stamps.items() if not key.subpath})
            cursor = page.cursor
        return stamps

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        if not ((table := self._table) and table.summarised):
            return {}
        query = f"""SELECT session_id, version, summary
            FROM {postgres_catalog.summaries_of(table.name)}
            WHERE project_key = $1 AND session_id = ANY (string_to_array($2, chr(10)))"""
        sessions = [key.session for key in stamps]
        saved = (
            (session.decode(), version.decode(), summary)
            for at in range(0, len(sessions), _SUMMARIES_AT_ONCE)
            for session, version, summary in self._run(
                (query, [project, "\n".join(sessions[at : at + _SUMMARIES_AT_ONCE])])
            )
        )
        return current(project, stamps, saved)

    def read_page(self, key: Key, after: str = ABSENT, limit: int = PAGE_BYTES) -> StreamPage:
        if not ((table := self.table()) and table.can_hold(key)):
            return StreamPage([], ABSENT)
        for _ in range(_READ_ATTEMPTS):
            if page := TableReader(table, self._run).read_page(key, after, limit):
                return page
            after = ABSENT
        raise changed(key)

    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, at: int | None
    ) -> str:
        with self._writer(key) as writer:
            # No row is older than the one before it, or a retention job would leave a hole.
            mtime = None if at is None else max(at, self._latest_time(key, version))
            written = writer.append(key, lines, version, summary, mtime)
            self._last_dated = {(key, written): mtime} if mtime else {}
            return written

    def _latest_time(self, key: Key, version: str) -> int:
        """Asking goes through all the stream's rows, which a long sync cannot do for each batch."""
        return self._last_dated.get((key, version)) or _milliseconds(self.stamps([key]).get(key))

    def _rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        with self._writer(key) as writer:
            stamp = self.stamps([key]).get(key, Stamp(ABSENT, None))
            if stamp.version != version:
                raise changed(key)
            milliseconds = max(_milliseconds(stamp), lines.made_at) or now_ms()
            return writer.rewrite(key, lines, version, milliseconds)

    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        with self._writer(key) as writer:
            return writer.supersede(key, entry, version)

    @refusals.writing()
    def delete(self, key: Key) -> None:
        if table := self.table(afresh=True):  # Someone else may have added the summaries' table.
            streams = [found for found in self.stamps([key]) if not key.subpath or found == key]
            TableWriter(self.link, table).delete(key, streams)

    def close(self) -> None:
        self.link.close()

    def table(self, afresh: bool = False) -> PostgresTable | None:
        """None while there is none."""
        if afresh or (table := self._table) is None:
            names = [self._name] if self._name else self._candidates()
            table = postgres_catalog.find(self.link, names[0], self._layout) if names else None
            # Of two empty tables, either may be the first to get a row.
            kept = table if len(names) == 1 else None
            self._is_table_made &= kept == self._table
            self._table = kept
        return table

    def _reader(self, *, afresh: bool = False) -> TableReader | None:
        return TableReader(table, self._run) if (table := self.table(afresh)) else None

    @contextmanager
    def _writer(self, key: Key) -> Iterator[TableWriter]:
        with refusals.writing(), self._noticing_a_drop():
            if not (self._is_table_made and (table := self._table)):
                name = self._name_to_write()
                table = self._table = postgres_catalog.make(self.link, name, self._layout)
                self._is_table_made = True
            if not table.can_hold(key):
                raise Unsupported(
                    f"table {table.name} has no place for {'/'.join(filter(None, key))}"
                )
            yield TableWriter(self.link, table)

    def _candidates(self) -> list[str]:
        """The table that is in use or, while none ever was, those that exist."""
        existing, in_use = postgres_catalog.examples(self.link)
        place = self._discovery.choose(in_use)
        return [place] if place else existing

    def _name_to_write(self) -> str:
        if self._name:
            return self._name
        names = self._candidates() or [PYTHON_TABLE]
        return self._discovery.settle(names if self._is_watcher else names[:1])

    def _run(self, statement: Statement) -> Rows:
        with self._noticing_a_drop():
            planning = [table.planning] if (table := self._table) else []
            return self.link.run(*planning, statement)[-1]

    @contextmanager
    def _noticing_a_drop(self) -> Iterator[None]:
        try:
            yield
        except Rejected as error:
            if error.sqlstate == _NO_SUCH_TABLE:
                self._table, self._is_table_made = None, False
            raise


def _milliseconds(stamp: Stamp | None) -> int:
    return round((stamp.modified or 0) * 1000) if stamp else 0
