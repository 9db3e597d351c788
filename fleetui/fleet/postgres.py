"""A fleet's state in Postgres: one table of records, and one row that orders the writes."""

from base64 import b64decode
from collections.abc import Collection, Sequence
from typing import cast

import msgspec

from fleetui.fleet.server import FleetDown, Put, Record, RecordPage, Topic
from fleetui.stores.backend import StoreError
from fleetui.stores.postgres_link import Link, Rejected, Rows

_NO_TABLE = "42P01"
_CREATE = (
    "SELECT pg_advisory_xact_lock(hashtext('fleetui_fleet'))",
    """CREATE TABLE IF NOT EXISTS fleetui_fleet (
        topic text COLLATE "C", key text COLLATE "C", value bytea NOT NULL,
        revision bigint NOT NULL, at float8 NOT NULL, PRIMARY KEY (topic, key))""",
    "CREATE INDEX IF NOT EXISTS fleetui_fleet_order ON fleetui_fleet (topic, revision)",
    "CREATE TABLE IF NOT EXISTS fleetui_fleet_head (one bool PRIMARY KEY, revision bigint)",
)
_NOW = "extract(epoch FROM clock_timestamp())::float8"
_COLUMNS = "topic, key, encode(value, 'base64'), revision, at"
_HEAD = f"SELECT '', '', '', coalesce(max(revision), 0), {_NOW} FROM fleetui_fleet_head"
# Not a JSON array here: Postgres would guess 100 rows in it, and spend time on JIT compilation.
_CHANGES = f"""{_HEAD} UNION ALL
    SELECT found.* FROM unnest($1::text[]) AS asked (name), LATERAL (
        SELECT {_COLUMNS} FROM fleetui_fleet WHERE topic = name AND revision > $2::bigint
        ORDER BY revision DESC LIMIT $3::bigint) AS found"""
_FIND = f"""{_HEAD} UNION ALL
    SELECT found.* FROM json_array_elements($1::json) AS asked (pair), LATERAL (
        SELECT {_COLUMNS} FROM fleetui_fleet
        WHERE topic = pair->>0 AND key >= pair->>1 AND key < (pair->>1) || chr(127)
        ORDER BY key) AS found"""
_UPSERT = """ON CONFLICT (topic, key) DO UPDATE
    SET value = excluded.value, revision = excluded.revision, at = excluded.at"""
# The head row's lock makes revisions commit in order, so a reader skips none. It is all one
# statement so that a host whose link fails half-way cannot be left holding that lock.
_WRITE = f"""WITH
    head AS (
        INSERT INTO fleetui_fleet_head AS old VALUES (true, {_NOW} * 1e6) ON CONFLICT (one)
        DO UPDATE SET revision = greatest(old.revision + 1, excluded.revision)
        RETURNING revision, {_NOW} AS at),
    puts AS (
        SELECT put->>0 AS topic, put->>1 AS key, decode(put->>2, 'base64') AS value,
            position = 1 AND $2::bigint IS NOT NULL AS is_guard
        FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY AS given (put, position)),
    guard AS (
        INSERT INTO fleetui_fleet AS old SELECT topic, key, value, revision, at FROM puts, head
        WHERE is_guard AND ($2 = 0 OR EXISTS (
            SELECT FROM fleetui_fleet WHERE topic = puts.topic AND key = puts.key))
        {_UPSERT} WHERE old.revision = $2 RETURNING 1),
    allowed AS (SELECT * FROM head WHERE $2 IS NULL OR EXISTS (SELECT FROM guard)),
    written AS (
        INSERT INTO fleetui_fleet SELECT topic, key, value, revision, at FROM puts, allowed
        WHERE value IS NOT NULL AND NOT is_guard {_UPSERT}),
    erased AS (  -- By ctid, so that no plan can scan the table for each heartbeat.
        DELETE FROM fleetui_fleet WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM fleetui_fleet WHERE topic = puts.topic AND key = puts.key)
            FROM puts, allowed WHERE puts.value IS NULL)))
    SELECT '', '', '', revision, at FROM allowed"""


class PostgresServer:
    """A `FleetServer` on Postgres."""

    label = "postgres"

    def __init__(self, url: str) -> None:
        self._link = Link(url)

    def changes(
        self, topics: Collection[Topic], after: int = 0, last: int | None = None
    ) -> RecordPage:
        return self._read(_CHANGES, f"{{{','.join(topics)}}}".encode(), after, last)

    def find(self, prefixes: Collection[tuple[Topic, str]]) -> RecordPage:
        return self._read(_FIND, msgspec.json.encode(list(prefixes)))

    def write(self, puts: Sequence[Put], expect: int | None = None) -> RecordPage | None:
        latest = msgspec.json.encode(list({put[:2]: put for put in puts}.values()))
        if (rows := self._query(_WRITE, latest, expect)) is None:
            try:
                self._link.run(*((statement, ()) for statement in _CREATE))
                rows = self._link.query(_WRITE, latest, expect)
            except StoreError as error:
                raise FleetDown(self.label, error) from error
        return _page(rows) if rows else None

    def close(self) -> None:
        self._link.close()

    def _read(self, sql: str, *values: bytes | int | None) -> RecordPage:
        rows = self._query(sql, *values) or self._query(f"SELECT '', '', '', 0, {_NOW}")
        return _page(rows or [])

    def _query(self, sql: str, *values: bytes | int | None) -> Rows | None:
        """None until the first write has made the tables."""
        try:
            return self._link.query(sql, *values)
        except StoreError as error:
            if isinstance(error, Rejected) and error.sqlstate == _NO_TABLE:
                return None
            raise FleetDown(self.label, error) from error


def _page(rows: Rows) -> RecordPage:
    head = next(row for row in rows if not row[0])
    records = [
        Record(
            cast(Topic, topic.decode()), key.decode(), b64decode(value), int(revision), float(at)
        )
        for topic, key, value, revision, at in rows
        if topic
    ]
    records.sort(key=lambda record: record.revision)
    return RecordPage(float(head[4]), int(head[3]), records)
