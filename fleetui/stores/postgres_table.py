"""A table with a row for each entry, and the pieces of SQL that suit its columns.

In all of them the table is `t`, and a key's parts are `@project`, `@session` and `@subpath`.
"""

import re

from msgspec import Struct

from fleetui.stores.backend import Key
from fleetui.stores.postgres_link import Statement

LOWEST = -(2**63)
"""Below every position."""
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


class TableColumn(Struct, frozen=True):
    """A column, as the catalogue describes it."""

    name: str
    type: str
    is_nullable: bool = False
    has_default: bool = False
    sequence: str = ""

    @property
    def quoted(self) -> str:
        return f'"{self.name}"'

    def __str__(self) -> str:
        return f"t.{self.quoted}"


class PostgresTable(Struct, frozen=True, kw_only=True):
    """Which column holds what. A table may do without those that can be None."""

    name: str
    project: TableColumn | None
    session: TableColumn
    subpath: TableColumn | None
    position: TableColumn
    entry: TableColumn
    time: TableColumn | None
    uuid: TableColumn | None
    only_project: str
    """Without a column for it, the project of every row."""
    main: str | None
    """The subpath of a main transcript; None for NULL."""
    time_unit: int
    """The milliseconds in one unit of a time that is a number."""
    first_position: int
    """Where no sequence gives positions, that of a stream's first entry."""
    other_columns: tuple[TableColumn, ...]
    """The team's own. A rewrite carries their values over to the rows that it keeps."""
    key_order: tuple[TableColumn, ...]
    """Project and session, in the order in which an index has them."""
    key_index: tuple[str, ...]
    """The columns of the best index that starts with those; none if there is no such index."""
    has_position_index: bool
    """One sequence numbers all the rows, and an index starts with that number."""
    is_example: bool
    summarised: bool
    """Whether `<name>_summaries` is there for this role to use."""

    def can_hold(self, key: Key) -> bool:
        parts = (self.project, key.project), (self.session, key.session)
        return (
            all(_UUID(part) for column, part in parts if column and column.type == "uuid")
            and (self.project is not None or key.project == self.only_project)
            and (self.subpath is not None or not key.subpath)
        )

    @property
    def planning(self) -> Statement:
        """Goes before other statements, so that they follow the index and stop at their limit.

        Left to its estimates, the planner may sort a whole session to find its first rows.
        """
        options = ["jit", "enable_bitmapscan"]
        options += ["enable_seqscan"] if self.key_index else []
        options += ["enable_sort"] if self.position.name in self.key_index else []
        return "SELECT " + ", ".join(f"set_config('{name}', 'off', true)" for name in options), ()

    @property
    def key_fields(self) -> str:
        project = f"{self.project}::text" if self.project else f"'{self.only_project}'::text"
        subpath = f"CASE WHEN {self.is_main} THEN '' ELSE {self.subpath or 'NULL'}::text END"
        return f"{project} AS project, {self.session}::text AS session, {subpath} AS subpath"

    @property
    def fields(self) -> str:
        """All that is known of a row without its entry. `writer` is the transaction."""
        return f"""{self.key_fields}, {self.position}::bigint AS position,
            t.xmin::text::bigint AS writer, {self.milliseconds} AS time"""

    @property
    def milliseconds(self) -> str:
        if self.time is None:
            return "NULL::bigint"
        if self.time.type.startswith("timestamp"):
            return f"floor(extract(epoch FROM {self.time}::timestamptz) * 1000)::bigint"
        return f"({self.time}::float8 * {self.time_unit})::bigint"

    @property
    def is_main(self) -> str:
        if self.subpath is None:
            return "TRUE"
        return f"{self.subpath} IS NULL" if self.main is None else f"{self.subpath} = '{self.main}'"

    def of_project(self, project: str = "@project") -> str:
        return f"{self.project} = {cast(project, self.project)}" if self.project else "TRUE"

    def of_session(self, project: str = "@project", session: str = "@session") -> str:
        return f"{self.of_project(project)} AND {self.session} = {cast(session, self.session)}"

    def of_stream(self, key: Key) -> str:
        subpath = f"{self.subpath} = @subpath::text" if key.subpath else self.is_main
        return f"{self.of_session()} AND {subpath}"

    def in_order(self, direction: str = "ASC") -> str:
        """For one stream. An index that has the subpath gives no order of NULLs without it."""
        has_subpath = self.subpath and self.subpath.name in self.key_index
        columns = (self.subpath, self.position) if has_subpath else (self.position,)
        return "ORDER BY " + ", ".join(f"{column} {direction}" for column in columns)

    def end_of(self, key: Key, direction: str) -> str:
        """A stream's first position, or with DESC its last."""
        return f"""(SELECT {self.position} FROM {self.name} t
            WHERE {self.of_stream(key)} {self.in_order(direction)} LIMIT 1)"""

    def next_rows(self, key: Key) -> str:
        """Up to `@rows` rows of a stream after `@after`, and about `@size` bytes as stored.

        No entry is unpacked to learn its size. `found` counts the rows before the cut by size.
        """
        return f"""(SELECT * FROM (
            SELECT *, count(*) OVER () AS found,
                sum(size) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) - size AS before
            FROM (
                SELECT {self.position} AS position, t.xmin AS writer, {self.entry} AS entry,
                    t.ctid AS address, pg_column_size({self.entry}) AS size
                FROM {self.name} t WHERE {self.of_stream(key)} AND {self.position} > @after::bigint
                {self.in_order()} LIMIT @rows::int) counted) sized
            WHERE before < @size::int) page"""

    @property
    def other_values(self) -> str:
        """A row's other columns, as one line of JSON."""
        pairs = ", ".join(f"'{column.name}', {column}" for column in self.other_columns)
        return f"jsonb_build_object({pairs})"

    def insert(
        self, key: Key, position: str | None, milliseconds: str, *, with_others: bool = False
    ) -> str:
        """Adds the lines in the setting `fleetui.lines`, each of which has its `place`, from 1.

        `fleetui.others` may have a line of `other_values` for each, which is then its `others`.
        """
        main = "NULL" if self.main is None else f"'{self.main}'"
        is_a_date = self.time and self.time.type.startswith("timestamp")
        values = {
            self.project: self.project and cast("@project", self.project),
            self.session: cast("@session", self.session),
            self.subpath: "@subpath::text" if key.subpath else main,
            self.position: position,
            self.entry: f"line::{self.entry.type}",
            self.uuid: self.uuid and cast("line::json->>'uuid'", self.uuid),
            self.time: f"to_timestamp(({milliseconds} + 0.5) / 1000)"
            if is_a_date
            else f"{milliseconds} / {self.time_unit}.0",
        }
        for column in self.other_columns if with_others else ():
            values[column] = (
                f"(jsonb_populate_record(NULL::{self.name}, others::jsonb)).{column.quoted}"
            )
        given = {column.quoted: value for column, value in values.items() if column and value}
        return f"""INSERT INTO {self.name} AS t ({", ".join(given)}) OVERRIDING SYSTEM VALUE
            SELECT {", ".join(given.values())}
            FROM unnest(string_to_array(current_setting('fleetui.lines'), chr(10)),
                    string_to_array(current_setting('fleetui.others', true), chr(10), ''))
                WITH ORDINALITY batch (line, others, place)"""


def cast(text: str, column: TableColumn) -> str:
    """A piece of text as a value that the column's index can look up.

    The subquery hides it from the planner, which would look for a long session in the whole table.
    """
    return f"(SELECT ({text})::text{'::uuid' if column.type == 'uuid' else ''})"
