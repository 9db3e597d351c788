"""Postgres, in the table of either SDK's example adapter."""

from collections.abc import Callable, Collection, Mapping

from fleetui.stores import postgres_table, refusals
from fleetui.stores.address import take_options
from fleetui.stores.backend import ABSENT, Key, Stamp, StreamPage
from fleetui.stores.entries import encode
from fleetui.stores.jsonb import from_jsonb, to_jsonb
from fleetui.stores.postgres_link import Link, Rejected, Rows, Statement
from fleetui.stores.postgres_table import PostgresTable
from fleetui.stores.store import Store, changed, current

_NO_SUCH_TABLE = "42P01"
_SEND_LINES_AND_LOCK = """SELECT set_config('fleetui.lines', $1, true) IS NULL,
    set_config('lock_timeout', '1500ms', true),
    pg_advisory_xact_lock(hashtext($2), hashtext($3))"""
"""Sends the lines before it locks the session, so a client that hangs in mid-send holds no lock."""
_LOCK_TABLE = "DO $$BEGIN LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE; END$$"
"""A bare LOCK is refused in a transaction that no BEGIN opened."""


def from_url(url: str, discover: bool) -> "PostgresStore":
    name = take_options(url, "table")[1].get("table")
    return PostgresStore(Link(url), None if name is None else postgres_table.checked_name(name))


class PostgresStore(Store):
    """A store in one Postgres table, with a row for each entry."""

    def __init__(self, link: Link, name: str | None) -> None:
        super().__init__("postgres", link.location + (f"?table={name}" if name else ""))
        self._link = link
        self._name = name
        self._table: PostgresTable | None = None
        self._is_table_made = False
        self._last_listing: tuple[Rows, dict[Key, Stamp]] = [], {}
        """The server's transaction snapshot at the last `list_all`, and what that returned."""

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        """The table is not read again until some transaction on the server has ended."""
        moment = self._link.query("SELECT txid_current_snapshot(), pg_postmaster_start_time()")
        if moment != self._last_listing[0]:
            if not self._last_listing[1]:
                self._forget_table()  # The other example's table may be the one in use by now.
            self._last_listing = moment, self._stamps(lambda table: "TRUE")
        return dict(self._last_listing[1])

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        wanted = "SELECT pair->>0, pair->>1 FROM json_array_elements($1::json->'keys') pair"
        return self._stamps(
            lambda table: f"(project_key, session_id) IN ({wanted})", encode({"keys": [*sessions]})
        )

    def sessions(self, project: str) -> dict[Key, Stamp]:
        return self._stamps(lambda table: f"project_key = $1 AND {table.main}", project)

    def _stamps(
        self, where: Callable[[PostgresTable], str], *values: str | bytes
    ) -> dict[Key, Stamp]:
        rows = self._select(lambda table: table.stamps(where(table)), *values)
        return {
            Key(project.decode(), session.decode(), subpath.decode()): Stamp(
                version.decode(), int(mtime) / 1000
            )
            for project, session, subpath, version, mtime in rows
        }

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        if not (self._table and self._table.summarised):
            return {}
        query = "SELECT session_id, version, summary FROM {}_summaries WHERE project_key = $1"
        rows = self._select(lambda table: query.format(table.name), project)
        return current(
            project, stamps, ((session.decode(), at.decode(), text) for session, at, text in rows)
        )

    def read(self, key: Key, after: str = ABSENT) -> StreamPage:
        if after:
            page = self._read(key, after)
            now = self._select(
                lambda table: f"SELECT {table.version} FROM {table.stream(key)}", *key
            )
            if now == [(page.version.encode(),)]:
                return page
        return self._read(key, ABSENT)

    def _read(self, key: Key, after: str) -> StreamPage:
        """The rows past a version, and what the version is now if the earlier rows are as then."""
        count, last, transactions = map(int, (after or "0:0:0").split(":"))
        query = "SELECT {0}, xmin, entry FROM {1} AND {0} > $4 ORDER BY subpath, {0}"
        rows = self._select(
            lambda table: query.format(table.position, table.stream(key)), *key, last
        )
        if not rows:
            return StreamPage([], after, continued=bool(after))
        transactions += sum(int(row[1]) for row in rows)
        version = f"{count + len(rows)}:{int(rows[-1][0])}:{transactions}"
        return StreamPage([from_jsonb(row[2]) for row in rows], version, continued=bool(after))

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, *, rewrite: bool
    ) -> str:
        if not (self._is_table_made and (table := self._table)):
            table = self._table = postgres_table.make(self._link, self._name)
            self._is_table_made = True
        statements: list[Statement] = [
            (_SEND_LINES_AND_LOCK, [b"\n".join(map(to_jsonb, lines)), *key[:2]])
        ]
        if rewrite:
            # The example adapters take no lock of their own. This one waits for their inserts,
            # which the check then sees, and makes later ones wait, so that they come after.
            statements.append((_LOCK_TABLE.format(table.name), ()))
        statements.append((table.write(key, rewrite=rewrite), [*key, version, summary]))
        if not (written := self._run(*statements)):
            raise changed(key)
        return written[0][0].decode()

    @refusals.writing()
    def delete(self, key: Key) -> None:
        self._forget_table()  # Someone else may have added the summaries' table.
        if (table := self._find_table()) is None:
            return
        session = "WHERE project_key = $1 AND session_id = $2"
        if key.subpath:
            removals: list[Statement] = [(f"DELETE FROM {table.stream(key)}", key)]
        else:
            names = [table.name, f"{table.name}_summaries"] if table.summarised else [table.name]
            removals = [(f"DELETE FROM {name} {session}", key[:2]) for name in names]
        self._run((_SEND_LINES_AND_LOCK, ["", *key[:2]]), *removals)

    def close(self) -> None:
        self._link.close()

    def _find_table(self) -> PostgresTable | None:
        table = self._table = self._table or postgres_table.find(self._link, self._name)
        return table

    def _forget_table(self) -> None:
        self._table, self._is_table_made = None, False

    def _select(self, query: Callable[[PostgresTable], str], *values: str | bytes | int) -> Rows:
        """No rows while there is no table."""
        return self._run((query(table), values)) if (table := self._find_table()) else []

    def _run(self, *statements: Statement) -> Rows:
        try:
            return self._link.run(*statements)[-1]
        except Rejected as error:
            if error.sqlstate == _NO_SUCH_TABLE:
                self._forget_table()
            raise
