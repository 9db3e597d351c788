"""The two tables that the SDKs' example adapters make, and the SQL for either.

A stream's version is its row count, its last position and the sum of the transactions that wrote
its rows, so it changes with any insert, update or delete, and needs no entry to be read.
"""

import re

from msgspec import Struct

from fleetui.stores.backend import Key, StoreError
from fleetui.stores.postgres_link import Link, Rejected

PYTHON_TABLE, TYPESCRIPT_TABLE = "claude_session_store", "claude_session_entries"
_NAME = r"([a-z_]\w{0,62}\.)?[a-z_]\w{0,52}"
_FORBIDDEN = "42501"
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_COLUMNS = """SELECT attname FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped"""
_LOCK_CREATION = "SELECT pg_advisory_xact_lock(hashtext('fleetui tables'))", ()
_CREATE_PYTHON = """CREATE TABLE IF NOT EXISTS {} (
    project_key text NOT NULL, session_id text NOT NULL, subpath text NOT NULL DEFAULT '',
    seq bigserial, entry jsonb NOT NULL, mtime bigint NOT NULL,
    PRIMARY KEY (project_key, session_id, subpath, seq))"""
_CREATE_TYPESCRIPT = """CREATE TABLE IF NOT EXISTS {} (
    id bigserial PRIMARY KEY, project_key text NOT NULL, session_id text NOT NULL, subpath text,
    entry jsonb NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (project_key, session_id, subpath, id))"""
_CREATE_SUMMARIES = """CREATE TABLE IF NOT EXISTS {}_summaries (
    project_key text, session_id text, version text NOT NULL, summary text NOT NULL,
    PRIMARY KEY (project_key, session_id))"""
_MAY_SUMMARISE = """SELECT bool_and(has_table_privilege(to_regclass($1), privilege))
    FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege"""


class PostgresTable(Struct, frozen=True):
    """The table that holds the entries, and the SQL that suits its columns."""

    name: str
    typescript: bool
    summarised: bool
    """Whether `<name>_summaries` is there for this role to use."""

    @property
    def position(self) -> str:
        return "id" if self.typescript else "seq"

    @property
    def version(self) -> str:
        return f"count(*) || ':' || max({self.position}) || ':' || sum(xmin::text::bigint)"

    @property
    def main(self) -> str:
        return "subpath IS NULL" if self.typescript else "subpath = ''"

    def stream(self, key: Key) -> str:
        """The rows of the key whose parts are $1, $2 and $3, in a form that can use the index."""
        subpath = "subpath = $3" if key.subpath else f"{self.main} AND $3 = ''"
        return f"{self.name} WHERE project_key = $1 AND session_id = $2 AND {subpath}"

    def stamps(self, where: str) -> str:
        mtime = "extract(epoch FROM max(created_at)) * 1000" if self.typescript else "max(mtime)"
        return f"""SELECT project_key, session_id, subpath, {self.version}, floor({mtime})
            FROM {self.name} WHERE {where} GROUP BY 1, 2, 3"""

    def last(self, key: Key) -> str:
        order = f"ORDER BY subpath DESC, {self.position} DESC"
        return f"SELECT {self.position} FROM {self.stream(key)} {order} LIMIT 1"

    def write(self, key: Key, *, rewrite: bool) -> str:
        """Write the lines in the setting `fleetui.lines` if the stream is at version $4.

        It saves the summary $5, and gives the new version; or no row, if it wrote nothing.
        """
        clock, now = ("created_at", "now()") if self.typescript else ("mtime", _NOW)
        subpath = "nullif($3, '')" if self.typescript else "$3"
        if rewrite:
            unchanged = f"coalesce((SELECT {self.version} FROM {self.stream(key)}), '') = $4"
            removal = f"removed AS (DELETE FROM {self.stream(key)} AND (TABLE unchanged)),"
            now, earlier = f"coalesce((SELECT max({clock}) FROM {self.stream(key)}), {now})", "''"
        else:
            unchanged = f"coalesce(({self.last(key)})::text, '') = split_part($4, ':', 2)"
            removal, earlier = "", "$4"
        rows, transactions = (
            f"('0' || split_part({earlier}, ':', {at}))::numeric" for at in (1, 3)
        )
        saving = f""", saved AS (
            INSERT INTO {self.name}_summaries SELECT $1, $2, version, $5 FROM written
            ON CONFLICT (project_key, session_id)
            DO UPDATE SET version = excluded.version, summary = excluded.summary)"""
        return f"""WITH unchanged AS (SELECT {unchanged}), {removal}
            added AS (
                INSERT INTO {self.name} (project_key, session_id, subpath, entry, {clock})
                SELECT $1, $2, {subpath}, line::jsonb, {now}
                FROM unnest(string_to_array(current_setting('fleetui.lines'), chr(10)))
                    WITH ORDINALITY batch (line, place)
                WHERE (TABLE unchanged) ORDER BY place RETURNING {self.position} AS position),
            written AS (
                SELECT {rows} + count(*) || ':' || max(position) || ':' ||
                    {transactions} + count(*) * (txid_current() % 4294967296) AS version
                FROM added HAVING count(*) > 0)
            {saving if self.summarised and not key.subpath else ""}
            SELECT version FROM written WHERE $5::text IS NOT NULL"""


def checked_name(name: str) -> str:
    """Lower case, as Postgres reads the unquoted name that the example adapters give it."""
    if not re.fullmatch(_NAME, name.lower(), re.ASCII):
        raise ValueError("?table= takes name or schema.name: at most 53 letters, digits and _")
    return name.lower()


def option(name: str) -> str:
    return f"?table={name}"


def examples(link: Link) -> tuple[list[str], list[str]]:
    """Those of the examples' tables that exist, and those that hold sessions."""
    names = [name for name in (PYTHON_TABLE, TYPESCRIPT_TABLE) if link.query(_COLUMNS, name)]
    return names, [name for name in names if link.query(f"SELECT 1 FROM {name} LIMIT 1")]


def find(link: Link, name: str) -> PostgresTable | None:
    rows, [(summarised,)] = link.run((_COLUMNS, [name]), (_MAY_SUMMARISE, [f"{name}_summaries"]))
    if not rows:
        return None
    columns = {column.decode() for (column,) in rows}
    for typescript, own in ((False, {"seq", "mtime"}), (True, {"id", "created_at"})):
        if columns >= own | {"project_key", "session_id", "subpath", "entry"}:
            return PostgresTable(name, typescript, summarised == b"t")
    raise StoreError(f"table {name} has the columns of neither example adapter; check ?table=")


def make(link: Link, name: str) -> PostgresTable:
    """The table, made if need be. A role that may not make tables does without saved summaries."""
    if (table := find(link, name)) is None:
        create = _CREATE_TYPESCRIPT if name.endswith(TYPESCRIPT_TABLE) else _CREATE_PYTHON
        link.run(_LOCK_CREATION, (create.format(name), ()))
    elif table.summarised:
        return table
    try:
        link.run(_LOCK_CREATION, (_CREATE_SUMMARIES.format(name), ()))
    except Rejected as error:
        if error.sqlstate != _FORBIDDEN:
            raise
    if (table := find(link, name)) is None:
        raise StoreError(f"table {name} was dropped as soon as it was made")
    return table
