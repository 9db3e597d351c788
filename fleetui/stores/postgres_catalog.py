"""Learning a table's layout from the server's catalogue and the URL, and making an example's."""

import re
from collections.abc import Mapping

from msgspec import Struct

from fleetui.stores.backend import StoreError
from fleetui.stores.postgres_link import Link, Rejected
from fleetui.stores.postgres_table import PostgresTable, TableColumn

PYTHON_TABLE, TYPESCRIPT_TABLE = "claude_session_store", "claude_session_entries"
_NAME = r'([a-z_]\w{0,62}\.|"\w{1,63}"\.)?([a-z_]\w{0,52}|"\w{1,53}")'
_TEXT, _INTEGER = ("text", "varchar"), ("int8", "int4")
_ROLES = {
    "project": ((*_TEXT, "uuid"), "projectkey project"),
    "session": ((*_TEXT, "uuid"), "sessionid session"),
    "subpath": (_TEXT, "subpath subkey"),
    "position": (_INTEGER, "seq sequence position ordinal idx id"),
    "entry": (("jsonb", "json", *_TEXT), "entry entryjson data payload"),
    "time": (
        (*_INTEGER, "float8", "numeric", "timestamptz", "timestamp"),
        "mtime mtimems createdat insertedat",
    ),
    "uuid": ((*_TEXT, "uuid"), "uuid entryuuid"),
}
"""The types that each role can have, and the names by which it is known, in order of preference."""
_OPTIONAL = {"time", "uuid"}
_MAY_BE_ABSENT = {"project", "subpath", *_OPTIONAL}
_EXAMPLES = (
    {"project_key", "session_id", "subpath", "entry", "seq", "mtime"},
    {"project_key", "session_id", "subpath", "entry", "id", "created_at"},
)
_FORBIDDEN = "42501"
_EXISTS = "SELECT 1 WHERE to_regclass($1) IS NOT NULL"
_KIND = "SELECT relkind FROM pg_class WHERE oid = to_regclass($1)"
_COLUMNS = """SELECT attname, typname, NOT attnotnull, atthasdef OR attidentity <> '',
        pg_get_serial_sequence(attrelid::regclass::text, attname)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum"""
_INDEXES = """SELECT array_to_string(ARRAY(SELECT pg_get_indexdef(indexrelid, place, true)
        FROM generate_series(1, indnkeyatts) place), ' ')
    FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = to_regclass($1) AND indisvalid AND indpred IS NULL
    AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')"""
_REFERRING = """SELECT conrelid::regclass::text FROM pg_constraint
    WHERE confrelid = to_regclass($1) AND contype = 'f' LIMIT 1"""
_MAY_SUMMARISE = """SELECT bool_and(has_table_privilege(to_regclass($1), privilege))
    FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege"""
_LOCK_CREATION = "SELECT pg_advisory_xact_lock(hashtext('fleetui tables'))", ()
_CREATE_PYTHON = """CREATE TABLE IF NOT EXISTS {} (
    project_key text NOT NULL, session_id text NOT NULL, subpath text NOT NULL DEFAULT '',
    seq bigserial, entry jsonb NOT NULL, mtime bigint NOT NULL,
    PRIMARY KEY (project_key, session_id, subpath, seq))"""
_CREATE_TYPESCRIPT = """CREATE TABLE IF NOT EXISTS {} (
    id bigserial PRIMARY KEY, project_key text NOT NULL, session_id text NOT NULL, subpath text,
    entry jsonb NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (project_key, session_id, subpath, id))"""
_CREATE_SUMMARIES = """CREATE TABLE IF NOT EXISTS {} (
    project_key text, session_id text, version text NOT NULL, summary text NOT NULL,
    PRIMARY KEY (project_key, session_id))"""


