"""Following writes to a table by looking only at its end, with no trigger and no new index.

A row is new if the last look's snapshot could not see its transaction. Numbers and pages are not
committed in order, so each look starts from where the end was before any transaction that is still
running began. With an index on the position, the end is the highest number.

Without one it is the last page, and a row may instead go into space that was freed. Counting shows
that: when more rows were added than were seen, the table is swept, a few pages at each look.
"""

import time
from collections.abc import Callable, Iterator

from msgspec import Struct

from fleetui.stores.backend import Changes, Key
from fleetui.stores.feeds import CLOCK_SKEW, PollingFeed, pack, unpack
from fleetui.stores.postgres_link import Rows, Statement, bind
from fleetui.stores.postgres_reads import ROWS, key_in
from fleetui.stores.postgres_table import PostgresTable

_PAGES = 1_000
"""The most that one statement looks at."""
_SLACK = {True: 500, False: 32}
_LONGEST_LOOK_BACK = {True: 4 * ROWS, False: 2 * _PAGES}
"""In positions with an index, and otherwise in pages."""
_REUSED_PAGES = 128
_MARK_EVERY = 5.0
_MOST_MARKS = 12
_CHECK_TABLE_EVERY = 30.0
_NOTHING_SEEN = "3:3:"
_PARTS = """(SELECT relid FROM pg_partition_tree(@table::regclass) WHERE isleaf
    UNION SELECT @table::regclass) parts (part)"""
_PAGE_COUNT = f"""(SELECT max(pg_relation_size(part)) / current_setting('block_size')::int
    FROM {_PARTS})"""

Run = Callable[[Statement], Rows]


class _TableMoment(Struct, frozen=True, array_like=True):
    """A table as of one snapshot."""

    snapshot: str = _NOTHING_SEEN
    file: str = ""
    """It changes when the table is truncated or made again."""
    is_indexed: bool = False
    is_empty: bool = True
    start: int = 0
    end: int = 0
    added: int = 0
    """A running count of inserted rows."""
    is_standby: bool = False

    @property
    def settled(self) -> str:
        """A standby's snapshot lists no running transaction, so only the oldest can be trusted."""
        oldest = self.oldest_running
        return f"{oldest}:{oldest}:" if self.is_standby else self.snapshot

    @property
    def oldest_running(self) -> int:
        return int(self.snapshot.split(":")[0])

    @property
    def next_transaction(self) -> int:
        return int(self.snapshot.split(":")[1])


class _EndMark(Struct, frozen=True, array_like=True):
    """Where the end was at some time."""

    end: int
    next_transaction: int
    at: float


class _FeedState(Struct, array_like=True):
    """All that a feed has to remember."""

    seen: _TableMoment
    marks: list[_EndMark]
    counted: int
    """How far `_TableMoment.added` is accounted for."""
    balanced: str
    """The snapshot as of which no row is unaccounted for."""
    target: _TableMoment | None = None
    ranges: list[tuple[int, int]] = []
    """What is still to be looked at before `target` becomes `seen`."""
    reused: int | None = None
    """The page in which a sweep last found a new row."""
    sweep: tuple[int, str] | None = None
    """Its next page, and the snapshot at which it began."""


