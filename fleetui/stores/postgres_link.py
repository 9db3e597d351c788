"""Connections to Postgres that notice a hung server, which psycopg's own calls would wait on.

Statements go out together and run as one transaction, so a call is one round trip. Nothing
is prepared or set beyond a transaction, so a pooler may give each one to another server process.

This uses libpq through `psycopg.pq`. psycopg's cursors would need a watchdog thread to end a hung
call, and take twice the CPU time for an append.
"""

import os
import re
import select
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGresult

from fleetui.stores.address import host_name, take_options
from fleetui.stores.backend import StoreError
from fleetui.stores.store import READERS, TIMEOUT

Statement = tuple[str, Sequence[str | bytes | int | None]]
"""SQL with $1, $2..., and their values, which are sent as text."""
Rows = list[tuple[bytes, ...]]
"""As text. NULL is empty."""

_PROBE_AFTER = TIMEOUT / 2
"""Seconds of silence after which a second connection asks whether the statement is running."""
_IS_WORKING = """SELECT 1 FROM pg_stat_activity
    WHERE starts_with(query, $1) AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Lock'
    AND wait_event_type IS DISTINCT FROM 'Client'"""
_BEGIN: list[Statement] = [
    ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
    ("SET LOCAL lock_timeout = '1500ms'", ()),
    ("SET LOCAL idle_in_transaction_session_timeout = '10s'", ()),
]
COMMIT: Statement = "COMMIT", ()
OPTIONS = ("table", "columns", "main", "projects")
"""Those of a URL that are fleetui's own."""


def bind(sql: str, **values: str | bytes | int | None) -> Statement:
    """A statement from SQL that has `@name` for each value. It need not use them all."""
    numbers: dict[str, int] = {}
    text = re.sub(r"@(\w+)", lambda at: f"${numbers.setdefault(at[1], len(numbers) + 1)}", sql)
    return text, [values[name] for name in numbers]


class Rejected(StoreError):
    """The server answered with an error."""

    def __init__(self, result: PGresult) -> None:
        message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        super().__init__(message.decode(errors="replace"))
        self.sqlstate = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()


class Link:
    """A pool of connections to one database, which threads may share.

    Making one does no I/O, and raises `ValueError` for a bad URL.
    """

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(take_options(url, *OPTIONS)[0])
        except psycopg.Error as error:
            cause = str(error).partition(":")[0]  # The rest quotes the URL.
            ours = ", ".join(f"{name}=" for name in OPTIONS)
            raise ValueError(f"{cause}; the options are {ours} and those of libpq") from None
        defaults = {"connect_timeout": int(_PROBE_AFTER), "fallback_application_name": "fleetui"}
        self._options = defaults | given | {"client_encoding": "UTF8"}
        self._idle: list[_PipelinedConnection] = []
        self.sent = 0

    @property
    def location(self) -> str:
        """The server and database, without credentials."""
        from getpass import getuser

        def option(name: str, variable: str) -> str:
            return str(self._options.get(name) or os.environ.get(variable, ""))

        host = host_name(option("host", "PGHOST") or option("service", "PGSERVICE"))
        database = option("dbname", "PGDATABASE") or option("user", "PGUSER") or getuser()
        place = f"postgresql://{host}:{option('port', 'PGPORT') or 5432}/{database}"
        return f"{place} {option('options', 'PGOPTIONS')}".strip()

    def run(self, *statements: Statement) -> list[Rows]:
        """All or none. Raises `StoreError`."""
        with self._connection() as connection:
            return self._run_on(connection, statements)

    @contextmanager
    def transaction(self) -> Iterator[Callable[..., list[Rows]]]:
        """Gives a `run` whose calls are all one transaction. The last must end with `COMMIT`."""
        with self._connection() as connection:
            self._run_on(connection, _BEGIN)
            yield lambda *statements: self._run_on(connection, statements)

    def _run_on(
        self, connection: "_PipelinedConnection", statements: Sequence[Statement]
    ) -> list[Rows]:
        self.sent += len(statements)
        return [_rows(result) for result in connection.run(statements, self._is_working)]

    @contextmanager
    def _connection(self) -> Iterator["_PipelinedConnection"]:
        """After any failure it is closed, which also undoes its transaction."""
        try:
            connection = self._take()
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
        except (psycopg.Error, OSError, UnicodeError) as error:
            raise StoreError(str(error)) from error
        if len(self._idle) < 2 * READERS:
            self._idle.append(connection)
        else:
            connection.close()

    def query(self, sql: str, *values: str | bytes | int | None) -> Rows:
        return self.run((sql, values))[0]

    def _take(self) -> "_PipelinedConnection":
        with suppress(IndexError):  # No idle connection is left.
            while not (connection := self._idle.pop()).is_usable():
                connection.close()
            return connection
        return _PipelinedConnection(self._options)

    def _is_working(self, tag: str) -> bool:
        """Tell a long statement from a hung server or a lost link."""
        probe = _PipelinedConnection(self._options)
        try:
            return probe.run([(_IS_WORKING, [tag])], lambda tag: False)[0].ntuples > 0
        finally:
            probe.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()


class _PipelinedConnection:
    """One libpq connection, which sends statements together and never waits without a limit."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._process = 0
        self._owner = psycopg.connect(autocommit=True, **options)
        self._process = os.getpid()
        self._tag = f"/* fleetui {os.urandom(6).hex()} */ "
        """It starts each statement. Behind a pooler, no process id would find one."""
        self._wire = self._owner.pgconn
        self._wire.enter_pipeline_mode()

    def is_usable(self) -> bool:
        """If an idle connection is readable, the server has closed it."""
        return self._process == os.getpid() and not self._wait(select.POLLIN, 0)

    def run(
        self, statements: Sequence[Statement], is_working: Callable[[str], bool]
    ) -> list[PGresult]:
        wire = self._wire
        for sql, values in statements:
            wire.send_query_params((self._tag + sql).encode(), [*map(_as_text, values)])
        wire.pipeline_sync()
        results: list[PGresult] = []
        while True:
            while (sending := wire.flush()) or wire.is_busy():
                if self._wait(select.POLLIN | (select.POLLOUT if sending else 0), _PROBE_AFTER):
                    wire.consume_input()
                elif not is_working(self._tag) and not self._wait(select.POLLIN, 0):
                    raise TimeoutError("timed out waiting for the server, or for a lock")
            if (result := wire.get_result()) is None:
                if wire.status != pq.ConnStatus.OK:
                    raise ConnectionError("the server closed the connection")
            elif result.status == pq.ExecStatus.FATAL_ERROR:
                raise Rejected(result)
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                return results
            else:
                results.append(result)

    def _wait(self, events: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._wire.socket, events)
        return bool(poll.poll(seconds * 1000))

    def close(self) -> None:
        if self._process == os.getpid():  # A forked child must not end its parent's session.
            self._owner.close()

    __del__ = close


def _as_text(value: str | bytes | int | None) -> bytes | None:
    text = value if value is None or isinstance(value, bytes) else str(value).encode()
    if text and b"\0" in text:  # libpq would cut it short.
        raise StoreError("Postgres cannot hold a NUL character in a key")
    return text


def _rows(result: PGresult) -> Rows:
    value, rows = result.get_value, range(result.ntuples)
    columns = [[value(row, column) or b"" for row in rows] for column in range(result.nfields)]
    return list(zip(*columns, strict=True))
