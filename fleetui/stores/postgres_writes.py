"""Writing a stream only if it is still at a version, with no lock that a service would wait for.

The example adapters take no lock, and order a stream by a number that only grows. So a rewrite
numbers its rows below all the others, and whatever is appended meanwhile still comes after them.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from fleetui.harnesses.jsonl import canonical_json
from fleetui.stores.backend import Key
from fleetui.stores.batches import Replacement, batches
from fleetui.stores.entries import decode, uuid_of
from fleetui.stores.jsonb import to_jsonb
from fleetui.stores.postgres_catalog import summaries_of
from fleetui.stores.postgres_link import COMMIT, Link, Rejected, Rows, Statement, bind
from fleetui.stores.postgres_reads import RowTally
from fleetui.stores.postgres_table import LOWEST, PostgresTable
from fleetui.stores.store import changed

BATCH_BYTES = 1 << 20
_REMOVED_AT_ONCE = 1_000
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_TRANSACTION = "(txid_current() % 4294967296)"
_SEND_LINES = "SELECT set_config('fleetui.lines', $1, true) IS NULL"
_SEND_OTHERS = "SELECT set_config('fleetui.others', $1, true) IS NULL"
_LOCK = """SELECT set_config('lock_timeout', '1500ms', true),
    pg_advisory_xact_lock(hashtext($1), hashtext($2))"""
"""Only fleetui takes it. It follows the lines, so a client that hangs in mid-send holds no lock."""
_IS_IN_THE_WAY = """EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype <> 'advisory'
    AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))"""
"""A delete may wait for its rows. A starting service's CREATE INDEX waits for the table, and then
every writer waits behind that."""
_COUNT_A_WRITE = "SELECT nextval($1::text) WHERE has_sequence_privilege($1::text, 'USAGE')"
"""A feed with no index learns from the sequence that there is something to look for."""
_DIVISION_BY_ZERO = "22012"

Run = Callable[..., list[Rows]]
OtherValues = dict[str, deque[bytes]]
"""What the rows of a stream held in a team's own columns, by entry."""