class PostgresFeed(PollingFeed):
    """Costs one statement a look while nothing is written."""

    interval = 0.4

    def __init__(
        self, find_table: Callable[[bool], PostgresTable | None], run: Run, position: str
    ) -> None:
        """`find_table(True)` asks the server afresh."""
        super().__init__()
        self._find_table, self._run = find_table, run
        self._saved = position
        self._is_catching_up = bool(position)
        self._check_table_at = time.monotonic() + _CHECK_TABLE_EVERY

    def _poll(self) -> Changes:
        at = unpack(self._saved, _FeedState)
        afresh = time.monotonic() >= self._check_table_at
        if afresh:
            self._check_table_at = time.monotonic() + _CHECK_TABLE_EVERY
        table = self._find_table(
            afresh or bool(at and at.seen.is_empty and not self._is_catching_up)
        )
        now = at.target if at and at.target and table else self._look(table)
        changes = Changes(position="")
        is_replaced = at is not None and bool(at.seen.file) and not _follows(at.seen, now)
        if at is None or is_replaced or (at.seen.file and at.seen.is_indexed != now.is_indexed):
            changes.missed = bool(self._saved)
            changes.flushed = is_replaced and at is not None and not at.seen.is_empty
            at = _FeedState(now, [_mark(now)], now.added, now.settled)
        elif table:
            changes.keys = self._advance(table, at, now)
        changes.more = bool(at.ranges or (at.sweep and self._is_catching_up))
        self._is_catching_up &= changes.more
        changes.position = self._saved = pack(at)
        return changes

    def _look(self, table: PostgresTable | None) -> _TableMoment:
        if table is None:
            return _TableMoment()
        start, end = "0", _PAGE_COUNT
        added = f"(SELECT sum(pg_stat_get_tuples_inserted(part)) FROM {_PARTS})"
        if table.has_position_index:
            start = f"(SELECT min({table.position}) FROM {table.name} t)"
            end = f"(SELECT max({table.position}) FROM {table.name} t)"
        elif table.position.sequence:  # Unlike the statistics it is exact, and is on a standby too.
            added = f"""CASE WHEN has_sequence_privilege(@sequence::text, 'SELECT, USAGE')
                THEN pg_sequence_last_value(@sequence::text::regclass) ELSE {added} END"""
        order = f"ORDER BY {table.key_order[0]}" if table.key_index else ""
        query = f"""SELECT txid_current_snapshot(), pg_relation_filenode(@table::regclass),
            pg_is_in_recovery(),
            (SELECT 1 FROM {table.name} t {order} LIMIT 1), {start}, {end}, {added}"""
        [(snapshot, file, is_standby, has_rows, *numbers)] = self._run(
            bind(query, table=table.name, sequence=table.position.sequence)
        )
        lowest, highest, inserted = (int(number or 0) for number in numbers)
        state = f"file {file.decode()}", table.has_position_index, not has_rows
        return _TableMoment(
            snapshot.decode(), *state, lowest, highest, inserted, is_standby == b"t"
        )

    def _advance(self, table: PostgresTable, at: _FeedState, now: _TableMoment) -> set[Key]:
        keys: set[Key] = set()
        seen, is_indexed = at.seen, table.has_position_index
        if at.target is None and now.snapshot != seen.snapshot:
            at.target, at.ranges = now, _ranges(at, now, is_indexed=is_indexed)
        for _ in range(min(len(at.ranges), 2)):
            start, end = at.ranges.pop()
            found = self._new_rows(table, start, end, seen.settled, now, seen.end)
            keys |= found.keys
            at.counted += found.settled
            if start == at.reused and found.keys:
                at.reused = max(start, found.last_page - _SLACK[False])
            if found.reached < end:
                at.ranges.append((found.reached, end))
        if at.ranges:
            return keys
        at.seen, at.target = now, None
        while at.marks[1:] and _is_settled(at.marks[1], now):
            del at.marks[0]
        if time.time() > at.marks[-1].at + _MARK_EVERY:
            at.marks[_MOST_MARKS:] = []
            at.marks.append(_mark(now))
        if not is_indexed:
            # A transaction that is under way has been counted, so it is given one look to commit.
            keys |= self._sweep(table, at, now.added if self._is_catching_up else seen.added, seen)
        return keys

    def _sweep(
        self, table: PostgresTable, at: _FeedState, added: int, before: _TableMoment
    ) -> set[Key]:
        now = at.seen
        if now.added < before.added:  # The server's statistics have been reset.
            at.counted = added = now.added
        if at.sweep is None:
            if at.counted >= now.added:
                at.balanced = before.settled
            if at.counted >= added:
                return set()
            at.counted, at.sweep = added, (0, before.settled)
        page, began = at.sweep
        found = self._new_rows(table, page, now.end, at.balanced, now, now.end)
        if found.keys and found.last_page < now.end - _SLACK[False]:
            at.reused = max(0, found.last_page - _SLACK[False])
        at.sweep = (found.reached, began) if found.reached < now.end else None
        if at.sweep is None:
            at.balanced = began
        return found.keys

    def _new_rows(
        self,
        table: PostgresTable,
        start: int,
        end: int,
        since: str,
        now: _TableMoment,
        known_end: int,
    ) -> "_NewRows":
        """The streams with rows that a snapshot could not see, in the first part of a range."""
        is_new = "NOT txid_visible_in_snapshot(writer, @since::txid_snapshot)"
        if table.has_position_index:
            # A savepoint's rows are in no snapshot's list, so the number has a say too.
            place, is_new = str(table.position), f"({is_new} OR place > @known_end::bigint)"
            where = f"{place} > @start::bigint AND {place} <= @end::bigint ORDER BY {place}"
            where += f" LIMIT {ROWS}"
        else:
            end = min(end, start + _PAGES)
            place, where = "(t.ctid::text::point)[0]::bigint", _in_pages(start, end)
            if since != _NOTHING_SEEN:  # This is the cheap way to pass over most rows.
                where += f" AND age(t.xmin) <= age('{int(since.split(':')[0]) % 2**32}'::xid)"
        # A row has only the low 32 bits of its transaction's number.
        writer = "@later::bigint - ((@later::bigint - t.xmin::text::bigint) & 4294967295)"
        query = f"""WITH part AS (
                SELECT {table.key_fields}, {place} AS place, greatest({writer}, 3) AS writer,
                    {table.position} >= 0 AS is_counted
                FROM {table.name} t WHERE {where})
            SELECT project, session, subpath, max(place), count(*) FILTER (
                WHERE is_counted AND txid_visible_in_snapshot(writer, @now::txid_snapshot))
            FROM part WHERE {is_new} GROUP BY 1, 2, 3
            UNION ALL SELECT NULL, NULL, NULL, max(place), count(*) FROM part
            ORDER BY 1 NULLS LAST"""
        later = now.next_transaction + 2**30
        values = {"start": start, "end": end, "known_end": known_end, "later": later}
        *rows, (*_, last, count) = self._run(bind(query, **values, since=since, now=now.settled))
        return _NewRows(
            {*map(key_in, rows)},
            sum(int(row[4]) for row in rows),
            max((int(row[3]) for row in rows), default=0),
            int(last) if table.has_position_index and int(count) == ROWS else end,
        )


