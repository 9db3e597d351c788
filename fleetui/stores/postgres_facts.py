"""What Postgres can tell of itself. It keeps no sign of rows that have gone."""

from fleetui.stores.facts import ServerAdvice, ServerFacts, WriteRefusal
from fleetui.stores.postgres import PostgresStore
from fleetui.stores.postgres_table import TableColumn

_IS_READ_ONLY = """SELECT pg_is_in_recovery(), setting = 'on'
    AND source NOT IN ('user', 'database user', 'client', 'session')
    FROM pg_settings WHERE name = 'default_transaction_read_only'"""
_IS_LARGE = """SELECT sum(pg_relation_size(oid)) > $2::bigint FROM pg_class
    WHERE oid = $1::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1))"""
LARGE_TABLE = 8 << 20
"""Under this many bytes, an index would save nothing that anybody could notice."""


class PostgresFacts(ServerFacts):
    """Of the server, and of the table that holds the sessions."""

    def __init__(self, store: PostgresStore) -> None:
        self._store = store

    def write_refusal(self) -> WriteRefusal | None:
        [(is_standby, is_read_only)] = self._store.link.query(_IS_READ_ONLY)
        if is_standby == b"t":
            return WriteRefusal("it is a standby", is_replica=True)
        if is_read_only == b"t":
            return WriteRefusal("default_transaction_read_only is on", is_replica=False)
        return None

    def advice(self) -> list[ServerAdvice]:
        if (table := self._store.table(afresh=True)) is None:
            return []

        def create(*columns: TableColumn | None) -> str:
            names = ", ".join(column.quoted for column in columns if column)
            return f"Run `CREATE INDEX CONCURRENTLY ON {table.name} ({names})`."

        found = []
        if table.time is None:
            detail = f"No column of {table.name} is known to hold a time, so no session is recent."
            found.append(
                ServerAdvice(detail, "If one does, add time:COLUMN to the URL's columns=.")
            )
        if self._store.link.query(_IS_LARGE, table.name, LARGE_TABLE) != [(b"t",)]:
            return found
        if not table.key_index:
            detail = f"{table.name} has no index on its sessions, so each read scans all of it."
            fix = create(table.project, table.session, table.subpath, table.position)
            found.append(ServerAdvice(detail, fix))
        if table.position.has_default and not table.has_position_index:
            detail = (
                f"{table.name} has no index on {table.position.name}, so finding the recent "
                "sessions reads all of it, and a write into freed space is seen late."
            )
            found.append(ServerAdvice(detail, create(table.position)))
        return found