class TableWriter:
    """The writes to one table. Each returns the new version, or raises `Conflict`."""

    def __init__(self, link: Link, table: PostgresTable) -> None:
        self._link, self._table = link, table

    def append(
        self,
        key: Key,
        lines: Sequence[bytes],
        version: str,
        summary: bytes,
        mtime: int | None = None,
    ) -> str:
        table, before = self._table, RowTally.of(version)
        position = None if table.position.has_default else "@start::bigint + place"
        query = f"""WITH added AS (
                {table.insert(key, position, _NOW if mtime is None else f"{mtime:d}::bigint")}
                WHERE coalesce({table.end_of(key, "DESC")}, {LOWEST}) = @last::bigint
                ORDER BY place RETURNING {table.position} AS position),
            written AS (
                SELECT @rows::bigint + count(*) || ':' || max(position) || ':' ||
                    @writers::numeric + count(*) * {_TRANSACTION} AS version
                FROM added HAVING count(*) > 0)
            {f", saved AS ({saving})" if (saving := self._save(key, "written")) else ""}
            SELECT version FROM written"""
        start = before.last if before.rows else table.first_position - 1
        write = bind(query, **key._asdict(), **before._asdict(), start=start, summary=summary)
        statements = _send(lines), (_LOCK, key[:2]), table.planning, write
        if not (written := self._link.run(*statements)[-1]):
            raise changed(key)
        return written[0][0].decode()

    def rewrite(self, key: Key, lines: Replacement, version: str, milliseconds: int) -> str:
        """One transaction of many statements. It gives way to anybody who would wait for it."""
        table, values = self._table, key._asdict()
        lowest = table.end_of(key, "ASC")
        if table.has_position_index:  # The numbers may have to be unique in the whole table.
            lowest = f"(SELECT min({table.position}) FROM {table.name} t)"
        insert = partial(table.insert, key, "@start::bigint + place", "@time::bigint")
        inserts = [f"{insert()} WHERE others IS NULL"]
        if table.other_columns:
            inserts.append(f"{insert(with_others=True)} WHERE others IS NOT NULL")
        with self._transaction() as run:
            [(floor, writer)] = run(
                (_LOCK, ["fleetui rewrite", table.name]),
                bind(f"SELECT least({lowest}, 0), {_TRANSACTION}", **values),
            )[-1]
            last = int(floor) - 1 - lines.count
            others: OtherValues = {}
            # The old rows go first where a column of theirs may have to be unique.
            is_emptied_first = bool(table.other_columns or table.uuid)
            if is_emptied_first and self._remove(run, key, others=others).version != version:
                raise changed(key)
            for batch in batches(lines, BATCH_BYTES):
                adding = [bind(query, **values, start=last, time=milliseconds) for query in inserts]
                sending = [_send(batch), _send_others(batch, others)]
                if run(*sending, *adding, (f"SELECT 1 WHERE {_IS_IN_THE_WAY}", ()))[-1]:
                    raise changed(key)
                last += len(batch)
            if not is_emptied_first and self._remove(run, key, after=last).version != version:
                raise changed(key)
            written = RowTally(lines.count, last, lines.count * int(writer)).version
            # The check has to fail on the server, so that no round trip is made under the lock.
            check = f"""SELECT 1 / ({table.end_of(key, "DESC")} = @last::bigint
                AND NOT {_IS_IN_THE_WAY})::int"""
            ending = [(_LOCK, key[:2]), bind(check, **values, last=last)]
            if saving := self._save(key, "(SELECT @version::text AS version) written"):
                ending.append(bind(saving, **values, version=written, summary=lines.summary))
            if table.position.sequence:
                ending.append((_COUNT_A_WRITE, [table.position.sequence]))
            try:
                run(*ending, COMMIT)
            except Rejected as error:
                if error.sqlstate == _DIVISION_BY_ZERO:
                    raise changed(key) from None
                raise
        return written

    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        now = RowTally.of(self.append(key, [entry], version, b"{}"))
        with self._transaction() as run:
            gone = self._remove(run, key, before=now.last, gives_way=False)
            run(COMMIT)
        return RowTally(now.rows - gone.rows, now.last, now.writers - gone.writers).version

    def delete(self, key: Key, streams: Sequence[Key]) -> None:
        with self._transaction() as run:
            for stream in streams:
                self._remove(run, stream, gives_way=False)
            if self._table.summarised and not key.subpath:
                where = "project_key = $1 AND session_id = $2"
                run((f"DELETE FROM {summaries_of(self._table.name)} WHERE {where}", key[:2]))
            run(COMMIT)

    @contextmanager
    def _transaction(self) -> Iterator[Run]:
        with self._link.transaction() as run:
            run(self._table.planning)
            yield run

    def _remove(
        self,
        run: Run,
        key: Key,
        *,
        after: int = LOWEST,
        before: int = -LOWEST - 1,
        gives_way: bool = True,
        others: OtherValues | None = None,
    ) -> RowTally:
        """Delete a stream's rows between two positions, and add them up. `others` is filled in."""
        table, gone = self._table, RowTally()
        kept = "''"
        if others is not None and table.other_columns:
            in_one_line = f"translate({table.entry}::text, chr(10), ' ')"
            kept = f"{table.other_values}::text || chr(10) || {in_one_line}"
        # IS TRUE keeps the planner to the addresses, which partitions may share.
        query = f"""WITH chosen AS (
                SELECT address, position FROM {table.next_rows(key)}
                WHERE position < @before::bigint),
            bound AS (SELECT max(position) FROM chosen),
            gone AS (
                DELETE FROM {table.name} t WHERE t.ctid = ANY (ARRAY(SELECT address FROM chosen))
                AND ({table.of_stream(key)} AND {table.position} > @after::bigint
                    AND {table.position} <= (TABLE bound)) IS TRUE
                RETURNING t.xmin::text::bigint AS writer, {kept} AS kept)
            SELECT count(*), (TABLE bound), coalesce(sum(writer), 0), {_IS_IN_THE_WAY},
                coalesce(string_agg(nullif(kept, ''), chr(10)), '') FROM gone"""
        limits = {"before": before, "rows": _REMOVED_AT_ONCE, "size": 2 * BATCH_BYTES}
        while True:
            [[(rows, last, writers, is_in_the_way, pairs)]] = run(
                bind(query, **key._asdict(), **limits, after=after)
            )
            if gives_way and is_in_the_way == b"t":
                raise changed(key)
            if not last:
                return gone
            lines = pairs.split(b"\n") if pairs else []
            for row_values, entry in zip(lines[::2], lines[1::2], strict=True):
                if others is not None:
                    others.setdefault(_identity(entry), deque()).append(row_values)
            after = int(last)
            gone = gone.plus(RowTally(int(rows), after, int(writers)))

    def _save(self, key: Key, written: str) -> str | None:
        if key.subpath or not self._table.summarised:
            return None
        return f"""INSERT INTO {summaries_of(self._table.name)}
            SELECT @project::text, @session::text, version, @summary::text FROM {written}
            ON CONFLICT (project_key, session_id)
            DO UPDATE SET version = excluded.version, summary = excluded.summary"""


def _send(lines: Sequence[bytes]) -> Statement:
    return _SEND_LINES, [b"\n".join(map(to_jsonb, lines))]


def _send_others(lines: Sequence[bytes], others: OtherValues) -> Statement:
    """A row that is new gets an empty line, and so the columns' defaults."""
    held = (others.get(_identity(line)) if others else None for line in lines)
    return _SEND_OTHERS, [b"\n".join(values.popleft() if values else b"" for values in held)]


def _identity(line: bytes) -> str:
    entry = decode(line)
    return uuid_of(entry) or canonical_json(entry)