class TableOptions(Struct, frozen=True):
    """What a URL says of its table."""

    name: str | None = None
    columns: Mapping[str, str] = {}
    """By role. An empty name says that there is no such column."""
    main: str | None = None
    project: str = ""

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> "TableOptions":
        """Raises `ValueError`. All of it goes into SQL, so only plain words pass."""
        name, main = options.get("table"), options.get("main")
        if name is not None:
            # Lower case, as Postgres reads the unquoted name that the example adapters give it.
            name = ".".join(part if '"' in part else part.lower() for part in name.split("."))
            if not re.fullmatch(_NAME, name, re.ASCII):
                raise ValueError("?table= takes name or schema.name: at most 53 letters, digits, _")
        elif options:
            raise ValueError(f"{next(iter(options))}= needs ?table= beside it")
        pairs = [pair.strip().partition(":") for pair in options.get("columns", "").split(",")]
        columns = {role: column.strip() for role, _, column in pairs if role}
        for role, column in columns.items():
            if role not in _ROLES or not re.fullmatch(r"\w*", column):
                raise ValueError(f"columns= takes ROLE:COLUMN,... for {', '.join(_ROLES)}")
            if not column and role not in _MAY_BE_ABSENT:
                raise ValueError(f"columns= needs a column for {role}")
        project = options.get("projects", "")
        if not re.fullmatch(r"[\w./-]*", project + (main or "")):
            raise ValueError("main= and projects= each take one name, of letters, digits and _./-")
        if (columns.get("project") == "") != bool(project):
            raise ValueError(
                "a table with no project column takes both columns=project: and projects=KEY, "
                "with the project key that its service uses"
            )
        return cls(name, columns, main, project)


def option(name: str) -> str:
    return f"?table={name}"


def summaries_of(name: str) -> str:
    return f'{name[:-1]}_summaries"' if name.endswith('"') else f"{name}_summaries"


def examples(link: Link) -> tuple[list[str], list[str]]:
    """Those of the examples' tables that exist, and those that hold sessions."""
    names = [name for name in (PYTHON_TABLE, TYPESCRIPT_TABLE) if link.query(_EXISTS, name)]
    first = "SELECT 1 FROM {} ORDER BY project_key LIMIT 1"
    return names, [name for name in names if link.query(first.format(name))]


def find(link: Link, name: str, layout: TableOptions) -> PostgresTable | None:
    """None if there is no such table. Raises `StoreError` rather than guess at a column."""
    kind, described, indexes, [(summarised,)] = link.run(
        *((query, [name]) for query in (_KIND, _COLUMNS, _INDEXES)),
        (_MAY_SUMMARISE, [summaries_of(name)]),
    )
    if not kind:
        if layout.columns:
            raise StoreError(f"there is no table {name}; check ?table=")
        return None
    if kind[0][0] not in (b"r", b"p"):
        raise StoreError(f"{name} is not a plain table; name the one under it, or use an adapter")
    columns = [
        TableColumn(
            column.decode(), kind.decode(), nullable == b"t", default == b"t", sequence.decode()
        )
        for column, kind, nullable, default, sequence in described
    ]
    roles = _assign(name, columns, layout)
    project, subpath, time = roles["project"], roles["subpath"], roles["time"]
    session, position, entry = roles["session"], roles["position"], roles["entry"]
    assert session and position and entry
    indexed = [tuple(names.decode().replace('"', "").split()) for (names,) in indexes]
    by_project = [
        names for names in indexed if project and names[:2] == (project.name, session.name)
    ]
    by_session = [names for names in indexed if names[0] == session.name]
    order = (session, project) if by_session and not by_project else (project, session)
    is_example = not layout.columns and {column.name for column in columns} in _EXAMPLES
    sample = _Conventions() if is_example else _sample(link, name, roles)
    return PostgresTable(
        name=name,
        project=project,
        session=session,
        subpath=subpath,
        position=position,
        entry=entry,
        time=time,
        uuid=roles["uuid"],
        only_project=layout.project,
        main=_main(name, subpath, sample) if layout.main is None else layout.main,
        time_unit=sample.time_unit,
        first_position=sample.first_position,
        other_columns=tuple(
            column
            for column in columns
            if column not in (project, session, subpath, position, entry, time, roles["uuid"])
        ),
        key_order=tuple(filter(None, order)),
        key_index=max(by_project or by_session, key=len, default=()),
        has_position_index=position.has_default and any(at[0] == position.name for at in indexed),
        is_example=is_example,
        summarised=summarised == b"t" and is_example,
    )


