"""The duty of telling the fleet about this host: its rows and events, and that it is alive."""

import sqlite3
import time
from contextlib import suppress
from functools import partial
from threading import Event, Lock, Thread

from fleetui.engine.duties.publication import NameTaken, OwnRow, Publication
from fleetui.fleet.documents import STUCK_AFTER
from fleetui.fleet.server import FleetDown
from fleetui.fleet.urls import open_server
from fleetui.harnesses import HARNESSES
from fleetui.launch.workspace.programs import find_program, version_of
from fleetui.model.errors import FAILURES
from fleetui.model.event import EventKind
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Update
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.source import Source
from fleetui.sessions.peer_rows import has_own_knowledge, main_source
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.host_lock import HostLock

_RETRY_AFTER = 1.0
_REST = 0.1
"""Changes that come within this time of each other share a query."""
_LAST_WORD_WITHIN = 2.0


class Publisher:
    def __init__(self, context: Context, *, is_node: bool) -> None:
        self._error: Exception | None = None
        self._context = context
        self._server = open_server(context.settings.fleet or "")
        self._publication = Publication(context, self._server, is_node=is_node)
        self._turn = HostLock(context, "publish", is_node=is_node)
        self._changes: dict[SessionRef, OwnRow | None] = {}
        self._handover = Lock()
        self._news, self._stopping = Event(), Event()
        self._knows_all = False
        self._store_error: str | None = None
        self._stepped_at = time.monotonic()
        self._thread = Thread(target=self._run, name="publisher", daemon=True)
        self._thread.start()
        if is_node:
            Thread(target=self._learn_versions, name="versions", daemon=True).start()

    def notice(self) -> str | None:
        return (
            f"Other hosts are not being told of this one: {self._error}." if self._error else None
        )

    def write_error(self) -> str | None:
        if isinstance(error := self._error, NameTaken):
            return str(error) if error.is_certain else None
        return error.cause if isinstance(error, FleetDown) else None

    def step(self, table: SessionTable, update: Update) -> None:
        health, knew_all = update.health, self._knows_all
        changes = dict.fromkeys(update.removed) | {
            row.ref: _own_row(table, row) for row in update.changed
        }
        with self._handover:
            self._changes |= changes
            self._knows_all |= health.progress is None and health.store_answered
        self._store_error, self._stepped_at = health.store_error, time.monotonic()
        if changes or update.events or knew_all != self._knows_all:
            self._news.set()

    def close(self) -> None:
        self._stopping.set()
        self._news.set()
        self._thread.join(_LAST_WORD_WITHIN)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._news.clear()
            self._try()
            self._stopping.wait(_RETRY_AFTER if self._error else _REST)
            if not (self._error or self._stopping.is_set()):
                self._news.wait(_RETRY_AFTER)
        self._try()
        self._turn.give_up()
        self._server.close()

    def _try(self) -> None:
        try:
            self._catch_up()
        except FAILURES as error:
            self._note(error)

    def _catch_up(self) -> None:
        publication = self._publication
        with self._handover:
            changes, self._changes, knows_all = self._changes, {}, self._knows_all
        publication.take(changes)
        # A heartbeat vouches for the rows, so a watch that is stuck must fall silent.
        if not self._turn.is_mine() or time.monotonic() > self._stepped_at + STUCK_AFTER:
            self._error = None
            return
        if publication.beat.store_error != self._store_error:
            publication.beat.store_error, publication.beat_due = self._store_error, 0
        while publication.publish(with_rows=knows_all):
            pass
        self._note(None)

    def _note(self, error: Exception | None) -> None:
        before, self._error = self._error, error
        if bool(before) != bool(error):
            detail = error.cause if isinstance(error, FleetDown) else str(error or "answers again")
            with suppress(OSError, sqlite3.Error):
                kind: EventKind = "fleet.down" if error else "fleet.up"
                self._context.events.record(kind, None, f"{self._server.label}: {detail}")

    def _learn_versions(self) -> None:
        self._publication.beat.harnesses = {
            name: version_of(self._context, harness, program) or "?"
            for name, harness in HARNESSES.items()
            if (program := find_program(harness.launching.PROGRAM, self._context.env))
        }


def _own_row(table: SessionTable, row: Session) -> OwnRow | None:
    if not has_own_knowledge(table, row):
        return None
    return OwnRow(row, partial(_ids, table.index, main_source(table, row.ref)))


def _ids(index: Index, source: Source | None) -> list[str] | None:
    ledger = index.ledger(source) if source else None
    return ledger.ids if ledger else None