class _NewRows(Struct):
    """The new rows in part of a table."""

    keys: set[Key]
    settled: int
    """How many of them the next look will not take for new again."""
    last_page: int
    reached: int


def _follows(before: _TableMoment, now: _TableMoment) -> bool:
    """Whether it is still the same table, on a server that has not been put back in time."""
    is_emptied = now.is_empty and not before.is_empty
    is_later = now.next_transaction >= before.next_transaction
    return now.file == before.file and is_later and not is_emptied


def _mark(now: _TableMoment) -> _EndMark:
    return _EndMark(now.end, now.next_transaction, time.time())


def _is_settled(mark: _EndMark, now: _TableMoment) -> bool:
    return mark.next_transaction < now.oldest_running and time.time() > mark.at + _MARK_EVERY


def _ranges(at: _FeedState, now: _TableMoment, *, is_indexed: bool) -> list[tuple[int, int]]:
    seen = at.seen
    start = max(at.marks[0].end - _SLACK[is_indexed], seen.end - _LONGEST_LOOK_BACK[is_indexed])
    start = max(0, min(start, now.end - _SLACK[is_indexed]))
    if is_indexed:
        # A rewrite numbers its rows below all the others.
        rewritten = [(now.start - 1, min(seen.start - 1, 0))] if now.start < seen.start else []
        return [*rewritten, (start, now.end)]
    if now.end <= 2 * _REUSED_PAGES:
        return [(0, now.end)]
    if at.reused is None or at.reused >= start:
        return [(start, now.end)]
    return [(at.reused, min(at.reused + _REUSED_PAGES, start)), (start, now.end)]


def _in_pages(start: int, end: int) -> str:
    return f"t.ctid >= '({start},0)' AND t.ctid < '({end},0)'"


def written_since(table: PostgresTable, run: Run, since: float) -> Iterator[list[Key]]:
    """Back from the end: with an index until the rows are older, and otherwise through them all."""
    if table.time is None:
        return
    select = f"""SELECT {table.key_fields}, {table.position} AS position,
        {table.milliseconds} AS time FROM {table.name} t"""
    # A late write's rows are dated earlier, and came no sooner than any row with a lower number.
    came = "time"
    if table.position.has_default:
        came = """CASE WHEN position < 0 THEN time
            ELSE max(time) OVER (PARTITION BY position < 0 ORDER BY position) END"""
    query = f"""WITH part AS ({{}})
        SELECT project, session, max(time) FROM (SELECT *, {came} AS came FROM part) dated
        WHERE came >= @since::bigint GROUP BY 1, 2
        UNION ALL SELECT NULL, min(position)::text, max(time) FROM part ORDER BY 1 NULLS LAST"""
    named: set[Key] = set()

    def unnamed(part: str, before: int = 0) -> tuple[list[Key], bytes, bytes]:
        *rows, (_, lowest, latest) = run(
            bind(query.format(part), since=int(since * 1000), at=before)
        )
        rows.sort(key=lambda row: -int(row[2]))
        keys = [Key(row[0].decode(), row[1].decode()) for row in rows]
        keys = [key for key in keys if key not in named]
        named.update(keys)
        return keys, lowest, latest

    if not table.has_position_index:
        [(pages,)] = run(bind(f"SELECT {_PAGE_COUNT}", table=table.name))
        for end in range(int(pages), 0, -_PAGES):
            in_pages = _in_pages(max(0, end - _PAGES), end)
            where = f"{in_pages} AND {table.milliseconds} >= @since::bigint"
            if table.position.has_default:
                first = f"SELECT min({table.position}) FROM {table.name} t WHERE {where}"
                where = f"{in_pages} AND {table.position} >= ({first})"
            yield unnamed(f"{select} WHERE {where}")[0]
        return
    part = (
        f"{select} WHERE {table.position} < @at::bigint ORDER BY {table.position} DESC LIMIT {ROWS}"
    )
    before = 2**63 - 1
    while True:
        keys, lowest, latest = unnamed(part, before)
        yield keys
        if not lowest:
            return
        # Rewritten rows are below zero, in no order of time, so all of those are looked at.
        is_older = int(latest or 0) < (since - CLOCK_SKEW) * 1000
        before = min(0, int(lowest)) if is_older else int(lowest)