def _assign(
    table: str, columns: list[TableColumn], layout: TableOptions
) -> dict[str, TableColumn | None]:
    roles: dict[str, TableColumn | None] = {}
    free = [column for column in columns if column.name not in layout.columns.values()]
    listed = f"table {table} has the columns {', '.join(column.name for column in columns)}"
    for role, (types, names) in _ROLES.items():
        if (given := layout.columns.get(role)) is None:
            usual = {
                column.name.lower().replace("_", ""): column
                for column in free
                if column.type in types
            }
            found = [usual[name] for name in names.split() if name in usual]
            # Of two columns that could give the order, only the service knows which it uses.
            if len(found) == 1 or (role in _OPTIONAL and len(found) != 1):
                roles[role] = found[0] if found else None
        elif not given:
            roles[role] = None
        elif not (named := [column for column in columns if column.name == given]):
            raise StoreError(f"{listed}, and no {given}")
        elif named[0].type not in types:
            raise StoreError(
                f"column {given} is {named[0].type}; the {role} is {' or '.join(types)}"
            )
        else:
            roles[role] = named[0]
    if unknown := [role for role in _ROLES if role not in roles]:
        pairs = ",".join(f"{role}:COLUMN" for role in unknown)
        raise StoreError(f"{listed}; say which is which, with &columns={pairs}")
    return roles


class _Conventions(Struct):
    """What the first rows show of a table's conventions."""

    subpaths: set[str | None] = set()
    time_unit: int = 1
    first_position: int = 0


def _sample(link: Link, name: str, roles: Mapping[str, TableColumn | None]) -> _Conventions:
    subpath, time = roles["subpath"] or "NULL", roles["time"]
    is_a_number = time is not None and not time.type.startswith("timestamp")
    rows, entries = link.run(
        (
            f"""SELECT {subpath} IS NULL, {subpath}, {roles["position"]},
            {time if is_a_number else 0} FROM {name} t LIMIT 500""",
            (),
        ),
        (f"SELECT left(ltrim({roles['entry']}::text), 1) FROM {name} t LIMIT 1", ()),
    )
    if entries not in ([], [(b"{",)]):
        raise StoreError(
            f"table {name} does not hold one entry in each row; open it through the service's "
            "own adapter, with python:module:factory or node:PATH"
        )
    latest = max((float(row[3] or 0) for row in rows), default=0)
    is_in_seconds = latest < 1e11 if latest else time is not None and time.type != "int8"
    return _Conventions(
        {None if row[0] == b"t" else row[1].decode() for row in rows},
        1000 if is_a_number and is_in_seconds else 1,
        int(bool(rows) and all(row[2] != b"0" for row in rows)),
    )


def _main(table: str, subpath: TableColumn | None, sample: _Conventions) -> str | None:
    if subpath is None or "" in sample.subpaths:
        return ""
    if None not in sample.subpaths:
        words = sorted(word for word in sample.subpaths if word and "/" not in word)
        if words:
            raise StoreError(
                f"table {table} marks a main transcript neither by NULL nor by an empty "
                f"{subpath.name}; say how it does, as in &main={words[0]}"
            )
    is_null = None in sample.subpaths or (subpath.is_nullable and not subpath.has_default)
    return None if is_null else ""


def make(link: Link, name: str, layout: TableOptions) -> PostgresTable:
    """The table, made if need be, and beside an example's table the one for summaries.

    A role that may not make tables does without saved summaries.
    """
    if (table := find(link, name, layout)) is None:
        create = _CREATE_TYPESCRIPT if name.endswith(TYPESCRIPT_TABLE) else _CREATE_PYTHON
        link.run(_LOCK_CREATION, (create.format(name), ()))
    elif table.summarised or not table.is_example:
        return table
    try:
        link.run(_LOCK_CREATION, (_CREATE_SUMMARIES.format(summaries_of(name)), ()))
    except Rejected as error:
        if error.sqlstate != _FORBIDDEN:
            raise
    if (table := find(link, name, layout)) is None:
        raise StoreError(f"table {name} was dropped as soon as it was made")
    return table


def referring_table(link: Link, name: str) -> str | None:
    """Another table whose rows depend on this one's."""
    return next((row[0].decode() for row in link.run((_REFERRING, [name]))[-1]), None)
