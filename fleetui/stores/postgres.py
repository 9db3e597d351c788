"""Postgres, in the table of either SDK's example adapter."""

from collections.abc import Callable, Collection, Mapping, Sequence

from fleetui.stores import postgres_table, refusals
from fleetui.stores.address import take_options
from fleetui.stores.backend import ABSENT, Doubt, Key, Stamp, StreamPage
from fleetui.stores.entries import encode
from fleetui.stores.jsonb import from_jsonb, to_jsonb
from fleetui.stores.places import Discovery, PlaceMemory, choices
from fleetui.stores.postgres_link import Link, Rejected, Rows, Statement
from fleetui.stores.postgres_table import PYTHON_TABLE, PostgresTable, option
from fleetui.stores.store import Store, changed, current

_NO_SUCH_TABLE = "42P01"
_SEND_LINES_AND_LOCK = """SELECT set_config('fleetui.lines', $1, true) IS NULL,
    set_config('lock_timeout', '1500ms', true),
    pg_advisory_xact_lock(hashtext($2), hashtext($3))"""
"""Sends the lines before it locks the session, so a client that hangs in mid-send holds no lock."""
_LOCK_TABLE = "DO $$BEGIN LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE; END$$"
"""A bare LOCK is refused in a transaction that no BEGIN opened."""


def from_url(url: str, memory: PlaceMemory | None) -> "PostgresStore":
    name = take_options(url, "table")[1].get("table")
    name = None if name is None else postgres_table.checked_name(name)
    return PostgresStore(Link(url), name, memory)


class PostgresStore(Store):
    """A store in one Postgres table, with a row for each entry."""

    def __init__(self, link: Link, name: str | None, memory: PlaceMemory | None) -> None:
        """With no `memory` this is a service's own store, which needs no sign of where to write."""
        super().__init__("postgres", link.location + (option(name) if name else ""))
        self._link = link
        self._name = name
        self._is_watcher = memory is not None
        self._discovery = Discovery(memory or PlaceMemory(), self.identity, option)
        self._table: PostgresTable | None = None
        self._is_table_made = False
        self._last_listing: tuple[Rows, dict[Key, Stamp]] = [], {}
        """The server's transaction snapshot at the last `list_all`, and what that returned."""

    @property
    def rivals(self) -> Sequence[str]:
        return self._discovery.rivals

    def doubt(self) -> Doubt | None:
        if self._name:
            return None
        candidates = self._candidates()
        options = choices([option(PYTHON_TABLE), option(postgres_table.TYPESCRIPT_TABLE)])
        fix = f"add the service's table to its URL: one of {options}"
        if self.rivals:
            return Doubt("rivals", fix)
        if self._discovery.place is None:
            # fleetui remembers a table before it makes one, so this one is the service's.
            return None if len(candidates) == 1 else Doubt("unseen", fix)
        return Doubt("default", fix) if candidates == [PYTHON_TABLE] else None

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        """The table is not read again until some transaction on the server has ended."""
        moment = self._link.query("SELECT txid_current_snapshot(), pg_postmaster_start_time()")
        if moment != self._last_listing[0]:
            if not self._last_listing[1]:
                self._forget_table()  # The other example's table may be the one in use by now.
            elif not self._name:
                self._candidates()  # It may have become a rival.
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
            table = self._table = postgres_table.make(self._link, self._name_to_write())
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
        if (table := self._table) is None:
            names = [self._name] if self._name else self._candidates()
            table = postgres_table.find(self._link, names[0]) if names else None
            # Of two empty tables, either may be the first to get a row.
            self._table = table if len(names) == 1 else None
        return table

    def _candidates(self) -> list[str]:
        """The table that is in use or, while none ever was, those that exist."""
        existing, in_use = postgres_table.examples(self._link)
        place = self._discovery.choose(in_use)
        return [place] if place else existing

    def _name_to_write(self) -> str:
        if self._name:
            return self._name
        names = self._candidates() or [PYTHON_TABLE]
        return self._discovery.settle(names if self._is_watcher else names[:1])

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
