"""Listing and reading a table, in statements that each touch a bounded number of rows.

A stream's version is its row count, its last position and the sum of the transactions that wrote
its rows, so it changes with any insert, update or delete, and needs no entry to be read.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from fleetui.stores.backend import ABSENT, Key, ListingPage, Stamp, StreamPage
from fleetui.stores.entries import encode
from fleetui.stores.feeds import pack, unpack
from fleetui.stores.jsonb import from_jsonb
from fleetui.stores.postgres_link import Rows, Statement, bind
from fleetui.stores.postgres_table import LOWEST, PostgresTable, cast

ROWS = 5_000
"""The most that one statement looks at."""
_KEYS_AT_ONCE = 500
_ANY_ID = "00000000-0000-0000-0000-000000000000"
_ENTRIES_AT_ONCE = 1_000
_STORED_BYTES = 256 << 10
_COMPRESSION = 32
"""How many times larger an entry may be than it is stored, until some have been read."""


class RowTally(NamedTuple):
    """Some rows of one stream, added up."""

    rows: int = 0
    last: int = LOWEST
    writers: int = 0
    milliseconds: int = 0

    @classmethod
    def of(cls, version: str) -> "RowTally":
        return cls(*map(int, version.split(":"))) if version else cls()

    @property
    def version(self) -> str:
        return f"{self.rows}:{self.last}:{self.writers}" if self.rows else ABSENT

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.version, self.milliseconds / 1000 or None)

    def plus(self, other: "RowTally") -> "RowTally":
        return RowTally(
            self.rows + other.rows,
            max(self.last, other.last),
            self.writers + other.writers,
            max(self.milliseconds, other.milliseconds),
        )


class TableReader:
    """The reads of one table."""

    def __init__(self, table: PostgresTable, run: Callable[[Statement], Rows]) -> None:
        self._table, self._run = table, run
        self._select = f"SELECT {table.fields} FROM {table.name} t"

    def list_page(self, cursor: str, project: str | None = None) -> ListingPage:
        """Of all projects, or of one."""
        table, after = self._table, unpack(cursor, Key)
        if project is not None and not table.can_hold(Key(project, _ANY_ID)):
            return ListingPage({}, None)
        values = {
            "project": after.project if after else project,
            "session": after and after.session,
        }
        where, order = "TRUE", table.key_order
        if project is not None:
            where, order = table.of_project(), (table.session,)
        columns = ", ".join(map(str, order))
        if after:
            parts = (cast("@session" if at is table.session else "@project", at) for at in order)
            where += f" AND ({columns}) > ({', '.join(parts)})"
        tallies, last = self._add_up(f"{self._select} WHERE {where} ORDER BY {columns}", **values)
        stamps = {key: tally.stamp for key, tally in tallies.items()}
        if last is None:
            return ListingPage(stamps, None)
        return ListingPage(stamps | self.stamps([last]), pack(last))

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        table = self._table
        rows = f"""SELECT found.* FROM json_array_elements(@keys::json->'keys') pair, LATERAL (
            {self._select} WHERE {table.of_session("pair->>0", "pair->>1")} LIMIT {ROWS}) found"""
        keys = [key for key in {Key(*key[:2]) for key in sessions} if table.can_hold(key)]
        tallies: dict[Key, RowTally] = {}
        start = 0
        while some := keys[start : start + _KEYS_AT_ONCE]:
            found, last = self._add_up(rows, keys=encode({"keys": some}))
            tallies |= found
            done = len(some) if last is None else some.index(Key(*last[:2]))
            if not done:
                tallies |= self._long_session(some[0])
            start += done or 1
        return {key: tally.stamp for key, tally in tallies.items()}

    def _long_session(self, main: Key) -> dict[Key, RowTally]:
        table = self._table
        tallies: dict[Key, RowTally] = {}
        if (tally := self.tally(main)).rows:
            tallies[main] = tally
        if table.subpath is None:
            return tallies
        rows = f"""{self._select} WHERE {table.of_session()}
            AND ({table.subpath}, {table.position}) > (@subpath::text, @after::bigint)
            ORDER BY {table.subpath}, {table.position}"""
        parts: dict[Key, RowTally] = {}
        subpath, after = "", -LOWEST - 1
        while True:
            place = Key(main.project, main.session, subpath)
            found, last = self._add_up(rows, **place._asdict(), after=after)
            parts |= {key: parts.get(key, RowTally()).plus(tally) for key, tally in found.items()}
            if last is None:
                return parts | tallies
            subpath, after = last.subpath or table.main or "", found[last].last

    def tally(self, key: Key, up_to: int = -LOWEST - 1) -> RowTally:
        """A stream, as far as a position."""
        table, total = self._table, RowTally()
        rows = f"""{self._select} WHERE {table.of_stream(key)}
            AND {table.position} > @after::bigint AND {table.position} <= @up_to::bigint
            {table.in_order()}"""
        while True:
            found, last = self._add_up(rows, **key._asdict(), after=total.last, up_to=up_to)
            total = total.plus(found.get(key, RowTally()))
            if last is None:
                return total

    def _add_up(
        self, rows: str, **values: str | bytes | int | None
    ) -> tuple[dict[Key, RowTally], Key | None]:
        """The first `ROWS` of some rows by stream, and if that cut them short, the last stream."""
        query = f"""SELECT project, session, subpath, count(*), max(position), sum(writer),
                coalesce(max(time), 0), max(place)
            FROM (SELECT *, row_number() OVER () AS place FROM ({rows} LIMIT {ROWS}) first) placed
            GROUP BY 1, 2, 3"""
        tallies, last = {}, None
        for row in self._run(bind(query, **values)):
            tallies[key := key_in(row)] = RowTally(*map(int, row[3:7]))
            if int(row[7]) == ROWS:
                last = key
        return tallies, last

    def projects(self, session: str) -> Iterator[str]:
        """Those that may hold a session. It steps through the index from each to the next."""
        table = self._table
        if table.project is None:
            yield table.only_project
            return
        select = f"SELECT {table.project} FROM {table.name} t"
        if table.key_order[0] is table.session:
            if table.can_hold(Key(_ANY_ID, session)):
                query = f"{select} WHERE {table.session} = {cast('@session', table.session)}"
                rows = self._run(bind(f"{query} LIMIT {ROWS}", session=session))
                yield from {name.decode() for (name,) in rows}
            return
        first, after = f"ORDER BY {table.project} LIMIT 1", None
        while True:
            past = "" if after is None else f"WHERE {table.project} > {cast('@at', table.project)}"
            query = f"""WITH RECURSIVE found (name) AS (({select} {past} {first}) UNION ALL
                SELECT ({select} WHERE {table.project} > found.name {first})
                FROM found WHERE found.name IS NOT NULL)
                SELECT name FROM found WHERE name IS NOT NULL LIMIT {_KEYS_AT_ONCE}"""
            names = [name.decode() for (name,) in self._run(bind(query, at=after))]
            yield from names
            if len(names) < _KEYS_AT_ONCE:
                return
            after = names[-1]

    def read_page(self, key: Key, after: str, limit: int) -> StreamPage | None:
        """None if the rows up to `after` are no longer as they were.

        That is checked once, at the end of the stream, so that each page costs only its own rows.
        """
        table, tally = self._table, RowTally.of(after)
        query = f"""SELECT position, writer, entry, found, size
            FROM {table.next_rows(key)} ORDER BY position"""
        entries: list[bytes] = []
        count, more, statements = _ENTRIES_AT_ONCE, True, 0
        compression: float = _COMPRESSION
        while more and limit > 0:
            size = min(int(limit / compression) + 1, _STORED_BYTES)
            rows = self._run(bind(query, **key._asdict(), after=tally.last, rows=count, size=size))
            more = bool(rows) and (len(rows) == count or len(rows) < int(rows[0][3]))
            if rows:
                writers = sum(int(row[1]) for row in rows)
                tally = tally.plus(RowTally(len(rows), int(rows[-1][0]), writers))
                entries += (from_jsonb(row[2]) for row in rows)
                limit -= (length := sum(len(row[2]) for row in rows))
                compression = max(1, length / sum(int(row[4]) for row in rows))
            count, statements = min(2 * len(rows) + 8, _ENTRIES_AT_ONCE), statements + 1
        is_checked = not more and (after or statements > 1)
        if is_checked and self.tally(key, tally.last).version != tally.version:
            return None
        return StreamPage(entries, tally.version, bool(after), more)


def key_in(row: tuple[bytes, ...]) -> Key:
    return Key(row[0].decode(), row[1].decode(), row[2].decode())
